//! Walks a file's records in bounded memory.

use batchline_api::{Failure, Result};

use super::{
    Format, RecordLimit, Settings, Stretch,
    digest::Digest,
    plan::{Layout, Position, Run},
    split::CHUNK_BYTES_MAX,
    window::Window,
};

const FOUND_MAX: usize = 256;

/// Each record of a file from some position on, as a run of one.
pub struct Records<'a, F: Format> {
    format: &'a F,
    settings: &'a Settings,
    pub layout: Layout<F::Shape>,
    pub window: Window,
    /// Where the next scan begins.
    position: Position,
    is_starved: bool,
    found: Vec<Run>,
    taken: usize,
    /// What comes after `found`, once that is known.
    ending: Option<Result<()>>,
    /// Where the bytes that are to be carried begin, and those of them that have left the window.
    kept: Option<(u64, Vec<u8>)>,
}

impl<'a, F: Format> Records<'a, F> {
    /// The window must not have passed `position`.
    pub fn new(
        (format, settings): (&'a F, &'a Settings),
        layout: Layout<F::Shape>,
        window: Window,
        position: Position,
    ) -> Records<'a, F> {
        let (found, ending, kept) = (Vec::new(), None, None);
        Records {
            format,
            settings,
            layout,
            window,
            position,
            is_starved: false,
            found,
            taken: 0,
            ending,
            kept,
        }
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<Run>> {
        while self.taken == self.found.len() {
            match &self.ending {
                Some(ending) => return ending.clone().map(|()| None),
                None => self.find_more()?,
            }
        }
        self.taken += 1;
        Ok(Some(self.found[self.taken - 1]))
    }

    /// Keeps the bytes from the start of `record`, which was the last to be given.
    pub fn keep_from(&mut self, record: &Run, capacity: usize) {
        self.kept = Some((record.start.byte, Vec::with_capacity(capacity)));
    }

    /// The bytes of the run whose first record went to `keep_from`.
    pub fn take_kept(&mut self, run: &Run) -> Option<Vec<u8>> {
        let (start, mut bytes) = self.kept.take()?;
        let length = (run.end.byte - start) as usize;
        let held = self.window.bytes_from(start + bytes.len() as u64);
        bytes.extend_from_slice(&held[..length.saturating_sub(bytes.len())]);
        bytes.truncate(length);
        Some(bytes)
    }

    /// An unfinished record is scanned again from its start, so reads double while it lasts.
    fn read_more(&mut self) -> Result<()> {
        // No record joins a run past this size, so what follows need not be kept.
        if let Some((start, bytes)) = self.kept.as_mut().filter(|it| it.1.len() as u64 <= CHUNK_BYTES_MAX) {
            let from = *start + bytes.len() as u64;
            bytes.extend_from_slice(&self.window.bytes_from(from)[..(self.position.byte - from) as usize]);
        }
        self.window.advance(self.position.byte).map_err(|it| it.at(&self.layout.path))?;
        let held = self.window.bytes().len();
        let room = (self.settings.record_limit.0 + 1).saturating_sub(held);
        let filled = self.window.fill(self.settings.read_bytes.max(held).min(room).max(1));
        filled.map_err(|failure| self.window.locate(failure, self.position.line))
    }

    fn find_more(&mut self) -> Result<()> {
        let (from, RecordLimit(limit)) = (self.position, self.settings.record_limit);
        if self.is_starved || from.byte >= self.window.end() {
            self.read_more()?;
        }
        let end = self.layout.end.filter(|&end| end <= self.window.end());
        let held = end.unwrap_or(self.window.end()).saturating_sub(from.byte) as usize;
        // A scan never sees more than one byte past the limit, so no size of read lets a longer record by.
        let bytes = &self.window.bytes_from(from.byte)[..held.min(limit + 1)];
        let is_last = held <= limit && (end.is_some() || self.window.is_ended());
        let stretch = Stretch { bytes, line: from.line, is_first: from == self.layout.body, is_last };
        let found = &mut self.found;
        found.clear();
        let rest = self.format.scan(&self.layout.shape, stretch, |record| {
            let start = from.after(record.start, record.lines.0, found.len());
            let end = from.after(record.end, record.lines.1, found.len() + 1);
            found.push(Run { start, end, rows: 1, digest: Digest::of(&bytes[record.start..record.end]) });
            found.len() < FOUND_MAX
        });
        let has_more = found.len() >= FOUND_MAX;
        (self.taken, self.position) = (0, from.after(rest.start, rest.lines, found.len()));
        self.is_starved = !has_more && held <= limit;

        let place = || self.position.place(&self.layout.path);
        if let Some(fault) = rest.fault {
            self.ending = Some(Err(fault.at(place())));
        } else if is_last && !has_more {
            self.finish()?;
            self.ending = Some(Ok(()));
        } else if held > limit && rest.start == 0 {
            let failure = Failure::row(format!("the record is longer than {}", RecordLimit(limit)));
            let advice = format!("{}, or raise `record_limit`", F::LONG_RECORD_ADVICE);
            self.ending = Some(Err(failure.at(place()).advise(advice)));
        }
        Ok(())
    }

    /// A stream's checksum comes after any trailer.
    fn finish(&mut self) -> Result<()> {
        while self.layout.packing.is_stream() && !self.window.is_ended() {
            self.window.fill(super::READ_BYTES).map_err(|it| it.at(&self.layout.path))?;
        }
        self.window.text.file.check_unchanged()
    }
}

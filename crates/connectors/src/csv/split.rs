//! Walks a file's records in bounded memory, and gathers them into chunks.

use batchline_api::{Cut, Failure, Result, to_json};

use super::{
    digest::Digest,
    plan::{Layout, Position, Run, changed_in_mid_run, place},
    scan::{Dialect, Stop, scan},
};
use crate::files::Stored;

const RECORD_BYTES_MAX: usize = 64 << 20;
const CHUNK_BYTES_MAX: u64 = 8 << 20;
/// Each field takes memory of its own, however short it is.
const CHUNK_FIELDS_MAX: usize = 4 << 20;
const FOUND_MAX: usize = 256;

/// The failure for a record that starts on `line` and whose end cannot be told, if that is why a scan stopped.
pub fn quote_failure(stop: Stop, path: &str, line: u64, first_line: u64) -> Option<Failure> {
    let message = match stop {
        Stop::Asked | Stop::OutOfBytes => return None,
        Stop::InQuotes => "a quote opens in this record and is never closed".to_owned(),
        Stop::StrayQuote(lines) => format!(
            "a quote opens in this record, and the one that would close it is in the middle of a field on line {}",
            first_line + lines
        ),
    };
    let advice = "close or remove the quote, and write a quote within quotes twice";
    Some(Failure::row(message).at(place(path, line)).advise(advice))
}

/// Each record of a file from some position on, as a run of one.
pub struct Records {
    file: Stored,
    path: String,
    length: u64,
    dialect: Dialect,
    read_bytes: usize,
    buffer: Vec<u8>,
    /// The part of `buffer` that is yet to be scanned. It starts at `position`.
    held: std::ops::Range<usize>,
    position: Position,
    stop: Stop,
    found: Vec<Run>,
    taken: usize,
    /// What comes after `found`, once that is known.
    ending: Option<Result<()>>,
}

impl Records {
    pub fn new(file: Stored, layout: &Layout, position: Position, read_bytes: usize) -> Records {
        Records {
            file,
            path: layout.path.clone(),
            length: layout.length,
            dialect: layout.dialect,
            read_bytes,
            buffer: Vec::new(),
            held: 0..0,
            position,
            stop: Stop::OutOfBytes,
            found: Vec::new(),
            taken: 0,
            ending: None,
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

    fn unread(&self) -> u64 {
        self.length.saturating_sub(self.position.byte + self.held.len() as u64)
    }

    /// An unfinished record is scanned again from its start, so reads double while it lasts.
    fn read_more(&mut self) -> Result<()> {
        let held = self.held.len();
        let wanted = self.read_bytes.max(held).min(RECORD_BYTES_MAX + 1 - held);
        let end = held + self.unread().min(wanted as u64) as usize;
        self.buffer.copy_within(self.held.clone(), 0);
        self.buffer.resize(end.max(self.buffer.len()), 0);
        self.held = 0..end;
        self.file.read_at(&mut self.buffer[held..end], self.position.byte + held as u64)
    }

    fn find_more(&mut self) -> Result<()> {
        if self.stop != Stop::Asked {
            self.read_more()?;
        }
        let (bytes, from, is_whole) = (&self.buffer[self.held.clone()], self.position, self.unread() == 0);
        let position =
            |byte: usize, lines| Position { byte: from.byte + byte as u64, line: from.line + lines };
        let found = &mut self.found;
        found.clear();
        let rest = scan::<false>(bytes, self.dialect, is_whole, |record| {
            let (start, end) = (position(record.start, record.lines.0), position(record.end, record.lines.1));
            found.push(Run { start, end, rows: 1, digest: Digest::of(&bytes[record.start..record.end]) });
            found.len() < FOUND_MAX
        });
        (self.taken, self.position, self.stop) = (0, position(rest.start, rest.lines), rest.stop);
        self.held.start += rest.start;

        if rest.stop == Stop::Asked {
            return Ok(());
        }
        if is_whole || matches!(rest.stop, Stop::StrayQuote(_)) {
            self.ending = Some(match quote_failure(rest.stop, &self.path, self.position.line, from.line) {
                Some(failure) => Err(failure),
                None if self.file.check_unchanged().is_err() => {
                    Err(changed_in_mid_run(&self.path))
                }
                None => Ok(()),
            });
        } else if self.held.len() > RECORD_BYTES_MAX {
            let failure = Failure::row(format!("the record is longer than {} MiB", RECORD_BYTES_MAX >> 20));
            let place = place(&self.path, self.position.line);
            self.ending = Some(Err(failure.at(place).advise("look for a quote in it that is never closed")));
        }
        Ok(())
    }
}

/// Gathers records into runs of a chunk's size.
pub struct Cutter {
    rows_max: u64,
    pub open: Option<Run>,
}

impl Cutter {
    pub fn new(layout: &Layout, chunk_rows: usize) -> Cutter {
        Cutter { rows_max: chunk_rows.min(CHUNK_FIELDS_MAX / layout.width.max(1)) as u64, open: None }
    }

    /// Gives the run before `record`, if that had no room for it.
    #[inline]
    pub fn push(&mut self, record: Run) -> Option<Run> {
        match &mut self.open {
            Some(run) if run.rows < self.rows_max && record.end.byte - run.start.byte <= CHUNK_BYTES_MAX => {
                run.extend(&record);
                None
            }
            _ => self.open.replace(record),
        }
    }
}

/// Each chunk with the cursor after it, and then any failure.
pub fn cuts(mut records: Records, mut cutter: Cutter) -> impl Iterator<Item = Result<Cut>> {
    let mut ended = false;
    let next_cuts = move || {
        if ended {
            return None;
        }
        let (run, failure) = loop {
            match records.next() {
                Ok(Some(record)) => match cutter.push(record) {
                    Some(run) => break (Some(run), None),
                    None => continue,
                },
                ending => {
                    ended = true;
                    break (cutter.open.take(), ending.err());
                }
            }
        };
        let last = ended && failure.is_none();
        let cuts =
            run.map(|run| [Cut::Chunk(run.chunk(&records.path, last)), Cut::Cursor(to_json(&run.end))]);
        Some(cuts.into_iter().flatten().map(Ok).chain(failure.map(Err)))
    };
    std::iter::from_fn(next_cuts).flatten()
}

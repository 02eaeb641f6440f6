//! A chunk's bytes while a format takes them apart.

use batchline_api::{BadRow, Failure, Read, Result, Rows, Unreadable};

use super::{Charset, Span, digest::Digest, plan::Run};
use crate::files::changed_in_mid_run;

pub struct Piece<'a> {
    /// From the first byte of the first record to the last byte of the last, unless the file has changed.
    pub bytes: &'a [u8],
    pub charset: Charset,
    /// How many records to expect.
    pub rows: usize,
    noted: u32,
    digest: Digest,
    lines: Lines,
    unreadable: Vec<Unreadable>,
}

impl<'a> Piece<'a> {
    pub(super) fn new(bytes: &'a [u8], charset: Charset, run: &Run) -> Piece<'a> {
        let (rows, digest, lines) = (bytes.len().min(run.rows as usize), Digest::default(), Lines::default());
        Piece { bytes, charset, rows, noted: 0, digest, lines, unreadable: Vec::new() }
    }

    /// Counts the next record, and gives its origin.
    #[inline]
    pub fn note(&mut self, record: Span) -> u32 {
        self.digest.push(Digest::of(&self.bytes[record.start..record.end]));
        self.lines.note(self.noted, record.lines.0);
        self.noted += 1;
        self.noted - 1
    }

    /// Keeps a record that cannot be taken apart, as text.
    pub fn reject(&mut self, origin: u32, record: Span, reason: String) {
        let text = self.charset.show(&self.bytes[record.start..record.end]);
        self.unreadable.push(Unreadable { row: BadRow { origin, reason }, text });
    }

    /// Fails unless the very records of `run` were noted.
    pub(super) fn finish(self, rows: Rows, run: &Run, path: String) -> Result<Read> {
        if (u64::from(self.noted), self.digest) != (run.rows, run.digest) {
            return Err(Failure { place: Some(run.place(&path)), ..changed_in_mid_run(&path) });
        }
        let (lines, start) = (self.lines, run.start);
        let read =
            Read::new(rows, move |origin| start.after(0, lines.before(origin), origin as usize).place(&path));
        Ok(Read { unreadable: self.unreadable, ..read })
    }
}

/// For each record that does not stand one line below the last: its origin, and its lines less its origin.
#[derive(Default)]
struct Lines(Vec<(u32, i64)>);

impl Lines {
    #[inline]
    fn note(&mut self, origin: u32, lines: u64) {
        let drift = lines as i64 - i64::from(origin);
        if drift != self.0.last().map_or(0, |last| last.1) {
            self.0.push((origin, drift));
        }
    }

    fn before(&self, origin: u32) -> u64 {
        let earlier = &self.0[..self.0.partition_point(|noted| noted.0 <= origin)];
        u64::from(origin).saturating_add_signed(earlier.last().map_or(0, |last| last.1))
    }
}

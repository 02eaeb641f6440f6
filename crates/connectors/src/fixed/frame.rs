//! Where records begin and end, in a file with line endings or without.

use batchline_api::Failure;

use super::Unit;
use crate::text::{Scanned, Span, Stretch, lines};

#[derive(Clone, Copy)]
pub struct Frame {
    pub has_lines: bool,
    pub unit: Unit,
    pub width: usize,
}

fn begins_character(byte: u8) -> bool {
    byte & 0xc0 != 0x80
}

fn is_ending(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r' | lines::END_MARK)
}

pub fn partial_record() -> Failure {
    Failure::row("the file does not divide into whole records, so any of them may be out of step")
        .advise("check the widths, and that the file was not cut short")
}

impl Frame {
    #[inline]
    pub fn scan(self, stretch: Stretch<'_>, mut visit: impl FnMut(Span) -> bool) -> Scanned {
        if !self.has_lines {
            return self.scan_unbroken(stretch, visit);
        }
        lines::scan(stretch, |line| {
            // Spaces of the full width are a record of nulls.
            let bytes = &stretch.bytes[line.start..line.end];
            let is_nulls = || bytes.len() == self.width && bytes.iter().all(|&byte| byte == b' ');
            (lines::is_blank(bytes) && !is_nulls()) || visit(line)
        })
    }

    /// With `Unit::Chars` the text must be UTF-8.
    fn scan_unbroken(
        self,
        Stretch { bytes, is_last, .. }: Stretch<'_>,
        mut visit: impl FnMut(Span) -> bool,
    ) -> Scanned {
        let (mut start, stop) = (0, |start, fault| Scanned { start, lines: 0, fault });
        loop {
            let rest = &bytes[start..];
            if rest.iter().all(|&byte| is_ending(byte)) {
                return stop(if is_last { bytes.len() } else { start }, None);
            }
            let length = match self.unit {
                Unit::Bytes => (rest.len() >= self.width).then_some(self.width),
                Unit::Chars => {
                    let starts = (0..rest.len()).filter(|&at| begins_character(rest[at]));
                    starts.chain(is_last.then_some(rest.len())).nth(self.width)
                }
            };
            let Some(length) = length else { return stop(start, is_last.then(partial_record)) };
            if memchr::memchr3(b'\n', b'\r', lines::END_MARK, &rest[..length]).is_some() {
                let failure = Failure::row("the record holds a line break");
                return stop(start, Some(failure.advise("check the widths, or remove `lines: false`")));
            }
            let record = Span { start, end: start + length, lines: (0, 0) };
            start = record.end;
            if !visit(record) {
                return stop(start, None);
            }
        }
    }

    /// The last record of some bytes that end the file. It may begin before them.
    pub fn last(self, bytes: &[u8]) -> Option<(usize, &[u8])> {
        let content = bytes
            .iter()
            .rposition(|&byte| !(is_ending(byte) || self.has_lines && lines::is_blank(&[byte])))?;
        let end =
            bytes[content..].iter().position(|&byte| is_ending(byte)).map_or(bytes.len(), |at| content + at);
        let start = if self.has_lines {
            memchr::memrchr2(b'\n', b'\r', &bytes[..end]).map_or(0, |at| at + 1)
        } else {
            let mut starts =
                (0..end).rev().filter(|&at| self.unit == Unit::Bytes || begins_character(bytes[at]));
            starts.nth(self.width - 1).unwrap_or(0)
        };
        Some((start, &bytes[start..end]))
    }

    /// How many bytes at the end belong to no record.
    pub fn endings(bytes: &[u8]) -> usize {
        bytes.iter().rev().take_while(|&&byte| is_ending(byte)).count()
    }
}

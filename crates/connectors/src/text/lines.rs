//! Records that are lines, with any ending.

use super::{Scanned, Span, Stretch};

/// What DOS programs write at the end of a file.
pub const END_MARK: u8 = 0x1a;

pub fn is_blank(line: &[u8]) -> bool {
    line.iter().all(|byte| matches!(*byte, b' ' | b'\t' | END_MARK))
}

/// Visits each whole line, blank ones too, for as long as `visit` gives true.
#[inline]
pub fn scan(Stretch { bytes, is_last, .. }: Stretch<'_>, mut visit: impl FnMut(Span) -> bool) -> Scanned {
    let (mut start, mut lines) = (0, 0);
    while start < bytes.len() {
        let end = memchr::memchr2(b'\n', b'\r', &bytes[start..]).map_or(bytes.len(), |at| start + at);
        let ending = match bytes[end..] {
            [] | [b'\r'] | [b'\r', b'\r'] if !is_last => break,
            [] => 0,
            [b'\r', b'\r', b'\n', ..] => 3,
            [b'\r', b'\n', ..] => 2,
            _ => 1,
        };
        let goes_on = visit(Span { start, end, lines: (lines, lines) });
        (start, lines) = (end + ending, lines + u64::from(ending > 0));
        if !goes_on {
            break;
        }
    }
    Scanned { start, lines, fault: None }
}

//! The one definition of where records and fields end. It looks at 64 bytes at a time, as bit masks.

use batchline_api::Failure;
use serde::{Deserialize, Serialize};
use wide::u8x64;

use crate::text::running_parity;

use crate::text::Span;

/// As many as a spreadsheet has.
pub const COLUMNS_MAX: usize = 16_384;
const BLOCK: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dialect {
    pub delimiter: u8,
    /// What lines are counted by. Any CR or LF outside quotes ends a record.
    pub newline: u8,
    /// A space that follows a delimiter belongs to it, as in `id, name`.
    pub spaced: bool,
}

/// A line with more on it than delimiters and spaces, or several lines joined by quotes.
pub struct Record<'a> {
    pub start: usize,
    /// Before its line break.
    pub end: usize,
    /// How many lines end before `start`, and before `end`.
    pub lines: (u64, u64),
    /// Where its delimiters stand, if fields were asked for. Stops soon after [`COLUMNS_MAX`].
    pub delimiters: &'a [usize],
    /// Some closing quote is not the end of its field.
    pub text_after_quote: bool,
    spaced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The visitor has had enough.
    Asked,
    OutOfBytes,
    /// A quote is still open.
    InQuotes,
    /// Quotes that hold a line break closed in the middle of a field, after this many lines. The opening one
    /// is most likely a stray, so nobody can tell where the records after it begin.
    StrayQuote(u64),
}

impl Stop {
    /// Why the end of a record cannot be told, if that is what stopped a scan that began on `first_line`.
    pub fn fault(self, first_line: u64) -> Option<Failure> {
        let message = match self {
            Stop::Asked | Stop::OutOfBytes => return None,
            Stop::InQuotes => "a quote opens in this record and is never closed".to_owned(),
            Stop::StrayQuote(lines) => format!(
                "a quote opens in this record, and the one that would close it is in the middle of a field on line {}",
                first_line + lines
            ),
        };
        let advice = "close or remove the quote, and write a quote within quotes twice";
        Some(Failure::row(message).advise(advice))
    }
}

/// The start of the first line that was not dealt with.
pub struct Rest {
    pub start: usize,
    pub lines: u64,
    pub stop: Stop,
}

/// One bit for each byte of a block.
struct Masks {
    /// Outside quotes.
    delimiters: u64,
    breaks: u64,
    quoted: u64,
    after_quote: u64,
}

/// What one block needs to know of the last byte before it.
struct Carry {
    /// All ones, or zero.
    quoted: u64,
    may_open: u64,
    closed: u64,
    delimiter: u64,
}

impl Carry {
    #[inline(always)]
    fn classify(&mut self, block: &[u8; BLOCK], Dialect { delimiter, spaced, .. }: Dialect) -> Masks {
        let equal = |byte| u8x64::from_array(*block).simd_eq(u8x64::splat(byte));
        let (delimiters, breaks) =
            (equal(delimiter).to_bitmask(), (equal(b'\n') | equal(b'\r')).to_bitmask());
        let padding = if spaced { equal(b' ').to_bitmask() & (delimiters << 1 | self.delimiter) } else { 0 };
        let mut quotes = equal(b'"').to_bitmask();
        loop {
            let quoted = running_parity(quotes) ^ self.quoted;
            let closing = quotes & !quoted;
            // A doubled quote closes and opens again.
            let may_open = delimiters | padding | breaks | closing;
            let plain = quotes & quoted & !(may_open << 1 | self.may_open);
            if plain == 0 {
                let after_quote = (closing << 1 | self.closed) & !(delimiters | breaks | quotes);
                *self = Carry {
                    quoted: (quoted >> 63).wrapping_neg(),
                    may_open: may_open >> 63,
                    closed: closing >> 63,
                    delimiter: delimiters >> 63,
                };
                return Masks { delimiters: delimiters & !quoted, breaks, quoted, after_quote };
            }
            // A quote within an unquoted field is a plain character. Only the first is sure to be one.
            quotes ^= plain.isolate_lowest_one();
        }
    }
}

#[inline(always)]
fn push_positions(positions: &mut Vec<usize>, base: usize, mut bits: u64) {
    while bits != 0 && positions.len() <= COLUMNS_MAX {
        positions.push(base + bits.trailing_zeros() as usize);
        bits &= bits - 1;
    }
}

/// Visits the records of `bytes`, which begin outside any record, for as long as `visit` gives true.
/// With `is_whole`, the last record needs no line break.
#[inline(always)]
pub fn scan<const FIELDS: bool>(
    bytes: &[u8],
    dialect: Dialect,
    is_whole: bool,
    mut visit: impl FnMut(Record<'_>) -> bool,
) -> Rest {
    let is_blank = |line: &[u8]| {
        line.iter().all(|&byte| [dialect.delimiter, b' ', crate::text::lines::END_MARK].contains(&byte))
    };
    let (blocks, tail) = bytes.as_chunks::<BLOCK>();
    // The padding is a line break that ends the last record, and nothing after it counts.
    let mut padded = [b'\n'; BLOCK];
    padded[..tail.len()].copy_from_slice(tail);
    let tail_bits = ((1_u128 << (tail.len() + usize::from(is_whole))) - 1) as u64;

    let mut carry = Carry { quoted: 0, may_open: 1, closed: 0, delimiter: 0 };
    let (mut start, mut lines_before, mut lines) = (0, 0, 0);
    let (mut delimiters, mut holds_break, mut text_after_quote) = (Vec::new(), false, false);
    for index in 0..=blocks.len() {
        let (block, counted) = blocks.get(index).map_or((&padded, tail_bits), |block| (block, u64::MAX));
        let (base, mut masks) = (index * BLOCK, carry.classify(block, dialect));
        let mut events = (masks.breaks | masks.after_quote) & counted;
        while events != 0 {
            let (bit, offset) = (events.isolate_lowest_one(), events.trailing_zeros() as usize);
            events ^= bit;
            let (end, lines_within) = (base + offset, lines);
            lines += u64::from(block[offset] == dialect.newline);
            if (masks.quoted | masks.after_quote) & bit != 0 {
                if masks.quoted & bit != 0 {
                    holds_break = true;
                } else if holds_break {
                    return Rest { start, lines: lines_before, stop: Stop::StrayQuote(lines) };
                } else {
                    text_after_quote = true;
                }
                continue;
            }
            if FIELDS {
                push_positions(&mut delimiters, base, masks.delimiters & (bit - 1));
                masks.delimiters &= !(bit - 1);
            }
            let record = Record {
                start,
                end,
                lines: (lines_before, lines_within),
                delimiters: &delimiters,
                text_after_quote,
                spaced: dialect.spaced,
            };
            let goes_on = is_blank(&bytes[start..end]) || visit(record);
            (start, lines_before, holds_break, text_after_quote) =
                (bytes.len().min(end + 1), lines, false, false);
            delimiters.clear();
            if !goes_on {
                return Rest { start, lines, stop: Stop::Asked };
            }
        }
        if FIELDS {
            push_positions(&mut delimiters, base, masks.delimiters);
        }
    }
    Rest {
        start,
        lines: lines_before,
        stop: if carry.quoted == 0 { Stop::OutOfBytes } else { Stop::InQuotes },
    }
}

impl Record<'_> {
    #[inline]
    pub fn span(&self) -> Span {
        Span { start: self.start, end: self.end, lines: self.lines }
    }

    pub fn width(&self) -> usize {
        self.delimiters.len() + 1
    }

    /// Each field of the `text` that was scanned, quotes included.
    #[inline]
    pub fn fields<'t>(&self, text: &'t str) -> impl Iterator<Item = &'t str> {
        let mut start = self.start;
        (0..self.width()).map(move |index| {
            let end = self.delimiters.get(index).copied().unwrap_or(self.end);
            let field = &text[std::mem::replace(&mut start, end + 1)..end];
            if self.spaced && index > 0 { field.strip_prefix(' ').unwrap_or(field) } else { field }
        })
    }
}

/// What stands between a field's quotes, with inner quotes still doubled. Spaces may follow the closing one.
#[inline]
pub fn between_quotes(field: &str) -> Option<&str> {
    field.strip_prefix('"')?.trim_end_matches(' ').strip_suffix('"')
}

//! Finds where the items of an array begin and end, by quotes and brackets alone.

use batchline_api::Failure;
use wide::u8x64;

use super::DEPTH_MAX;
use crate::text::{Scanned, Span, Stretch, running_parity};

pub const CUT_SHORT: &str = "the file ends before its JSON does";
pub const FETCH_AGAIN: &str = "it may have been cut short; fetch or export it again";

pub type CheckRest<'a> = &'a dyn Fn(&[u8]) -> Option<Failure>;

/// Why the end of a value cannot be told.
enum Stop {
    OutOfBytes,
    Broken(String),
}

pub fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\r' | b'\t')
}

/// Whether the byte is past the end of a number or a word.
pub fn ends_word(byte: u8) -> bool {
    is_space(byte) || matches!(byte, b',' | b']' | b'}' | b'[' | b'{' | b'"')
}

/// A place in a stretch, and how many lines end before it.
#[derive(Clone, Copy, Default)]
struct At {
    byte: usize,
    lines: u64,
}

impl At {
    #[inline]
    fn after_space(mut self, bytes: &[u8]) -> At {
        while let Some(&byte) = bytes.get(self.byte).filter(|&&byte| is_space(byte)) {
            self = At { byte: self.byte + 1, lines: self.lines + u64::from(byte == b'\n') };
        }
        self
    }

    fn stop(self, fault: Option<Failure>) -> Scanned {
        Scanned { start: self.byte, lines: self.lines, fault }
    }
}

/// Scans from just after the array's `[`, or from the end of an item. `check_rest` is given what follows the
/// last item, from the `]` on. Without it the stretch is a chunk, which ends where an item does.
#[inline]
pub fn scan(
    Stretch { bytes, is_first, is_last, .. }: Stretch<'_>,
    check_rest: Option<CheckRest<'_>>,
    mut visit: impl FnMut(Span) -> bool,
) -> Scanned {
    let mut done = At::default();
    loop {
        let mut start = done.after_space(bytes);
        let found = match bytes.get(start.byte) {
            Some(b']') if is_last => {
                return match check_rest.and_then(|check| check(&bytes[start.byte..])) {
                    None => At { byte: bytes.len(), ..start }.stop(None),
                    fault => start.stop(fault),
                };
            }
            None | Some(b']') => Err(Stop::OutOfBytes),
            Some(_) if is_first && done.byte == 0 => value_end(bytes, start, check_rest.is_none()),
            Some(b',') => {
                start = At { byte: start.byte + 1, ..start }.after_space(bytes);
                value_end(bytes, start, check_rest.is_none())
            }
            Some(&other) => Err(unexpected("`,` or `]` after an item", other)),
        };
        match found {
            Ok(end) => {
                done = end;
                if !visit(Span { start: start.byte, end: end.byte, lines: (start.lines, end.lines) }) {
                    return done.stop(None);
                }
            }
            Err(Stop::OutOfBytes) if !is_last => return done.stop(None),
            Err(Stop::OutOfBytes) => return start.stop(Some(Failure::row(CUT_SHORT).advise(FETCH_AGAIN))),
            Err(Stop::Broken(reason)) => {
                return start.stop(Some(Failure::row(reason).advise("mend the file there, and restart")));
            }
        }
    }
}

#[cold]
fn unexpected(wanted: &str, found: u8) -> Stop {
    Stop::Broken(format!("not JSON: expected {wanted}, found `{}`", found.escape_ascii()))
}

#[inline]
fn value_end(bytes: &[u8], start: At, ends_with_item: bool) -> Result<At, Stop> {
    let rest = &bytes[start.byte..];
    let (length, lines) = match *rest.first().ok_or(Stop::OutOfBytes)? {
        b'{' | b'[' | b'"' => enclosed(rest)?,
        sign @ (b',' | b']' | b'}') => return Err(unexpected("an item", sign)),
        _ => {
            let length = rest.iter().position(|&byte| ends_word(byte));
            (length.or(ends_with_item.then_some(rest.len())).ok_or(Stop::OutOfBytes)?, 0)
        }
    };
    Ok(At { byte: start.byte + length, lines: start.lines + lines })
}

/// The length of the object, array or string at the start, and the line breaks in it.
#[inline]
fn enclosed(bytes: &[u8]) -> Result<(usize, u64), Stop> {
    // A bit for each open bracket, the innermost lowest, which is set for an object.
    let (mut objects, mut depth, mut lines) = (0_u128, 0, 0);
    let mut strings = Strings::default();
    for (index, part) in bytes.chunks(64).enumerate() {
        let block = u8x64::from_array(part.try_into().unwrap_or_else(|_| {
            let mut padded = [b' '; 64];
            padded[..part.len()].copy_from_slice(part);
            padded
        }));
        let is = |block: u8x64, byte| block.simd_eq(u8x64::splat(byte)).to_bitmask();
        let (quoted, closing) = strings.find(is(block, b'"'), is(block, b'\\'));
        // Square and curly brackets differ in this bit alone.
        let curly = block | u8x64::splat(0x20);
        let ends = if bytes[0] == b'"' { closing } else { (is(curly, b'{') | is(curly, b'}')) & !quoted };
        let mut signs = ends | is(block, b'\n');
        while signs != 0 {
            let at = signs.trailing_zeros() as usize;
            signs &= signs - 1;
            match part[at] {
                b'\n' if quoted >> at & 1 == 1 => {
                    return Err(Stop::Broken("not JSON: a quote in this item is not closed".to_owned()));
                }
                b'\n' => lines += 1,
                b'"' => {}
                b'{' | b'[' if depth == DEPTH_MAX => {
                    return Err(Stop::Broken(format!("the item is nested more than {DEPTH_MAX} deep")));
                }
                open @ (b'{' | b'[') => {
                    (objects, depth) = (objects << 1 | u128::from(open == b'{'), depth + 1)
                }
                close if (close == b'}') == (objects & 1 == 1) => {
                    (objects, depth) = (objects >> 1, depth - 1)
                }
                _ => {
                    return Err(Stop::Broken(
                        "not JSON: the brackets of this item do not pair up".to_owned(),
                    ));
                }
            }
            if depth == 0 {
                return Ok((index * 64 + at + 1, lines));
            }
        }
    }
    Err(Stop::OutOfBytes)
}

/// What one block of 64 bytes needs to know of the one before it.
#[derive(Default)]
struct Strings {
    /// All ones, or zero.
    quoted: u64,
    escaped: u64,
}

impl Strings {
    /// The bytes within strings, and the quotes that close them.
    #[inline]
    fn find(&mut self, quotes: u64, backslashes: u64) -> (u64, u64) {
        let mut escaped = std::mem::take(&mut self.escaped);
        let mut escapes = backslashes & !escaped;
        while escapes != 0 {
            let first = escapes.isolate_lowest_one();
            (escaped, self.escaped) = (escaped | first << 1, first >> 63);
            escapes &= !(first | first << 1);
        }
        let quotes = quotes & !escaped;
        let quoted = running_parity(quotes) ^ self.quoted;
        self.quoted = (quoted >> 63).wrapping_neg();
        (quoted, quotes & !quoted)
    }
}

//! How text stands in a cell of CSV.

use batchline_api::values::number::parse_numeric;

use crate::text::lines::END_MARK;

/// Null is an empty field, so the empty string is `""`.
#[derive(Clone, Copy, Debug)]
pub struct Cells {
    pub delimiter: u8,
    /// No cell may become a formula.
    pub spreadsheet: bool,
}

/// Whatever a reader might take for the delimiter.
const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];

impl Cells {
    pub fn write(self, out: &mut String, text: &str) {
        let is_guarded = self.spreadsheet && needs_guard(text);
        // A spreadsheet may divide at another sign than ours, and so begin a cell in the middle of this one.
        let is_quoted = self.holds_special(text.as_bytes())
            || has_weak_ends(text)
            || (self.spreadsheet && text.contains(SEPARATORS));
        write_as(out, text, is_quoted, is_guarded);
    }

    /// A reader works out the delimiter from the header.
    pub(super) fn write_heading(self, out: &mut String, name: &str) {
        if name.contains(SEPARATORS) || name.starts_with("sep=") {
            return write_as(out, name, true, self.spreadsheet && needs_guard(name));
        }
        self.write(out, name);
    }

    pub(super) fn holds_special(self, bytes: &[u8]) -> bool {
        memchr::memchr2(self.delimiter, b'"', bytes).is_some()
            || memchr::memchr2(b'\r', b'\n', bytes).is_some()
    }
}

/// Whether, unquoted, it could pass for null, for padding, or for a byte order mark or DOS's end mark.
#[inline]
pub(super) fn has_weak_ends(text: &str) -> bool {
    matches!(text.as_bytes(), [] | [b' ' | END_MARK, ..] | [.., b' '] | [0xef, 0xbb, 0xbf, ..])
}

fn write_as(out: &mut String, text: &str, is_quoted: bool, is_guarded: bool) {
    let quote = if is_quoted { "\"" } else { "" };
    out.extend([quote, if is_guarded { "'" } else { "" }]);
    for piece in text.split_inclusive('"') {
        out.extend([piece, if piece.ends_with('"') { "\"" } else { "" }]);
    }
    out.push_str(quote);
}

/// Whether a spreadsheet would take it for a formula, or it would be taken for a cell that was guarded.
fn needs_guard(text: &str) -> bool {
    let bare = text.trim_start_matches('\'');
    let is_formula = bare.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    (is_formula || bare.starts_with(['\t', '\r', '\n'])) && parse_numeric(bare).is_err()
}

/// The text of a cell that was written for a spreadsheet.
pub fn unguard(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| needs_guard(rest)).unwrap_or(text)
}

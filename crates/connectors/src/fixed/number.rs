//! Numbers as fixed-width files spell them.

use super::Field;

/// Appends the number with its sign in front and its point in place. Gives false, having appended nothing,
/// unless `text` is digits with at most one sign and, where none is implied, one point.
#[inline]
pub fn respell(out: &mut String, text: &str, field: &Field) -> bool {
    let (mut is_negative, mut digits, mut last) = (false, text, None);
    match *text.as_bytes() {
        [sign @ (b'+' | b'-'), ..] => (is_negative, digits) = (sign == b'-', text[1..].trim_ascii_start()),
        [.., sign @ (b'+' | b'-')] => {
            (is_negative, digits) = (sign == b'-', text[..text.len() - 1].trim_ascii_end());
        }
        [.., punched @ (b'{' | b'}' | b'A'..=b'R')] if field.overpunch => {
            let digit = if punched > b'R' { b'0' } else { b'1' + (punched - b'A') % 9 };
            is_negative = matches!(punched, b'}' | b'J'..=b'R');
            (digits, last) = (&text[..text.len() - 1], Some(char::from(digit)));
        }
        _ => {}
    }
    let (count, decimals) = (digits.len() + usize::from(last.is_some()), usize::from(field.implied_decimals));
    let fits = |byte: u8| byte.is_ascii_digit() || (decimals == 0 && matches!(byte, b'.' | b','));
    if count == 0 || !digits.bytes().all(fits) {
        return false;
    }
    if is_negative {
        out.push('-');
    }
    (count..=decimals).for_each(|_| out.push('0'));
    out.push_str(digits);
    out.extend(last);
    if decimals > 0 {
        out.insert(out.len() - decimals, '.');
    }
    true
}

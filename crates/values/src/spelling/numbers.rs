//! Thousands separators and decimal commas.

use super::{DecimalMark, Spelling};
use crate::{Misfit, Type};

const SEPARATORS: [char; 8] = ['.', ',', ' ', '\u{a0}', '\u{2009}', '\u{202f}', '\'', '’'];

pub fn respell(text: &str, ty: Type, spelling: &Spelling) -> Result<String, String> {
    let (sign, unsigned) = match text.strip_prefix(['-', '−']) {
        Some(unsigned) => ("-", unsigned),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    };
    let (body, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    if !body.contains(|it: char| it.is_ascii_digit()) {
        // Perhaps NaN or Infinity.
        return Ok(text.to_owned());
    }
    let (by_point, by_comma) = (read(body, '.'), read(body, ','));
    let (whole, fraction) = match (spelling.decimal, by_point, by_comma) {
        (_, None, None) => return Err(Misfit::Syntax.describe(ty)),
        (Some(DecimalMark::Point), Some(number), _) | (Some(DecimalMark::Comma), _, Some(number)) => number,
        (Some(mark), ..) => {
            return Err(format!("{} with `decimal: \"{}\"`", Misfit::Syntax.describe(ty), mark.as_char()));
        }
        (None, Some(number), None) | (None, None, Some(number)) => number,
        (None, Some(point), Some(comma)) => {
            // Without semicolons a fraction's point is read as Postgres reads it, and an integer has no decimal comma.
            let point_stands = !spelling.semicolons && ty.is_integer() != body.contains('.');
            if point != comma && !point_stands {
                let [point, comma] = [point, comma].map(|(whole, fraction)| join(&whole, fraction));
                return Err(format!(
                    "could be {sign}{point} or {sign}{comma}; add `decimal: \".\"` to the reader for the \
                     first, or `decimal: \",\"` for the second"
                ));
            }
            point
        }
    };
    let is_whole = ty.is_integer() && fraction.bytes().all(|digit| digit == b'0');
    Ok([sign, &join(&whole, if is_whole { "" } else { fraction }), exponent].concat())
}

fn join(whole: &str, fraction: &str) -> String {
    [whole, if fraction.is_empty() { "" } else { "." }, fraction].concat()
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// The digits before and after `mark`, if the number can be read with that as its decimal mark.
fn read(body: &str, mark: char) -> Option<(String, &str)> {
    let (whole, fraction) = body.split_once(mark).unwrap_or((body, ""));
    if !is_digits(fraction) {
        return None;
    }
    let Some(separator) = whole.chars().find(|it| !it.is_ascii_digit()) else {
        return Some((if whole.is_empty() { "0" } else { whole }.to_owned(), fraction));
    };
    let groups: Vec<_> = whole.split(separator).collect();
    let [first, middle @ .., last] = &groups[..] else { return None };
    // In threes, or in India's twos before the last three.
    let is_grouped_by = |size| (1..=size).contains(&first.len()) && middle.iter().all(|it| it.len() == size);
    let is_grouped = last.len() == 3 && (is_grouped_by(3) || is_grouped_by(2)) && !first.starts_with('0');
    let digits = groups.concat();
    (SEPARATORS.contains(&separator) && is_grouped && is_digits(&digits)).then_some((digits, fraction))
}

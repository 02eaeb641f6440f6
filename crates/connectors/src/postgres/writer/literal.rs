//! Which texts may be left for the server to read. It would guess at `01/02/2026`, and take `now` for
//! the time of the attempt.

use batchline_api::{
    Type, Zone,
    values::{Misfit, number, time},
};

use super::form::Dates;

/// Whether `text` is a value of `ty` that has one meaning, though our own types cannot hold it.
pub fn is_beyond_us(text: &str, ty: Type) -> bool {
    let text = text.trim_ascii();
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let is = |word: &str| unsigned.eq_ignore_ascii_case(word);
    match ty {
        Type::Numeric | Type::Decimal { .. } => {
            is("nan") || is("inf") || is("infinity") || number::parse_numeric(text) == Err(Misfit::Range)
        }
        Type::Date | Type::Timestamp | Type::Timestamptz => is("infinity") || has_far_year(text, ty),
        Type::Time => matches!(text, "24:00" | "24:00:00"),
        _ => false,
    }
}

fn is_iso(text: &str, ty: Type) -> bool {
    match ty {
        Type::Date => time::parse_date(text).is_ok(),
        Type::Time => time::parse_time(text).is_ok(),
        Type::Timestamp => time::parse_timestamp(text).is_ok(),
        _ => time::parse_timestamptz(text, &Zone::default()).is_ok(),
    }
}

/// ISO but for a year before 1 or after 9999.
fn has_far_year(text: &str, ty: Type) -> bool {
    let before_christ = text.strip_suffix(" BC").or_else(|| text.strip_suffix(" bc"));
    before_christ.unwrap_or(text).split_once('-').is_some_and(|(year, rest)| {
        let digits_min = if before_christ.is_some() { 4 } else { 5 };
        year.len() >= digits_min
            && year.bytes().all(|byte| byte.is_ascii_digit())
            && is_iso(&format!("2000-{rest}"), ty)
    })
}

/// A piece of an array, range or composite value at which the server would have to guess.
pub fn guesswork(text: &str, dates: Dates) -> Option<String> {
    if dates == Dates::None {
        return None;
    }
    let text = text.trim_ascii();
    let bounds = text.split_once('=').filter(|(bounds, _)| bounds.starts_with('[') && bounds.ends_with(']'));
    let unquoted = bounds.map_or(text, |(_, elements)| elements).replace(['"', '\\'], "");
    let mut pieces = unquoted.split(['{', '}', '[', ']', '(', ')', ',']).map(str::trim_ascii);
    let found = pieces.find(|piece| match dates {
        Dates::All(ty) => {
            let is_nothing = ["", "null", "empty"].iter().any(|word| piece.eq_ignore_ascii_case(word));
            !(is_nothing || is_iso(piece, ty) || is_beyond_us(piece, ty))
        }
        _ => looks_relative_or_ambiguous(piece),
    });
    found.map(str::to_owned)
}

fn looks_relative_or_ambiguous(piece: &str) -> bool {
    let is_word =
        |word: &str| ["now", "today", "tomorrow", "yesterday"].iter().any(|it| word.eq_ignore_ascii_case(it));
    let is_clock = |word: &str| word.starts_with(|char: char| char.is_ascii_digit()) && word.contains(':');
    let mut words = piece.split_ascii_whitespace().filter(|word| !is_clock(word));
    let (Some(first), more) = (words.next(), words.next().is_some()) else { return false };
    let numbers: Vec<_> = first.split(['/', '-', '.']).collect();
    let is_number = |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    (is_word(first) && !more)
        || (numbers.len() == 3 && numbers[0].len() <= 2 && numbers.iter().all(is_number))
}

/// Reads what Postgres does: 32 digits, perhaps in braces, with a dash allowed after any four.
pub fn parse_uuid(text: &str) -> Option<u128> {
    let digits = text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(text);
    let (mut value, mut rest) = (0, digits.as_bytes());
    for group in 0..8 {
        let (four, after) = rest.split_first_chunk::<4>()?;
        let bits =
            four.iter().try_fold(0, |bits, &digit| Some(bits << 4 | char::from(digit).to_digit(16)?))?;
        value = value << 16 | u128::from(bits);
        rest = after.strip_prefix(b"-").filter(|_| group < 7).unwrap_or(after);
    }
    rest.is_empty().then_some(value)
}

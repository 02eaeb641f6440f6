//! Nested values, which a column holds as JSON text.

use batchline_api::values::number::parse_numeric;
use serde::de::Error;
use serde_json::{Deserializer, de::StrRead};

use super::problem::Problem;

pub fn read<'de, T>(
    text: &'de str,
    read: impl FnOnce(&mut Deserializer<StrRead<'de>>) -> serde_json::Result<T>,
) -> Result<T, Problem> {
    let mut json = Deserializer::from_str(text);
    let value = read(&mut json).and_then(|value| json.end().map(|()| value)).map_err(Problem::custom)?;
    match numbers(text).find(|number| !survives(number)) {
        Some(_) => Err(Problem::custom("it holds a number that a float would round; read it as a `String`")),
        None => Ok(value),
    }
}

/// Those outside strings, in valid JSON.
fn numbers(json: &str) -> impl Iterator<Item = &str> {
    let (mut quoted, mut escaped) = (false, false);
    let words = json.split(move |letter: char| {
        let was_quoted = quoted;
        quoted ^= letter == '"' && !escaped;
        escaped = letter == '\\' && !escaped;
        was_quoted || !matches!(letter, '0'..='9' | '-' | '+' | '.' | 'e' | 'E')
    });
    words.filter(|word| word.starts_with(|first: char| first == '-' || first.is_ascii_digit()))
}

/// The JSON parser takes every number that is not a 64-bit integer through a float.
fn survives(number: &str) -> bool {
    let is_short = number.len() <= f64::DIGITS as usize && !number.contains(['e', 'E']);
    is_short
        || number.parse::<i64>().is_ok()
        || number.parse::<u64>().is_ok()
        || number.parse::<f64>().is_ok_and(|float| {
            parse_numeric(number).is_ok_and(|exact| parse_numeric(&format!("{float:e}")) == Ok(exact))
        })
}

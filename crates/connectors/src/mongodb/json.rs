//! Extended JSON as BSON, with no number rounded.

use std::{borrow::Cow, fmt::Write};

use batchline_api::{Json, quote};
use bson::{Bson, Decimal128};
use serde::de::IgnoredAny;

/// `truncate` lets a `$date` be cut to milliseconds.
pub fn parse_json(text: &str, truncate: bool) -> Result<Bson, String> {
    let wrong = |error: &dyn std::fmt::Display| format!("{} is not Extended JSON: {error}", quote(text));
    serde_json::from_str::<IgnoredAny>(text).map_err(|error| wrong(&error))?;
    let json: Json = serde_json::from_str(&type_numbers(text)?).map_err(|error| wrong(&error))?;
    if !truncate && let Some(date) = finer_date(&json) {
        return Err(too_fine(&quote(date)));
    }
    Bson::try_from(json).map_err(|error| wrong(&error))
}

pub fn too_fine(time: &str) -> String {
    format!(
        "{time} has microseconds, and MongoDB's dates hold milliseconds; add `timestamps: truncate` to cut them"
    )
}

fn finer_date(json: &Json) -> Option<&str> {
    let is_finer = |date: &&str| {
        let fraction = date.split_once('.').map_or("", |(_, rest)| rest);
        fraction.bytes().take_while(u8::is_ascii_digit).skip(3).any(|digit| digit != b'0')
    };
    match json {
        Json::Array(items) => items.iter().find_map(finer_date),
        Json::Object(members) => {
            json["$date"].as_str().filter(is_finer).or_else(|| members.values().find_map(finer_date))
        }
        _ => None,
    }
}

/// Gives each number of valid JSON that is no long its canonical form, since the parser would round it.
fn type_numbers(json: &str) -> Result<Cow<'_, str>, String> {
    let (mut typed, mut copied, mut in_string) = (String::new(), 0, false);
    let mut bytes = json.bytes().enumerate().peekable();
    while let Some((start, byte)) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => drop(bytes.next()),
            b'-' | b'0'..=b'9' if !in_string => {
                let mut end = start + 1;
                while bytes.next_if(|(_, byte)| byte.is_ascii_digit() || b".eE+-".contains(byte)).is_some() {
                    end += 1;
                }
                let number = &json[start..end];
                if number.parse::<i64>().is_err() {
                    let _ =
                        write!(typed, r#"{}{{"{}":"{number}"}}"#, &json[copied..start], exact_type(number)?);
                    copied = end;
                }
            }
            _ => {}
        }
    }
    Ok(if copied == 0 { json.into() } else { (typed + &json[copied..]).into() })
}

fn exact_type(number: &str) -> Result<&'static str, String> {
    let digits = significant_digits(number);
    if number
        .parse::<f64>()
        .is_ok_and(|it| significant_digits(&format!("{it:e}")) == digits && it.is_finite())
    {
        Ok("$numberDouble")
    } else if number.parse::<Decimal128>().is_ok_and(|it| significant_digits(&it.to_string()) == digits) {
        Ok("$numberDecimal")
    } else {
        Err(format!("no number of MongoDB holds {} exactly; write it as a string", quote(number)))
    }
}

fn significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa.trim_matches(['-', '0', '.']).replace('.', "")
}

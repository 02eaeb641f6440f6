//! The patterns of `to_char`, `to_date` and `to_timestamp`.
//!
//! Reading is stricter than in Postgres, which passes over stray text: all of the value must fit the pattern.

use std::fmt::Write;

use arrow_array::{
    ArrayRef,
    cast::AsArray,
    types::{Date32Type, TimestampMicrosecondType},
};
use arrow_buffer::BooleanBuffer;
use batchline_api::{
    Result, quote,
    values::time::{MICROS_PER_DAY, MICROS_PER_SECOND},
};

use super::{
    fields::{Unit, of_calendar},
    text::check_size,
    time,
};
use crate::kernel::{Answer, Call, Fault, Row, narrow};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const DAYS: [&str; 7] = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Number(Unit, usize),
    ShortYear,
    Hour12,
    Meridiem,
    /// Of a month or a weekday, and whether in full.
    Name(Unit, bool),
}

/// A longer key comes before one that it begins with. Postgres also takes each key in lower case.
const KEYS: [(&str, Option<Field>); 29] = [
    ("YYYY", Some(Field::Number(Unit::Year, 4))),
    ("YY", Some(Field::ShortYear)),
    ("IYYY", Some(Field::Number(Unit::IsoYear, 4))),
    ("IW", Some(Field::Number(Unit::Week, 2))),
    ("IDDD", None),
    ("ID", Some(Field::Number(Unit::IsoDow, 1))),
    ("Q", Some(Field::Number(Unit::Quarter, 1))),
    ("MM", Some(Field::Number(Unit::Month, 2))),
    ("MONTH", Some(Field::Name(Unit::Month, true))),
    ("Month", Some(Field::Name(Unit::Month, true))),
    ("MON", Some(Field::Name(Unit::Month, false))),
    ("Mon", Some(Field::Name(Unit::Month, false))),
    ("DDD", Some(Field::Number(Unit::Doy, 3))),
    ("DD", Some(Field::Number(Unit::Day, 2))),
    ("DAY", Some(Field::Name(Unit::Dow, true))),
    ("Day", Some(Field::Name(Unit::Dow, true))),
    ("DY", Some(Field::Name(Unit::Dow, false))),
    ("Dy", Some(Field::Name(Unit::Dow, false))),
    ("D", Some(Field::Number(Unit::Dow, 1))),
    ("HH24", Some(Field::Number(Unit::Hour, 2))),
    ("HH12", Some(Field::Hour12)),
    ("HH", Some(Field::Hour12)),
    ("MI", Some(Field::Number(Unit::Minute, 2))),
    ("SSSS", None),
    ("SS", Some(Field::Number(Unit::Second, 2))),
    ("MS", Some(Field::Number(Unit::Millisecond, 3))),
    ("US", Some(Field::Number(Unit::Microsecond, 6))),
    ("AM", Some(Field::Meridiem)),
    ("PM", Some(Field::Meridiem)),
];

enum Piece<'a> {
    Literal(&'a str),
    Field { field: Field, written: &'a str, padded: bool },
}

fn refuse(part: &str, why: &str) -> Fault {
    let advice = "use those in docs/expressions.md, and put plain letters in double quotes";
    Fault::Other(format!("the pattern {} {why}; {advice}", quote(part)))
}

/// Takes the first piece off a pattern that is not empty.
fn take_piece<'a>(pattern: &mut &'a str) -> Answer<Piece<'a>> {
    let whole = *pattern;
    let unknown = || {
        let end = whole.find(|c: char| !c.is_ascii_alphanumeric()).filter(|end| *end > 0);
        refuse(&whole[..end.unwrap_or(whole.len())], "is not offered")
    };
    if let Some(quoted) = whole.strip_prefix('"') {
        let (text, rest) =
            quoted.split_once('"').filter(|(text, _)| !text.contains('\\')).ok_or_else(unknown)?;
        *pattern = rest;
        return Ok(Piece::Literal(text));
    }
    let plain = whole.find(|c: char| c.is_ascii_alphabetic() || c == '"' || c == '\\').unwrap_or(whole.len());
    if plain > 0 {
        *pattern = &whole[plain..];
        return Ok(Piece::Literal(&whole[..plain]));
    }
    let rest = whole.strip_prefix("FM").or(whole.strip_prefix("fm")).unwrap_or(whole);
    let begins = |key: &str| {
        let in_lower_case = |head: &str| head.bytes().eq(key.bytes().map(|byte| byte.to_ascii_lowercase()));
        rest.get(..key.len()).is_some_and(|head| head == key || in_lower_case(head))
    };
    let Some(&(key, Some(field))) = KEYS.iter().find(|(key, _)| begins(key)) else { return Err(unknown()) };
    *pattern = &rest[key.len()..];
    Ok(Piece::Field { field, written: &rest[..key.len()], padded: rest.len() == whole.len() })
}

fn pieces(mut pattern: &str) -> Answer<Vec<Piece<'_>>> {
    check_size(pattern.len())?;
    std::iter::from_fn(|| (!pattern.is_empty()).then(|| take_piece(&mut pattern))).collect()
}

pub fn check_for_writing(pattern: &str) -> Answer<()> {
    pieces(pattern).map(drop)
}

/// The pieces of a pattern that is the same for all rows.
fn constant<'a>(call: &Call<'a>, parse: fn(&str) -> Answer<Vec<Piece<'_>>>) -> Option<Vec<Piece<'a>>> {
    let patterns = Some(&call.args[1]).filter(|patterns| patterns.scalar)?;
    parse(patterns.array.as_string::<i32>().value(0)).ok()
}

/// An empty pattern gives null.
pub fn to_char(call: &mut Call) -> Result<ArrayRef> {
    let (patterns, scalar) = (call.args[1].array.as_string::<i32>(), call.args[1].scalar);
    let given = BooleanBuffer::collect_bool(call.len(), |row| {
        !patterns.value(if scalar { 0 } else { row }).is_empty()
    });
    let constant = constant(call, pieces);
    call.texts(&call.strict() & &given, |row, out| match &constant {
        Some(pieces) => write(out, time::wall(row, 0)?, pieces),
        None => write(out, time::wall(row, 0)?, &pieces(row.text(1))?),
    })
}

fn write(out: &mut String, wall: i64, pieces: &[Piece]) -> Answer<()> {
    let (date, clock) = (time::date_of(wall)?, wall.rem_euclid(MICROS_PER_DAY));
    let value = |unit: Unit| match (unit, unit.micros()) {
        (Unit::Dow, _) => of_calendar(date, unit) + 1,
        (_, None) => of_calendar(date, unit),
        (_, Some(length)) if length < MICROS_PER_SECOND => clock % MICROS_PER_SECOND / length,
        (_, Some(length)) => clock / length % 60,
    };
    for piece in pieces {
        let (field, written, padded) = match *piece {
            Piece::Field { field, written, padded } => (field, written, padded),
            Piece::Literal(text) => {
                out.push_str(text);
                continue;
            }
        };
        let (start, width) = (out.len(), |full| if padded { full } else { 0 });
        let name = |unit| if unit == Unit::Month { &MONTHS[..] } else { &DAYS[..] }[value(unit) as usize - 1];
        let _ = match field {
            Field::Number(unit @ (Unit::Millisecond | Unit::Microsecond), full) => {
                write!(out, "{:0full$}", value(unit))
            }
            Field::Number(unit, full) => write!(out, "{:01$}", value(unit), width(full)),
            Field::ShortYear => write!(out, "{:01$}", value(Unit::Year) % 100, width(2)),
            Field::Hour12 => write!(out, "{:01$}", (value(Unit::Hour) + 11) % 12 + 1, width(2)),
            Field::Meridiem => out.write_str(if value(Unit::Hour) < 12 { "AM" } else { "PM" }),
            Field::Name(unit, true) => write!(out, "{:1$}", name(unit), width(9)),
            Field::Name(unit, false) => out.write_str(&name(unit)[..3]),
        };
        if written.starts_with(char::is_lowercase) {
            out[start..].make_ascii_lowercase();
        } else if !written.ends_with(char::is_lowercase) {
            out[start..].make_ascii_uppercase();
        }
    }
    Ok(())
}

/// Where a field that can be read is kept: year, month, day, hour, minute, second, fraction, meridiem.
fn slot(field: Field) -> Option<usize> {
    Some(match field {
        Field::Number(Unit::Year, _) | Field::ShortYear => 0,
        Field::Number(Unit::Month, _) | Field::Name(Unit::Month, _) => 1,
        Field::Number(Unit::Day, _) => 2,
        Field::Number(Unit::Hour, _) | Field::Hour12 => 3,
        Field::Number(Unit::Minute, _) => 4,
        Field::Number(Unit::Second, _) => 5,
        Field::Number(Unit::Millisecond | Unit::Microsecond, _) => 6,
        Field::Meridiem => 7,
        _ => return None,
    })
}

fn pieces_to_read(pattern: &str) -> Answer<Vec<Piece<'_>>> {
    let (pieces, mut fields) = (pieces(pattern)?, [None; 8]);
    for (position, piece) in pieces.iter().enumerate() {
        let next = pieces.get(position + 1);
        match *piece {
            Piece::Literal(text) => {
                let is_separator = text.bytes().all(|byte| b" -/.,:_".contains(&byte));
                if text.is_empty() || !(is_separator || text.chars().all(char::is_alphabetic)) {
                    return Err(refuse(text, "cannot be read"));
                }
            }
            // With FM, Postgres takes all the digits that there are.
            Piece::Field { written, padded: false, .. } if matches!(next, Some(Piece::Field { .. })) => {
                return Err(refuse(written, "needs a separator after it when it has FM"));
            }
            Piece::Field { field, written, .. } => {
                let slot = slot(field).ok_or_else(|| refuse(written, "cannot be read"))?;
                if fields[slot].replace(field).is_some() {
                    return Err(refuse(written, "repeats a field"));
                }
            }
        }
    }
    match fields {
        [None, ..] => Err(refuse(pattern, "has no year")),
        [.., Some(_)] if fields[3] != Some(Field::Hour12) => {
            Err(refuse(pattern, "has AM or PM without HH12"))
        }
        _ => Ok(pieces),
    }
}

pub fn check_for_reading(pattern: &str) -> Answer<()> {
    pieces_to_read(pattern).map(drop)
}

pub fn to_date(call: &mut Call) -> Result<ArrayRef> {
    let constant = constant(call, pieces_to_read);
    Ok(call.primitive::<Date32Type>(|row| narrow(read(row, constant.as_deref())?.div_euclid(MICROS_PER_DAY))))
}

pub fn to_timestamp(call: &mut Call) -> Result<ArrayRef> {
    let constant = constant(call, pieces_to_read);
    Ok(call.primitive::<TimestampMicrosecondType>(|row| {
        time::in_range(row.scope.zone.instant_of(read(row, constant.as_deref())?)?)
    }))
}

/// The clock time that the first argument gives by the pattern in the second.
fn read(row: &Row, constant: Option<&[Piece]>) -> Answer<i64> {
    let (text, pattern) = (row.text(0), row.text(1));
    let wall = match constant {
        Some(pieces) => read_wall(text.trim_ascii(), pieces),
        None => read_wall(text.trim_ascii(), &pieces_to_read(pattern)?),
    };
    wall.ok_or_else(|| {
        Fault::Other(format!("{} is not a valid date of the form {}", quote(text), quote(pattern)))
    })
}

fn read_wall(mut text: &str, pieces: &[Piece]) -> Option<i64> {
    let mut values = [0, 1, 1, 0, 0, 0, 0, 0];
    for (position, piece) in pieces.iter().enumerate() {
        match *piece {
            Piece::Literal(literal) => text = text.strip_prefix(literal)?,
            Piece::Field { field, .. } => {
                let may_be_short = !matches!(pieces.get(position + 1), Some(Piece::Field { .. }));
                values[slot(field)?] = take_field(&mut text, field, may_be_short)?;
            }
        }
    }
    let [year, month, day, hour, minute, second, fraction, afternoon] = values;
    let seconds = ((hour + 12 * afternoon) * 60 + minute) * 60 + second;
    let days = time::make_date(year, month, day).ok()?;
    (text.is_empty() && hour < 24 && minute < 60 && second < 60)
        .then_some(days * MICROS_PER_DAY + seconds * MICROS_PER_SECOND + fraction)
}

fn take_field(text: &mut &str, field: Field, may_be_short: bool) -> Option<i64> {
    let width = match field {
        Field::Meridiem => return take_word(text, ["AM", "PM"]),
        Field::Name(_, true) => return Some(take_word(text, MONTHS)? + 1),
        Field::Name(_, false) => return Some(take_word(text, MONTHS.map(|name| &name[..3]))? + 1),
        Field::Number(_, width) => width,
        Field::ShortYear | Field::Hour12 => 2,
    };
    let (digits, rest) = text.split_at(text.bytes().take(width).take_while(u8::is_ascii_digit).count());
    let fits = digits.len() == width || (may_be_short && slot(field) != Some(0));
    let value: i64 = digits.parse().ok().filter(|_| fits)?;
    *text = rest;
    match field {
        Field::ShortYear => Some(value + if value < 70 { 2000 } else { 1900 }),
        Field::Hour12 => (1..=12).contains(&value).then_some(value % 12),
        Field::Number(Unit::Millisecond | Unit::Microsecond, _) => {
            Some(value * 10_i64.pow(6 - digits.len() as u32))
        }
        _ => Some(value),
    }
}

fn take_word<const N: usize>(text: &mut &str, words: [&str; N]) -> Option<i64> {
    let begins = |word: &&str| text.get(..word.len()).is_some_and(|head| head.eq_ignore_ascii_case(word));
    let index = words.iter().position(begins)?;
    *text = &text[words[index].len()..];
    Some(index as i64)
}

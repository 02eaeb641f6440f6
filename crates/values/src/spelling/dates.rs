//! Dates and times that can be read one way only, and those with a declared format.

use jiff::{Timestamp, fmt::strtime, tz::TimeZone};

use crate::{Misfit, Type, Zone, time};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const SEPARATORS: [char; 11] = [' ', '/', '.', '-', ',', '년', '월', '일', '年', '月', '日'];

/// Each in the strict form, or empty.
#[derive(Default)]
struct Parts {
    date: String,
    clock: String,
    offset: String,
}

enum Refusal {
    Invalid,
    /// With the formats of the date that would settle it.
    Ambiguous(Vec<String>),
}

pub fn respell(text: &str, ty: Type, zone: &Zone, column: &str) -> Result<String, String> {
    let invalid = || Misfit::Syntax.describe(ty);
    let (date, clock) = divide(text);
    let (mut parts, clock_format) =
        if clock.is_empty() { Default::default() } else { read_clock(clock).ok_or_else(invalid)? };
    let trimmed = date.trim_end_matches([' ', ',', 'T']);
    // What looked like a time of day is the date's offset.
    if !clock.is_empty() && trimmed.ends_with('-') {
        return Err(invalid());
    }
    if !trimmed.is_empty() {
        parts.date = read_date(trimmed).map_err(|refusal| {
            let Refusal::Ambiguous(formats) = refusal else { return invalid() };
            let is_word = !column.is_empty() && column.chars().all(|it| it.is_alphanumeric() || it == '_');
            let name = if is_word { column.to_owned() } else { format!("{column:?}") };
            let formats: Vec<_> =
                formats.iter().map(|it| format!("\"{it}{}{clock_format}\"", &date[trimmed.len()..])).collect();
            format!(
                "can be read in more than one way; add `columns: {{ {name}: {{ type: {ty}, format: {} }} }}` to \
                 the reader, or the same with {}",
                formats[0],
                formats[1..].join(" or ")
            )
        })?;
    }
    assemble(&parts, ty, zone)
}

pub fn respell_by_format(text: &str, format: &str, ty: Type, zone: &Zone) -> Result<String, String> {
    // `%Y` would take the 26 of 01/02/26 for the year 26.
    let has_whole_year = |parts: &Parts| !parts.date.starts_with('0') || text.contains(&parts.date[..4]);
    let parts = parse_format(text, format, ty, zone)
        .ok()
        .filter(has_whole_year)
        .filter(|_| !has_leap_second(text, format));
    assemble(&parts.ok_or_else(|| format!("is not a valid {ty} in the format \"{format}\""))?, ty, zone)
}

/// The parser would take it for second 59, so it is found by trying another number in its place.
fn has_leap_second(text: &str, format: &str) -> bool {
    let second = |text: &str| strtime::parse(format, text).ok()?.second();
    let mut others = text.match_indices("60").map(|(at, _)| [&text[..at], "58", &text[at + 2..]].concat());
    others.any(|other| second(&other) == Some(58) && second(text) == Some(59))
}

pub fn check_format(format: &str, ty: Type) -> Result<(), String> {
    let example = strtime::format(format, &Timestamp::UNIX_EPOCH.to_zoned_datetime(TimeZone::UTC));
    example.and_then(|text| parse_format(&text, format, ty, &Zone::default())).map(drop).map_err(|error| {
        format!("`{format}` is not a format for a {ty} ({error}): write one like \"%d/%m/%Y %H:%M:%S\"")
    })
}

fn parse_format(text: &str, format: &str, ty: Type, zone: &Zone) -> Result<Parts, jiff::Error> {
    let parsed = strtime::parse(format, text)?;
    let zoned = match (parsed.timestamp(), parsed.iana_time_zone()) {
        (Some(instant), _) => Some(instant.to_zoned_datetime(zone.rules().clone())),
        (None, Some(_)) => Some(parsed.to_zoned_datetime()?),
        (None, None) => None,
    };
    let parsed = zoned.as_ref().map_or(parsed, strtime::BrokenDownTime::from);
    Ok(Parts {
        date: if ty == Type::Time { String::new() } else { parsed.to_date()?.to_string() },
        clock: if ty == Type::Time { parsed.to_time()? } else { parsed.to_datetime()?.time() }.to_string(),
        offset: parsed.offset().map(|offset| offset.to_string()).unwrap_or_default(),
    })
}

/// Refuses to drop a part that `ty` has no room for, unless it says nothing.
fn assemble(Parts { date, clock, offset }: &Parts, ty: Type, zone: &Zone) -> Result<String, String> {
    let describe = |misfit: Misfit| misfit.describe(ty);
    if ty == Type::Time {
        return if date.is_empty() { Ok(format!("{clock}{offset}")) } else { Err(describe(Misfit::Syntax)) };
    }
    let wall = format!("{date} {}", if clock.is_empty() { "00:00" } else { clock });
    let with_offset = format!("{wall}{offset}");
    if ty == Type::Timestamptz {
        return Ok(with_offset);
    }
    let micros = time::parse_timestamp(&wall).map_err(describe)?;
    if !offset.is_empty()
        && zone.wall_of(time::parse_timestamptz(&with_offset, zone).map_err(describe)?) != micros
    {
        return Err(format!(
            "has an offset that a {ty} would lose; make the column a timestamptz, or set the job's `timezone` \
             (now {}) to the file's",
            zone.name()
        ));
    }
    match ty {
        Type::Date if micros % time::MICROS_PER_DAY != 0 => {
            Err("has a time of day that a date would lose; make the column a timestamp".to_owned())
        }
        Type::Date => Ok(date.clone()),
        _ => Ok(wall),
    }
}

/// The clock begins with the digits before the first colon.
fn divide(text: &str) -> (&str, &str) {
    let before_hour = |colon| text[..colon].trim_end_matches(|it: char| it.is_ascii_digit()).len();
    text.split_at(text.find(':').map_or(text.len(), before_hour))
}

/// Also gives the format that the clock is in.
fn read_clock(text: &str) -> Option<(Parts, String)> {
    let (hour, rest) = text.split_once(':')?;
    let (rest, after) =
        rest.split_at(rest.find(|it| !matches!(it, '0'..='9' | ':' | '.' | ',')).unwrap_or(rest.len()));
    let mut hour: u8 = hour.parse().ok()?;
    let words = after.trim_start().to_ascii_uppercase();
    let meridiem = ["AM", "A.M.", "PM", "P.M."].into_iter().find(|word| words.starts_with(word));
    if let Some(word) = meridiem {
        hour = (1..=12).contains(&hour).then_some(hour % 12 + if word.starts_with('P') { 12 } else { 0 })?;
    }
    let offset = words[meridiem.map_or(0, str::len)..].trim_start().to_owned();
    let format = [
        if meridiem.is_some() { "%I:%M" } else { "%H:%M" },
        if rest.contains(':') { ":%S" } else { "" },
        if rest.contains('.') { "%.f" } else { "" },
        if meridiem.is_some() { " %p" } else { "" },
        match offset.len() {
            0 => "",
            _ if offset.contains(':') => " %:z",
            _ => " %z",
        },
    ];
    let clock = format!("{hour:02}:{}", rest.replace(',', "."));
    // The space keeps stray words from reading as part of the clock.
    let offset = if offset.is_empty() { offset } else { format!(" {offset}") };
    Some((Parts { date: String::new(), clock, offset }, format.concat()))
}

fn month_named(word: &str) -> Option<u16> {
    let word = word.to_ascii_lowercase();
    (1..).zip(MONTHS).find(|(_, name)| word.len() >= 3 && name.starts_with(&word)).map(|(number, _)| number)
}

fn read_date(text: &str) -> Result<String, Refusal> {
    let words: Vec<_> = text.split(SEPARATORS).filter(|word| !word.is_empty()).take(4).collect();
    let [first, second, third] = match words[..] {
        [word] if word.len() == 8 && word.is_ascii() && !word.starts_with('0') && word == text => {
            [&word[..4], &word[4..6], &word[6..]]
        }
        [first, second, third] if text.starts_with(first) => [first, second, third],
        _ => return Err(Refusal::Invalid),
    };
    let number = |word: &str, digits: std::ops::RangeInclusive<usize>| {
        let fits = digits.contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_digit());
        word.parse::<u16>().ok().filter(|_| fits)
    };
    let (year, short) = (|word| number(word, 4..=4), |word| number(word, 1..=2));
    let month = |word| short(word).or_else(|| month_named(word));
    let format = |codes: [&str; 3]| {
        let (mut format, mut rest) = (String::new(), text);
        for (word, code) in words.iter().zip(codes) {
            let (before, after) = rest.split_once(word).unwrap_or_default();
            let named = if word.len() > 3 { "%B" } else { "%b" };
            format.extend([before, if month_named(word).is_some() { named } else { code }]);
            rest = after;
        }
        format + rest
    };
    let ambiguous = |orders: &[[&str; 3]]| Refusal::Ambiguous(orders.iter().copied().map(format).collect());

    let (year, month, day) = match (year(first), year(third), short(first), short(second)) {
        (Some(year), ..) => (year, month(second), short(third)),
        (_, Some(year), None, day) => (year, month_named(first), day),
        (_, Some(year), day, None) => (year, month_named(second), day),
        (_, Some(year), Some(day), Some(month)) if day > 12 || day == month => (year, Some(month), Some(day)),
        (_, Some(year), Some(month), Some(day)) if day > 12 => (year, Some(month), Some(day)),
        (_, Some(_), ..) => return Err(ambiguous(&[["%d", "%m", "%Y"], ["%m", "%d", "%Y"]])),
        _ if short(third).is_none() => return Err(Refusal::Invalid),
        (.., Some(_), Some(_)) => {
            return Err(ambiguous(&[["%d", "%m", "%y"], ["%m", "%d", "%y"], ["%y", "%m", "%d"]]));
        }
        (.., Some(_), None) if month(second).is_some() => {
            return Err(ambiguous(&[["%d", "%m", "%y"], ["%y", "%m", "%d"]]));
        }
        (.., None, Some(_)) if month(first).is_some() => {
            return Err(ambiguous(&[["%m", "%d", "%y"], ["%m", "%y", "%d"]]));
        }
        _ => return Err(Refusal::Invalid),
    };
    let (month, day) = month.zip(day).ok_or(Refusal::Invalid)?;
    Ok(format!("{year:04}-{month:02}-{day:02}"))
}

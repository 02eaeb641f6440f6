//! Dates and times to and from ISO text, for the years 1 to 9999.
//!
//! A date is days since 1970, a time is microseconds since midnight, and a timestamp is microseconds
//! since 1970: on the wall clock for `timestamp`, and in UTC for `timestamptz`.

use jiff::{
    SignedDuration, Timestamp,
    civil::{Date, DateTime},
    tz::{AmbiguousOffset, TimeZone},
};
use serde::Deserialize;

use crate::{Misfit, Page, Parsed, digits::fill, number::write_decimal};

pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;
const EPOCH: Date = Date::constant(1970, 1, 1);

/// A time zone from the bundled IANA database, so that every worker agrees.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Zone(TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Zone(TimeZone::UTC)
    }
}

impl TryFrom<String> for Zone {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let zone = TimeZone::get(&name).ok().filter(|zone| !zone.is_unknown());
        zone.map(Zone).ok_or_else(|| format!("unknown time zone `{name}`: use a name such as Asia/Seoul"))
    }
}

impl Zone {
    pub fn name(&self) -> &str {
        self.0.iana_name().unwrap_or("UTC")
    }

    pub fn rules(&self) -> &TimeZone {
        &self.0
    }

    /// Seconds east of UTC at an instant.
    pub fn offset_at(&self, instant: i64) -> i32 {
        let nearest = if instant < 0 { Timestamp::MIN } else { Timestamp::MAX };
        let instant = Timestamp::from_second(instant.div_euclid(MICROS_PER_SECOND)).unwrap_or(nearest);
        self.0.to_offset(instant).seconds()
    }

    pub fn wall_of(&self, instant: i64) -> i64 {
        if is_infinite(instant) {
            return instant;
        }
        instant.saturating_add(i64::from(self.offset_at(instant)) * MICROS_PER_SECOND)
    }

    /// A skipped or repeated clock time gives the later instant, as in Postgres.
    pub fn instant_of(&self, wall: i64) -> Parsed<i64> {
        let offset = match self.0.to_ambiguous_timestamp(civil_datetime(wall)?).offset() {
            AmbiguousOffset::Unambiguous { offset } => offset,
            AmbiguousOffset::Gap { before, .. } => before,
            AmbiguousOffset::Fold { after, .. } => after,
        };
        Ok(wall - i64::from(offset.seconds()) * MICROS_PER_SECOND)
    }
}

#[inline]
pub fn days_of(date: Date) -> i32 {
    (date.duration_since(EPOCH).as_secs() / 86_400) as i32
}

pub fn civil_date(days: i32) -> Parsed<Date> {
    let date = EPOCH.checked_add(SignedDuration::from_hours(i64::from(days) * 24));
    date.ok().filter(|date| date.year() >= 1).ok_or(Misfit::Range)
}

pub fn civil_datetime(wall: i64) -> Parsed<DateTime> {
    let datetime = DateTime::from(EPOCH).checked_add(SignedDuration::from_micros(wall));
    datetime.ok().filter(|datetime| datetime.year() >= 1).ok_or(Misfit::Range)
}

pub fn parse_date(text: &str) -> Parsed<i32> {
    whole(date_prefix(text.trim_ascii().as_bytes())?)
}

pub fn parse_time(text: &str) -> Parsed<i64> {
    whole(time_prefix(text.trim_ascii().as_bytes())?)
}

/// Refuses an offset, which Postgres would silently drop.
#[inline]
pub fn parse_timestamp(text: &str) -> Parsed<i64> {
    whole(wall_prefix(text.trim_ascii().as_bytes())?)
}

/// A text with no offset is a clock time in `zone`.
#[inline]
pub fn parse_timestamptz(text: &str, zone: &Zone) -> Parsed<i64> {
    let bytes = text.trim_ascii().as_bytes();
    match wall_prefix(bytes)? {
        (wall, []) => zone.instant_of(wall),
        (_, rest) if bytes.len() - rest.len() == "2000-01-01".len() => Err(Misfit::Syntax),
        (wall, rest) => Ok(wall - offset_seconds(rest.trim_ascii_start())? * MICROS_PER_SECOND),
    }
}

#[inline]
fn whole<T>((value, rest): (T, &[u8])) -> Parsed<T> {
    if rest.is_empty() { Ok(value) } else { Err(Misfit::Syntax) }
}

#[inline]
fn two_digits(tens: u8, ones: u8, most: u8) -> Parsed<i64> {
    if !(tens.is_ascii_digit() && ones.is_ascii_digit()) {
        return Err(Misfit::Syntax);
    }
    let value = (tens - b'0') * 10 + (ones - b'0');
    if value <= most { Ok(value.into()) } else { Err(Misfit::Range) }
}

#[inline]
fn date_prefix(bytes: &[u8]) -> Parsed<(i32, &[u8])> {
    let &[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1, ref rest @ ..] = bytes else {
        return Err(Misfit::Syntax);
    };
    let year = two_digits(y0, y1, 99)? * 100 + two_digits(y2, y3, 99)?;
    match Date::new(year as i16, two_digits(m0, m1, 12)? as i8, two_digits(d0, d1, 31)? as i8) {
        Ok(date) if year >= 1 => Ok((days_of(date), rest)),
        _ => Err(Misfit::Range),
    }
}

#[inline]
fn time_prefix(bytes: &[u8]) -> Parsed<(i64, &[u8])> {
    let &[h0, h1, b':', m0, m1, ref rest @ ..] = bytes else {
        return Err(Misfit::Syntax);
    };
    let minutes = two_digits(h0, h1, 23)? * 60 + two_digits(m0, m1, 59)?;
    let &[b':', s0, s1, ref rest @ ..] = rest else {
        return Ok((minutes * 60 * MICROS_PER_SECOND, rest));
    };
    let micros = (minutes * 60 + two_digits(s0, s1, 59)?) * MICROS_PER_SECOND;
    if rest.first() != Some(&b'.') {
        return Ok((micros, rest));
    }
    let digits = rest[1..].iter().take(12).take_while(|byte| byte.is_ascii_digit()).count();
    let (fraction, rest) = rest.split_at(1 + digits);
    // Postgres rounds the fraction through a double, and ties must fall the same way.
    let fraction: f64 =
        str::from_utf8(fraction).ok().and_then(|text| text.parse().ok()).ok_or(Misfit::Syntax)?;
    Ok((micros + (fraction * 1e6).round_ties_even() as i64, rest))
}

#[inline]
fn wall_prefix(bytes: &[u8]) -> Parsed<(i64, &[u8])> {
    let (days, rest) = date_prefix(bytes)?;
    let (time, rest) = match rest {
        [b'T' | b't' | b' ', time @ ..] => time_prefix(time)?,
        _ => (0, rest),
    };
    Ok((i64::from(days) * MICROS_PER_DAY + time, rest))
}

#[inline]
fn offset_seconds(bytes: &[u8]) -> Parsed<i64> {
    let (sign, hours, rest) = match *bytes {
        [b'Z' | b'z'] | [b'U', b'T', b'C'] | [b'G', b'M', b'T'] => return Ok(0),
        [b'+', h0, h1, ref rest @ ..] => (1, two_digits(h0, h1, 15)?, rest),
        [b'-', h0, h1, ref rest @ ..] => (-1, two_digits(h0, h1, 15)?, rest),
        _ => return Err(Misfit::Syntax),
    };
    let seconds = match *rest {
        [] => 0,
        [m0, m1] | [b':', m0, m1] => two_digits(m0, m1, 59)? * 60,
        [b':', m0, m1, b':', s0, s1] => two_digits(m0, m1, 59)? * 60 + two_digits(s0, s1, 59)?,
        _ => return Err(Misfit::Syntax),
    };
    Ok(sign * (hours * 3600 + seconds))
}

pub fn write_date(out: &mut impl Page, days: i32) -> Parsed<()> {
    let date = civil_date(days)?;
    write_day(out, date.year().unsigned_abs().into(), date);
    Ok(())
}

#[inline]
fn write_day(out: &mut impl Page, year: u64, date: Date) {
    if year >= 10_000 {
        write_decimal(out, (year / 10_000).into(), 0);
    }
    let mut text = *b"0000-00-00";
    fill(&mut text[..4], year);
    fill(&mut text[5..7], date.month() as u64);
    fill(&mut text[8..], date.day() as u64);
    out.put(&text);
}

/// The hours may pass 24, as an interval's do.
#[inline]
pub fn write_time(out: &mut impl Page, micros: i64) {
    let seconds = (micros / MICROS_PER_SECOND).unsigned_abs();
    if micros < 0 {
        out.put(b"-");
    }
    if seconds / 3600 >= 100 {
        write_decimal(out, (seconds / 3600 / 100).into(), 0);
    }
    let mut text = *b"00:00:00";
    fill(&mut text[..2], seconds / 3600);
    fill(&mut text[3..5], seconds / 60 % 60);
    fill(&mut text[6..], seconds % 60);
    out.put(&text);
    let fraction = (micros % MICROS_PER_SECOND).unsigned_abs();
    if fraction != 0 {
        let mut text = *b".000000";
        fill(&mut text[1..], fraction);
        let zeros = text.iter().rev().take_while(|&&digit| digit == b'0').count();
        out.put(&text[..text.len() - zeros]);
    }
}

pub fn write_timestamp(out: &mut impl Page, wall: i64) -> Parsed<()> {
    write_date(out, wall.div_euclid(MICROS_PER_DAY) as i32)?;
    out.put(b" ");
    write_time(out, wall.rem_euclid(MICROS_PER_DAY));
    Ok(())
}

pub fn write_timestamptz(out: &mut impl Page, instant: i64, zone: &Zone) -> Parsed<()> {
    write_timestamp(out, zone.wall_of(instant))?;
    write_offset(out, zone.offset_at(instant));
    Ok(())
}

/// A timestamp from Postgres may be `infinity` or `-infinity`, held as the ends of the range. So may a date.
pub fn is_infinite(micros: i64) -> bool {
    matches!(micros, i64::MIN | i64::MAX)
}

/// Writes any date that Postgres can hold, as it does.
pub fn write_any_date(out: &mut impl Page, days: i32) {
    match days {
        i32::MIN => out.put(b"-infinity"),
        i32::MAX => out.put(b"infinity"),
        _ => write_in_era(out, days.into(), |_| ()),
    }
}

/// Writes any timestamp that Postgres can hold, as it does. With a zone, it is an instant.
pub fn write_any_timestamp(out: &mut impl Page, micros: i64, zone: Option<&Zone>) {
    if is_infinite(micros) {
        return out.put(if micros < 0 { b"-infinity" } else { b"infinity" });
    }
    let offset = zone.map(|zone| zone.offset_at(micros));
    let time = micros.rem_euclid(MICROS_PER_DAY) + i64::from(offset.unwrap_or(0)) * MICROS_PER_SECOND;
    write_in_era(out, micros.div_euclid(MICROS_PER_DAY) + time.div_euclid(MICROS_PER_DAY), |out| {
        out.put(b" ");
        write_time(out, time.rem_euclid(MICROS_PER_DAY));
        offset.into_iter().for_each(|offset| write_offset(out, offset));
    });
}

/// Writes a date, then `rest`, then `BC` if it is due. The calendar repeats every 400 years.
#[inline]
fn write_in_era<P: Page>(out: &mut P, days: i64, rest: impl FnOnce(&mut P)) {
    const CYCLE_DAYS: i64 = 146_097;
    let date = civil_date(days.rem_euclid(CYCLE_DAYS) as i32).unwrap_or(EPOCH);
    let year = i64::from(date.year()) + 400 * days.div_euclid(CYCLE_DAYS);
    write_day(out, if year > 0 { year } else { 1 - year }.unsigned_abs(), date);
    rest(out);
    if year <= 0 {
        out.put(b" BC");
    }
}

#[inline]
fn write_offset(out: &mut impl Page, offset: i32) {
    let seconds = u64::from(offset.unsigned_abs());
    let mut hours = if offset < 0 { *b"-00" } else { *b"+00" };
    fill(&mut hours[1..], seconds / 3600);
    out.put(&hours);
    if !seconds.is_multiple_of(3600) {
        let mut rest = *b":00:00";
        fill(&mut rest[1..3], seconds / 60 % 60);
        fill(&mut rest[4..], seconds % 60);
        out.put(if seconds.is_multiple_of(60) { &rest[..3] } else { &rest });
    }
}

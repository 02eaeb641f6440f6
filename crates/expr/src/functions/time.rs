//! Arithmetic on dates and times, for the years 1 to 9999.

use batchline_api::{
    Zone, quote,
    values::time::{MICROS_PER_DAY, MICROS_PER_SECOND, civil_date, days_of},
};
use jiff::civil::Date;

use super::{Overload, cast::round_to_integer, form, interval::Interval, pattern};
use crate::{
    kernel::{
        Answer, Fault,
        Kernel::{self, Int, Span, Whole},
        Row, narrow,
    },
    ty::*,
};

const FIRST_DAY: i64 = -719_162;
const LAST_DAY: i64 = 2_932_896;

const PLUS: Kernel = Int(|row| shift(row, 0, row.interval(1)));
const PLUS_REVERSED: Kernel = Int(|row| shift(row, 1, row.interval(0)));
const MINUS: Kernel = Int(|row| shift(row, 0, row.interval(1).negated()?));

pub const FORMS: &[Overload] = &[
    form("now", &[], TIMESTAMPTZ, Int(|row| Ok(row.scope.now))),
    form("localtimestamp", &[], TIMESTAMP, Int(|row| Ok(row.scope.zone.wall_of(row.scope.now)))),
    form(
        "current_date",
        &[],
        DATE,
        Int(|row| Ok(row.scope.zone.wall_of(row.scope.now).div_euclid(MICROS_PER_DAY))),
    ),
    form("+", &[DATE, INTEGER], DATE, Int(|row| Ok(days(row, 0)? + row.int(1)))),
    form("+", &[INTEGER, DATE], DATE, Int(|row| Ok(days(row, 1)? + row.int(0)))),
    form("-", &[DATE, INTEGER], DATE, Int(|row| Ok(days(row, 0)? - row.int(1)))),
    form("-", &[DATE, DATE], INTEGER, Int(|row| Ok(days(row, 0)? - days(row, 1)?))),
    form("+", &[DATE, TIME], TIMESTAMP, Int(|row| Ok(wall(row, 0)? + wall(row, 1)?))),
    form("+", &[TIME, DATE], TIMESTAMP, Int(|row| Ok(wall(row, 0)? + wall(row, 1)?))),
    form("+", &[DATE, INTERVAL], TIMESTAMP, PLUS),
    form("+", &[TIME, INTERVAL], TIME, PLUS),
    form("+", &[TIMESTAMP, INTERVAL], TIMESTAMP, PLUS),
    form("+", &[TIMESTAMPTZ, INTERVAL], TIMESTAMPTZ, PLUS),
    form("+", &[INTERVAL, DATE], TIMESTAMP, PLUS_REVERSED),
    form("+", &[INTERVAL, TIME], TIME, PLUS_REVERSED),
    form("+", &[INTERVAL, TIMESTAMP], TIMESTAMP, PLUS_REVERSED),
    form("+", &[INTERVAL, TIMESTAMPTZ], TIMESTAMPTZ, PLUS_REVERSED),
    form("-", &[DATE, INTERVAL], TIMESTAMP, MINUS),
    form("-", &[TIME, INTERVAL], TIME, MINUS),
    form("-", &[TIMESTAMP, INTERVAL], TIMESTAMP, MINUS),
    form("-", &[TIMESTAMPTZ, INTERVAL], TIMESTAMPTZ, MINUS),
    form("-", &[TIME; 2], INTERVAL, Span(|row| Ok(Interval { months: 0, days: 0, micros: elapsed(row)? }))),
    form("-", &[TIMESTAMP; 2], INTERVAL, Span(difference)),
    form("-", &[TIMESTAMPTZ; 2], INTERVAL, Span(difference)),
    form("make_date", &[INTEGER; 3], DATE, Int(|row| make_date(row.int(0), row.int(1), row.int(2)))),
    form(
        "timezone",
        &[TEXT, TIMESTAMP],
        TIMESTAMPTZ,
        Int(|row| Ok(zone_named(row.text(0))?.instant_of(micros(row, 1)?)?)),
    ),
    form(
        "timezone",
        &[TEXT, TIMESTAMPTZ],
        TIMESTAMP,
        Int(|row| Ok(zone_named(row.text(0))?.wall_of(micros(row, 1)?))),
    ),
    form("to_char", &[TIMESTAMP, TEXT], TEXT, Whole(pattern::to_char)),
    form("to_char", &[TIMESTAMPTZ, TEXT], TEXT, Whole(pattern::to_char)),
    form("to_date", &[TEXT; 2], DATE, Whole(pattern::to_date)),
    form("to_timestamp", &[TEXT; 2], TIMESTAMPTZ, Whole(pattern::to_timestamp)),
    form("to_timestamp", &[DOUBLE], TIMESTAMPTZ, Int(from_epoch)),
];

pub fn days_in_range(days: i64) -> Answer<i64> {
    if (FIRST_DAY..=LAST_DAY).contains(&days) {
        Ok(days)
    } else {
        Err("a date is outside the years 1 to 9999".into())
    }
}

pub fn in_range(micros: i64) -> Answer<i64> {
    days_in_range(micros.div_euclid(MICROS_PER_DAY)).map(|_| micros)
}

fn days(row: &Row, arg: usize) -> Answer<i64> {
    days_in_range(row.int(arg))
}

/// A date, time or timestamp in microseconds, as it is held.
pub fn micros(row: &Row, arg: usize) -> Answer<i64> {
    if row.args[arg].ty == DATE { Ok(days(row, arg)? * MICROS_PER_DAY) } else { in_range(row.int(arg)) }
}

/// The same on the job's clock.
pub fn wall(row: &Row, arg: usize) -> Answer<i64> {
    let held = micros(row, arg)?;
    if row.args[arg].ty == TIMESTAMPTZ { in_range(row.scope.zone.wall_of(held)) } else { Ok(held) }
}

pub fn date_of(wall: i64) -> Answer<Date> {
    Ok(civil_date(narrow(wall.div_euclid(MICROS_PER_DAY))?)?)
}

pub fn make_date(year: i64, month: i64, day: i64) -> Answer<i64> {
    let date =
        || Date::new(narrow(year).ok()?, narrow(month).ok()?, narrow(day).ok()?).ok().filter(|_| year >= 1);
    date()
        .map(|date| days_of(date).into())
        .ok_or_else(|| Fault::Other(format!("there is no date {year}-{month:02}-{day:02}")))
}

/// Postgres reads a name such as CET as a fixed offset, and +09 as west of Greenwich, so neither passes.
pub fn zone_named(name: &str) -> Answer<Zone> {
    let is_clear = name.contains('/') || name.eq_ignore_ascii_case("UTC") || name.eq_ignore_ascii_case("GMT");
    let zone = Zone::try_from(name.to_owned()).ok().filter(|_| is_clear);
    zone.ok_or_else(|| {
        Fault::Other(format!(
            "{} is not an offered time zone; use UTC or a name such as Asia/Seoul",
            quote(name)
        ))
    })
}

/// Months and then days move the calendar, each in the job's zone. The rest is elapsed time.
fn shift(row: &Row, arg: usize, by: Interval) -> Answer<i64> {
    let (ty, zone, mut moment) = (row.args[arg].ty, &row.scope.zone, micros(row, arg)?);
    if ty == TIME {
        return Ok(moment.checked_add(by.micros).ok_or(Fault::Range)?.rem_euclid(MICROS_PER_DAY));
    }
    for (months, days) in [(by.months, 0), (0, by.days)].into_iter().filter(|step| *step != (0, 0)) {
        let wall = if ty == TIMESTAMPTZ { zone.wall_of(moment) } else { moment };
        let span = jiff::Span::new().try_months(months).and_then(|span| span.try_days(days));
        let from = date_of(wall)?;
        let to = span.and_then(|span| from.checked_add(span)).map_err(|_| Fault::Range)?;
        let wall = in_range(i64::from(days_of(to)) * MICROS_PER_DAY + wall.rem_euclid(MICROS_PER_DAY))?;
        moment = if ty == TIMESTAMPTZ { zone.instant_of(wall)? } else { wall };
    }
    moment.checked_add(by.micros).ok_or(Fault::Range)
}

fn elapsed(row: &Row) -> Answer<i64> {
    Ok(micros(row, 0)? - micros(row, 1)?)
}

fn difference(row: &Row) -> Answer<Interval> {
    let micros = elapsed(row)?;
    Ok(Interval { months: 0, days: narrow(micros / MICROS_PER_DAY)?, micros: micros % MICROS_PER_DAY })
}

/// Postgres rounds after moving to its own epoch, the year 2000.
fn from_epoch(row: &Row) -> Answer<i64> {
    const EPOCH: i64 = 946_684_800;
    let since = round_to_integer((row.float(0) - EPOCH as f64) * 1e6)?;
    since.checked_add(EPOCH * MICROS_PER_SECOND).ok_or(Fault::Range)
}

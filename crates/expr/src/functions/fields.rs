//! `extract`, `date_part` and `date_trunc`.

use batchline_api::{
    quote, suggest,
    values::time::{MICROS_PER_DAY, MICROS_PER_SECOND},
};

use super::{Overload, form, time};
use crate::{
    kernel::{
        Answer, Fault,
        Kernel::{Float, Int, Scaled},
        Row,
    },
    ty::*,
};

/// The result of `extract` is narrowed by [`result_type`], since its unit is always a constant.
pub const FORMS: &[Overload] = &[
    form("extract", &[TEXT, DATE], NUMERIC, Scaled(extract)),
    form("extract", &[TEXT, TIME], NUMERIC, Scaled(extract)),
    form("extract", &[TEXT, TIMESTAMP], NUMERIC, Scaled(extract)),
    form("extract", &[TEXT, TIMESTAMPTZ], NUMERIC, Scaled(extract)),
    form("extract", &[TEXT, INTERVAL], NUMERIC, Scaled(extract)),
    form("date_part", &[TEXT, DATE], DOUBLE, Float(date_part)),
    form("date_part", &[TEXT, TIME], DOUBLE, Float(date_part)),
    form("date_part", &[TEXT, TIMESTAMP], DOUBLE, Float(date_part)),
    form("date_part", &[TEXT, TIMESTAMPTZ], DOUBLE, Float(date_part)),
    form("date_part", &[TEXT, INTERVAL], DOUBLE, Float(date_part)),
    form("date_trunc", &[TEXT, TIMESTAMP], TIMESTAMP, Int(truncate)),
    form("date_trunc", &[TEXT, TIMESTAMPTZ], TIMESTAMPTZ, Int(truncate)),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
    Dow,
    IsoDow,
    Doy,
    IsoYear,
    Epoch,
}

const UNITS: [(Unit, &[&str]); 15] = [
    (Unit::Year, &["year", "years"]),
    (Unit::Quarter, &["quarter"]),
    (Unit::Month, &["month", "months", "mon", "mons"]),
    (Unit::Week, &["week", "weeks"]),
    (Unit::Day, &["day", "days"]),
    (Unit::Hour, &["hour", "hours"]),
    (Unit::Minute, &["minute", "minutes", "min", "mins"]),
    (Unit::Second, &["second", "seconds", "sec", "secs"]),
    (Unit::Millisecond, &["milliseconds", "millisecond"]),
    (Unit::Microsecond, &["microseconds", "microsecond"]),
    (Unit::Dow, &["dow"]),
    (Unit::IsoDow, &["isodow"]),
    (Unit::Doy, &["doy"]),
    (Unit::IsoYear, &["isoyear"]),
    (Unit::Epoch, &["epoch"]),
];

impl Unit {
    pub fn named(name: &str) -> Answer<Unit> {
        let found =
            UNITS.iter().find(|(_, names)| names.iter().any(|known| name.eq_ignore_ascii_case(known)));
        found.map(|(unit, _)| *unit).ok_or_else(|| {
            let advice = suggest(name, UNITS.map(|(_, names)| names[0]));
            Fault::Other(format!("the unit {} is not offered; {advice}", quote(name)))
        })
    }

    /// The length of a unit of the clock.
    pub fn micros(self) -> Option<i64> {
        Some(match self {
            Unit::Hour => 3600 * MICROS_PER_SECOND,
            Unit::Minute => 60 * MICROS_PER_SECOND,
            Unit::Second => MICROS_PER_SECOND,
            Unit::Millisecond => 1000,
            Unit::Microsecond => 1,
            _ => return None,
        })
    }

    /// The unit that `name` gives, if `function` takes it for this type.
    fn for_use(function: &str, name: &str, ty: Ty) -> Answer<Unit> {
        let unit = Unit::named(name)?;
        let of_clock = unit.micros().is_some();
        let suits = match (function, ty) {
            ("date_trunc", _) => {
                !matches!(unit, Unit::Dow | Unit::IsoDow | Unit::Doy | Unit::IsoYear | Unit::Epoch)
            }
            ("extract", DATE) => !of_clock,
            (_, TIME) => of_clock || unit == Unit::Epoch,
            (_, INTERVAL) => of_clock || matches!(unit, Unit::Year | Unit::Month | Unit::Day | Unit::Epoch),
            _ => true,
        };
        let unsuited = || format!("`{function}` does not take {} for {ty}; use another unit", quote(name));
        if suits { Ok(unit) } else { Err(Fault::Other(unsuited())) }
    }
}

pub fn takes_unit(function: &str) -> bool {
    matches!(function, "extract" | "date_part" | "date_trunc")
}

pub fn result_type(function: &str, unit: &str, of: Ty, listed: Ty) -> Answer<Ty> {
    let (whole, scale) = match Unit::for_use(function, unit, of)? {
        _ if function != "extract" => return Ok(listed),
        Unit::Epoch => (17, if of == DATE { 0 } else { 6 }),
        Unit::Second => (2, 6),
        Unit::Millisecond => (5, 3),
        _ => (10, 0),
    };
    Ty::decimal(whole, scale).ok_or(Fault::Range)
}

fn extract(row: &Row) -> Answer<i128> {
    match (Unit::named(row.text(0))?, row.args[1].ty) {
        (Unit::Epoch, DATE) => Ok((time::micros(row, 1)? / MICROS_PER_SECOND).into()),
        (Unit::Epoch, INTERVAL) => {
            // A whole year counts 365.25 days, which is 5.25 more than its months.
            let interval = row.interval(1);
            Ok(interval.length() + i128::from(interval.months / 12) * i128::from(MICROS_PER_DAY / 4 * 21))
        }
        (unit, _) => field(row, unit).map(i128::from),
    }
}

/// Adds up floats in Postgres's order, since the last digit depends on it.
fn date_part(row: &Row) -> Answer<f64> {
    let unit = Unit::for_use("date_part", row.text(0), row.args[1].ty)?;
    if unit == Unit::Epoch && row.args[1].ty == INTERVAL {
        let interval = row.interval(1);
        let (years, months) = (f64::from(interval.months / 12), f64::from(interval.months % 12));
        let calendar = [31_557_600.0 * years, 2_592_000.0 * months, 86_400.0 * f64::from(interval.days)];
        return Ok(calendar.into_iter().fold(interval.micros as f64 / 1e6, |sum, seconds| sum + seconds));
    }
    let value = field(row, unit)?;
    let (seconds, fraction) = ((value / MICROS_PER_SECOND) as f64, (value % MICROS_PER_SECOND) as f64);
    Ok(match unit {
        Unit::Epoch => value as f64 / 1e6,
        Unit::Second => seconds + fraction / 1e6,
        Unit::Millisecond => seconds * 1e3 + fraction / 1e3,
        _ => value as f64,
    })
}

/// Seconds and what is below them, and the epoch, come in microseconds.
fn field(row: &Row, unit: Unit) -> Answer<i64> {
    let of_clock = |micros: i64| match unit {
        Unit::Hour => micros / (3600 * MICROS_PER_SECOND),
        Unit::Minute => micros / (60 * MICROS_PER_SECOND) % 60,
        _ => micros % (60 * MICROS_PER_SECOND),
    };
    Ok(match (row.args[1].ty, unit) {
        (INTERVAL, Unit::Year) => (row.interval(1).months / 12).into(),
        (INTERVAL, Unit::Month) => (row.interval(1).months % 12).into(),
        (INTERVAL, Unit::Day) => row.interval(1).days.into(),
        (INTERVAL, _) => of_clock(row.interval(1).micros),
        (_, Unit::Epoch) => time::micros(row, 1)?,
        (TIME, _) => of_clock(row.int(1)),
        _ if unit.micros().is_some() => of_clock(time::wall(row, 1)?.rem_euclid(MICROS_PER_DAY)),
        _ => of_calendar(time::date_of(time::wall(row, 1)?)?, unit),
    })
}

pub fn of_calendar(date: jiff::civil::Date, unit: Unit) -> i64 {
    match unit {
        Unit::Year => date.year().into(),
        Unit::Quarter => ((date.month() + 2) / 3).into(),
        Unit::Month => date.month().into(),
        Unit::Week => date.iso_week_date().week().into(),
        Unit::Dow => date.weekday().to_sunday_zero_offset().into(),
        Unit::IsoDow => date.weekday().to_monday_one_offset().into(),
        Unit::Doy => date.day_of_year().into(),
        Unit::IsoYear => date.iso_week_date().year().into(),
        _ => date.day().into(),
    }
}

fn truncate(row: &Row) -> Answer<i64> {
    let (unit, wall) = (Unit::for_use("date_trunc", row.text(0), row.result)?, time::wall(row, 1)?);
    // Below a day the offset stays as it was, even in a repeated hour.
    if let Some(length) = unit.micros() {
        return Ok(row.int(1) - wall.rem_euclid(length));
    }
    let (date, days) = (time::date_of(wall)?, wall.div_euclid(MICROS_PER_DAY));
    let first_of = |month| time::make_date(date.year().into(), month, 1);
    let days = match unit {
        Unit::Year => first_of(1)?,
        Unit::Quarter => first_of(of_calendar(date, unit) * 3 - 2)?,
        Unit::Month => first_of(date.month().into())?,
        Unit::Week => days + 1 - of_calendar(date, Unit::IsoDow),
        _ => days,
    };
    let start = days * MICROS_PER_DAY;
    Ok(if row.result == TIMESTAMPTZ { row.scope.zone.instant_of(start)? } else { start })
}

//! Intervals: months, days and microseconds, each with its own sign.

use std::fmt::Write;

use arrow_array::types::IntervalMonthDayNano;
use batchline_api::{
    quote,
    values::time::{MICROS_PER_DAY, MICROS_PER_SECOND, parse_time, write_time},
};

use super::{Overload, cast::round_to_integer, division_by_zero, fields::Unit, form};
use crate::{
    kernel::{Answer, Fault, Kernel::Span, Row, narrow},
    ty::{DOUBLE, INTERVAL},
};

pub const FORMS: &[Overload] = &[
    form("+", &[INTERVAL; 2], INTERVAL, Span(|row| row.interval(0).plus(row.interval(1), 1))),
    form("-", &[INTERVAL; 2], INTERVAL, Span(|row| row.interval(0).plus(row.interval(1), -1))),
    form("-", &[INTERVAL], INTERVAL, Span(|row| row.interval(0).negated())),
    form("*", &[INTERVAL, DOUBLE], INTERVAL, Span(|row| row.interval(0).scaled(|part| part * row.float(1)))),
    form("*", &[DOUBLE, INTERVAL], INTERVAL, Span(|row| row.interval(1).scaled(|part| part * row.float(0)))),
    form("/", &[INTERVAL, DOUBLE], INTERVAL, Span(divide)),
];

#[derive(Clone, Copy, Default)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub micros: i64,
}

// Arrow only carries intervals between kernels, so its third field can hold microseconds.
impl From<IntervalMonthDayNano> for Interval {
    fn from(held: IntervalMonthDayNano) -> Interval {
        Interval { months: held.months, days: held.days, micros: held.nanoseconds }
    }
}

impl From<Interval> for IntervalMonthDayNano {
    fn from(interval: Interval) -> IntervalMonthDayNano {
        IntervalMonthDayNano::new(interval.months, interval.days, interval.micros)
    }
}

fn divide(row: &Row) -> Answer<Interval> {
    if row.float(1) == 0.0 {
        Err(division_by_zero())
    } else {
        row.interval(0).scaled(|part| part / row.float(1))
    }
}

impl Interval {
    const fn new(months: i32, days: i32, micros: i64) -> Interval {
        Interval { months, days, micros }
    }

    /// For comparing, with a month of thirty days.
    pub fn length(self) -> i128 {
        (i128::from(self.months) * 30 + i128::from(self.days)) * i128::from(MICROS_PER_DAY)
            + i128::from(self.micros)
    }

    fn plus(self, other: Interval, times: i64) -> Answer<Interval> {
        let sum = |own: i64, other: i64| i128::from(own) + i128::from(other) * i128::from(times);
        Ok(Interval {
            months: narrow(sum(self.months.into(), other.months.into()))?,
            days: narrow(sum(self.days.into(), other.days.into()))?,
            micros: narrow(sum(self.micros, other.micros))?,
        })
    }

    pub fn negated(self) -> Answer<Interval> {
        Interval::default().plus(self, -1)
    }

    /// A part of a month becomes days, and a part of a day becomes time, rounded where Postgres rounds.
    fn scaled(self, scale: impl Fn(f64) -> f64) -> Answer<Interval> {
        let to_six_places = |value: f64| (value * 1e6).round_ties_even() / 1e6;
        let whole = |value: f64| narrow::<i32, _>(round_to_integer(value.trunc())?);
        let (months, days) = (scale(self.months.into()), scale(self.days.into()));
        let month_days = to_six_places(months.fract() * 30.0);
        let seconds = to_six_places((days.fract() + month_days - month_days.trunc()) * 86_400.0);
        let carried = (seconds / 86_400.0).trunc();
        Ok(Interval {
            months: whole(months)?,
            days: whole(f64::from(whole(days)?) + carried + month_days.trunc())?,
            micros: round_to_integer(scale(self.micros as f64) + (seconds - carried * 86_400.0) * 1e6)?,
        })
    }

    /// Whole numbers with their units, and then perhaps a clock time.
    pub fn parse(text: &str) -> Answer<Interval> {
        Interval::read(text).ok_or_else(|| {
            let example = "whole numbers and units, as in '1 month 2 days' or '2 days 01:30:00'";
            Fault::Other(format!("{} is not an interval of {example}", quote(text)))
        })
    }

    fn read(text: &str) -> Option<Interval> {
        let (mut total, mut seen, mut words) = (None::<Interval>, Vec::new(), text.split_ascii_whitespace());
        while let Some(word) = words.next() {
            let (each, count) = if word.contains(':') {
                let has_time = seen.iter().any(|unit: &Unit| unit.micros().is_some());
                (!has_time && words.next().is_none()).then_some(())?;
                (Interval::new(0, 0, 1), clock(word)?)
            } else {
                let unit = Unit::named(words.next()?).ok().filter(|unit| !seen.contains(unit))?;
                seen.push(unit);
                (Interval::of(unit)?, word.parse::<i32>().ok()?.into())
            };
            // Postgres checks each part by itself, as well as the sum.
            Interval::default().plus(each, count).ok()?;
            total = Some(total.unwrap_or_default().plus(each, count).ok()?);
        }
        total.filter(|_| text.len() <= 200)
    }

    fn of(unit: Unit) -> Option<Interval> {
        Some(match unit {
            Unit::Year => Interval::new(12, 0, 0),
            Unit::Month => Interval::new(1, 0, 0),
            Unit::Week => Interval::new(0, 7, 0),
            Unit::Day => Interval::new(0, 1, 0),
            _ => Interval::new(0, 0, unit.micros()?),
        })
    }

    pub fn write(self, out: &mut String) -> Answer<()> {
        let (mut gap, mut plus) = ("", "");
        for (count, unit) in [(self.months / 12, "year"), (self.months % 12, "mon"), (self.days, "day")] {
            if count != 0 {
                let (sign, plural) = (if count > 0 { plus } else { "" }, if count == 1 { "" } else { "s" });
                let _ = write!(out, "{gap}{sign}{count} {unit}{plural}");
                (gap, plus) = (" ", if count < 0 { "+" } else { "" });
            }
        }
        if gap.is_empty() || self.micros != 0 {
            out.extend([gap, if self.micros < 0 { "-" } else { plus }]);
            write_time(out, self.micros.checked_abs().ok_or(Fault::Range)?);
        }
        Ok(())
    }
}

/// `-100:30:00`, in microseconds.
fn clock(word: &str) -> Option<i64> {
    let (hours, rest) = word.split_once(':')?;
    let whole = i64::from(hours.parse::<i32>().ok()?).abs() * 3600 * MICROS_PER_SECOND;
    let micros = whole + parse_time(&format!("00:{rest}")).ok()?;
    Some(if hours.starts_with('-') { -micros } else { micros })
}

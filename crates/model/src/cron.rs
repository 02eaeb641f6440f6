//! When a cron pattern fires in a time zone.
//!
//! The library finds clock times. Which instants those are, where clocks change, is decided here.

use std::collections::VecDeque;

use croner::parser::{CronParser, Year};
use jiff::{Timestamp, civil};

use crate::{Failure, Result, Zone, quote};

const PATTERN_BYTES_MAX: usize = 1000;
const FORM: &str = "write minute, hour, day, month and weekday, as in \"0 2 * * *\"";

/// Its instants are whole seconds since 1970.
#[derive(Clone, Debug)]
pub struct Cron {
    pub text: String,
    pattern: croner::Cron,
    zone: Zone,
    /// Such a pattern loses nothing when clocks go forward, so nothing is made up.
    is_hourly: bool,
    /// It goes on firing through clock times that come a second time.
    keeps_pace: bool,
}

impl Cron {
    pub fn parse(text: &str, zone: &Zone) -> Result<Cron> {
        let refuse = |why: &str| Failure::invalid(format!("the cron pattern {} {why}", quote(text)));
        if text.len() > PATTERN_BYTES_MAX {
            return Err(refuse(&format!("is longer than {PATTERN_BYTES_MAX} bytes")));
        }
        let fields: Vec<_> = text.split_whitespace().collect();
        if !text.is_ascii() || !(matches!(fields.len(), 5 | 6) || text.starts_with('@')) {
            return Err(refuse("is not five fields, or six with seconds first").advise(FORM));
        }
        let parsed = CronParser::builder().year(Year::Disallowed).build().parse(text);
        let pattern = parsed.map_err(|error| {
            refuse(&format!("cannot be read ({})", error.to_string().trim_end_matches('.'))).advise(FORM)
        })?;
        // With no field for the year, what fires once fires for ever.
        if pattern.find_next_occurrence(&civil::date(2000, 1, 1).at(0, 0, 0, 0), true).is_err() {
            return Err(refuse("never fires").advise("name a day that the month has; `L` is its last"));
        }
        let is_hourly = (0..24).all(|hour| matches!(pattern.pattern.hour_match(hour), Ok(true)));
        let steps_by_minutes = fields.iter().nth_back(4).is_some_and(|minutes| minutes.contains(['*', '/']));
        let keeps_pace = is_hourly || steps_by_minutes;
        Ok(Cron { text: fields.join(" "), pattern, zone: zone.clone(), is_hourly, keeps_pace })
    }

    /// The first firing that is later than `after`.
    pub fn next(&self, after: i64) -> Result<i64> {
        self.search(after).ok_or_else(|| {
            Failure::invalid(format!("the cron pattern {} never fires again", quote(&self.text)))
        })
    }

    /// Goes through the stretches in which the zone keeps one offset.
    fn search(&self, after: i64) -> Option<i64> {
        let (rules, instant) = (self.zone.rules(), |second| Timestamp::from_second(second).ok());
        let (mut stretch, mut from) = (instant(after)?, instant(after + 1)?);
        loop {
            let offset = rules.to_offset(stretch);
            let clock = self.pattern.find_next_occurrence(&offset.to_datetime(from), true).ok()?;
            let at = offset.to_timestamp(clock).ok()?;
            if let Some(change) = rules.following(stretch).next().filter(|change| change.timestamp() <= at) {
                let is_skipped = clock < change.offset().to_datetime(change.timestamp());
                if is_skipped && !self.is_hourly {
                    return Some(change.timestamp().as_second());
                }
                (stretch, from) = (change.timestamp(), change.timestamp());
            } else if self.keeps_pace || rules.to_ambiguous_timestamp(clock).earlier().ok()? == at {
                return Some(at.as_second());
            } else {
                from = instant(at.as_second() + 1)?;
            }
        }
    }

    /// The earliest of the last `count` firings from `first` to `last`. It looks back from the end, so that
    /// a long span costs little.
    pub fn back_from(&self, first: i64, last: i64, count: usize) -> Result<Option<i64>> {
        let mut span = 1;
        loop {
            let start = first.max(last - span);
            let (mut newest, mut at) = (VecDeque::new(), self.next(start - 1)?);
            while at <= last {
                newest.push_front(at);
                newest.truncate(count);
                at = self.next(at)?;
            }
            if newest.len() == count || start == first {
                return Ok(newest.pop_back());
            }
            span *= 2;
        }
    }
}

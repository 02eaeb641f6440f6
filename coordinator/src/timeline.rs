//! The rows that a step read over time, in a size that does not grow with the step.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const SPANS_MAX: u64 = 64;
const FIRST_SPAN_MILLIS: u64 = 250;
/// With fewer commits in each, the points would show when chunks end, and not the rate.
const COMMITS_PER_POINT: u64 = 3;
const POINTS_MAX: usize = 22;

/// Rows in equal spans of time. When the spans run out, neighbours are merged.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timeline {
    /// When its step execution began, in milliseconds since 1970.
    began: i64,
    doublings: u32,
    commits: u64,
    rows: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    /// Seconds from the step's start to the middle of the span.
    pub at: f64,
    pub rows_per_second: f64,
}

impl Timeline {
    /// Notes a commit. A restart begins a new timeline.
    pub fn add(&mut self, started_at: &str, now: Timestamp, rows: u64) {
        let began = started_at.parse().unwrap_or(now).as_millisecond();
        if self.began != began {
            *self = Timeline { began, ..Timeline::default() };
        }
        let span = self.reach(now);
        self.rows[span] += rows;
        self.commits += 1;
    }

    /// The seconds from the start to `end`, and the rate over them. `None` if this start committed nothing.
    pub fn rates(mut self, started_at: &str, end: Timestamp) -> Option<(f64, Vec<Point>)> {
        started_at.parse::<Timestamp>().ok().filter(|began| began.as_millisecond() == self.began)?;
        self.reach(end);
        let (spans, span) = (self.rows.len(), self.span_millis() as f64 / 1000.0);
        let seconds = (self.millis_to(end) as f64 / 1000.0).max((spans - 1) as f64 * span).max(0.001);
        let merged = (spans as u64 * COMMITS_PER_POINT).div_ceil(self.commits.max(1)) as usize;
        let merged = merged.max(spans.div_ceil(POINTS_MAX));
        // The last span is cut short, so it never stands alone.
        let count = ((spans - 1) / merged).max(1);
        let point = |index: usize| {
            let (first, is_last) = (index * merged, index + 1 == count);
            let past = if is_last { spans } else { first + merged };
            let (from, to) = (first as f64 * span, if is_last { seconds } else { past as f64 * span });
            let rows: u64 = self.rows[first..past].iter().sum();
            Point { at: (from + to) / 2.0, rows_per_second: rows as f64 / (to - from) }
        };
        Some((seconds, (0..count).map(point).collect()))
    }

    /// Makes room for a moment, and gives its span.
    fn reach(&mut self, moment: Timestamp) -> usize {
        while self.millis_to(moment) / self.span_millis() >= SPANS_MAX {
            self.rows = self.rows.chunks(2).map(|pair| pair.iter().sum()).collect();
            self.doublings += 1;
        }
        let span = (self.millis_to(moment) / self.span_millis()) as usize;
        self.rows.resize(self.rows.len().max(span + 1), 0);
        span
    }

    fn span_millis(&self) -> u64 {
        FIRST_SPAN_MILLIS << self.doublings
    }

    /// The start is by the repository's clock, which may be ahead of this one.
    fn millis_to(&self, moment: Timestamp) -> u64 {
        (moment.as_millisecond() - self.began).max(0) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: &str = "2026-01-01T00:00:00.000Z";

    fn after(millis: i64) -> Timestamp {
        START.parse::<Timestamp>().unwrap() + jiff::SignedDuration::from_millis(millis)
    }

    #[test]
    fn a_steady_day_keeps_its_rate_in_a_bounded_size() {
        let mut timeline = Timeline::default();
        (0..86_400).for_each(|second| timeline.add(START, after(second * 1000), 500));
        assert!(timeline.rows.len() as u64 <= SPANS_MAX);
        let (seconds, points) = timeline.rates(START, after(86_400_000)).unwrap();
        assert_eq!(seconds, 86_400.0);
        assert!(points.len() > 20 && points.iter().all(|point| point.rows_per_second == 500.0), "{points:?}");
    }

    #[test]
    fn a_stall_shows_as_zero_and_a_restart_begins_afresh() {
        let mut timeline = Timeline::default();
        (0..100).for_each(|tenth| timeline.add(START, after(tenth * 100), 10));
        let (_, points) = timeline.clone().rates(START, after(60_000)).unwrap();
        assert_eq!((points[0].rows_per_second, points[points.len() - 1].rows_per_second), (100.0, 0.0));
        let restarted = "2026-01-01T00:01:00.000Z";
        assert_eq!(timeline.clone().rates(restarted, after(62_000)), None);
        timeline.add(restarted, after(61_000), 8);
        assert_eq!(timeline.rates(restarted, after(62_000)).unwrap().1[0].rows_per_second, 4.0);
    }
}

//! How hard a resource may be used, by the whole cluster.

use std::{collections::BTreeSet, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use crate::{Component, Failure, Node, step::try_from_string, suggest};

const UNLIMITED: &str = "unlimited";
/// A chunk holds about this share of a second's rows, so that no second sees many more than its due.
const CHUNKS_PER_SECOND: f64 = 20.0;
/// A chunk that is this many times too large is written in pieces.
const OVERSIZE: f64 = 4.0;

/// So many a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rate(pub f64);

impl Rate {
    const UNITS: [(&str, f64); 3] = [("s", 1.0), ("min", 60.0), ("h", 3600.0)];
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let rate = text.split_once('/').and_then(|(count, unit)| {
            let (_, seconds) = Rate::UNITS.iter().find(|(name, _)| *name == unit.trim())?;
            let count: u64 = count.trim().replace('_', "").parse().ok().filter(|count| *count > 0)?;
            Some(count as f64 / seconds)
        });
        rate.or((text == UNLIMITED).then_some(f64::INFINITY)).map(Rate).ok_or_else(|| {
            format!("`{text}` is not a rate: write a whole number above 0, as 5000/s, 600/min or 100/h, or `unlimited`")
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts = Rate::UNITS.map(|(unit, seconds)| (self.0 * seconds, unit));
        match counts.iter().find(|(count, _)| (count - count.round()).abs() < 1e-6) {
            _ if self.0.is_infinite() => f.write_str(UNLIMITED),
            Some((count, unit)) => write!(f, "{count:.0}/{unit}"),
            None => write!(f, "{:.0}/s", self.0.ceil()),
        }
    }
}

/// So many at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Concurrency(pub u32);

impl FromStr for Concurrency {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let count = text.parse().ok().filter(|count| *count > 0).or((text == UNLIMITED).then_some(u32::MAX));
        count.map(Concurrency).ok_or_else(|| {
            format!("`{text}` is not a concurrency: write a whole number above 0, or `unlimited`")
        })
    }
}

impl fmt::Display for Concurrency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == u32::MAX { f.write_str(UNLIMITED) } else { self.0.fmt(f) }
    }
}

try_from_string!(Rate Concurrency);

impl From<Rate> for String {
    fn from(rate: Rate) -> String {
        rate.to_string()
    }
}

impl From<Concurrency> for String {
    fn from(concurrency: Concurrency) -> String {
        concurrency.to_string()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    /// Rows read, looked up or written, over all workers and jobs.
    pub rows: Option<Rate>,
    /// Transactions, or calls to an `http` resource.
    pub requests: Option<Rate>,
    /// Connections or calls at once.
    pub concurrency: Option<Concurrency>,
}

impl Limit {
    /// Holds to both, as where two files give a limit for one resource.
    #[must_use]
    pub fn stricter(self, other: Limit) -> Limit {
        let lower = |a: Option<Rate>, b| a.into_iter().chain(b).min_by(|a, b| a.0.total_cmp(&b.0));
        Limit {
            rows: lower(self.rows, other.rows),
            requests: lower(self.requests, other.requests),
            concurrency: self.concurrency.into_iter().chain(other.concurrency).min_by_key(|it| it.0),
        }
    }

    /// What this one gives, and for the rest what `under` gives.
    #[must_use]
    pub fn over(self, under: Limit) -> Limit {
        Limit {
            rows: self.rows.or(under.rows),
            requests: self.requests.or(under.requests),
            concurrency: self.concurrency.or(under.concurrency),
        }
    }

    /// Leaves out what is `unlimited`.
    #[must_use]
    pub fn binding(self) -> Limit {
        Limit {
            rows: self.rows.filter(|rate| rate.0.is_finite()),
            requests: self.requests.filter(|rate| rate.0.is_finite()),
            concurrency: self.concurrency.filter(|it| it.0 != u32::MAX),
        }
    }

    pub fn has_rate(self) -> bool {
        self.rows.is_some() || self.requests.is_some()
    }

    /// The most rows that a chunk should hold. Never so few that the limit on requests would bind first.
    pub fn chunk_rows(self) -> usize {
        let per_second = self.requests.map_or(CHUNKS_PER_SECOND, |rate| rate.0.min(CHUNKS_PER_SECOND));
        self.rows.map_or(usize::MAX, |rate| (rate.0 / per_second).ceil() as usize)
    }

    /// Whether a chunk with so many rows would be a burst.
    pub fn is_oversize(self, rows: usize) -> bool {
        rows as f64 > self.chunk_rows() as f64 * OVERSIZE
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            self.rows.map(|rate| format!("rows {rate}")),
            self.requests.map(|rate| format!("requests {rate}")),
            self.concurrency.map(|count| format!("concurrency {count}")),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        f.write_str(&if parts.is_empty() { "no limit".to_owned() } else { parts.join(", ") })
    }
}

/// What binds a resource now.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Throttle {
    pub limit: Limit,
    /// How much of the limit may be used: 0 while a probe objects, and less than 1 for a while after.
    pub share: f64,
}

impl Throttle {
    /// Whether work must ask before it goes ahead.
    pub fn is_paced(self) -> bool {
        self.limit.has_rate() || self.share < 1.0
    }

    pub fn binds(self) -> bool {
        self.is_paced() || self.limit.concurrency.is_some()
    }

    /// How long others must wait after so many rows, and after so many requests.
    pub fn seconds_for(self, rows: u64, requests: u64) -> (f64, f64) {
        let seconds =
            |count, rate: Option<Rate>| rate.map_or(0.0, |rate| count as f64 / (rate.0 * self.share));
        (seconds(rows, self.limit.rows), seconds(requests, self.limit.requests))
    }

    /// How many tasks may use it at once, of those for which there are `slots`.
    pub fn tasks_max(self, slots: u32) -> u32 {
        let cap = self.limit.concurrency.map_or(u32::MAX, |it| it.0);
        match self.share < 1.0 && !self.limit.has_rate() {
            true => ((f64::from(cap.min(slots)) * self.share) as u32).max(1),
            false => cap,
        }
    }
}

/// The named resources that a step's components use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Uses {
    pub reader: BTreeSet<String>,
    /// The reader's too.
    pub all: BTreeSet<String>,
    /// Those whose limits count each call, rather than each task.
    pub called: BTreeSet<String>,
}

/// One entry under `resources`.
#[derive(Clone, Debug)]
pub struct Declared {
    pub component: Component,
    pub limit: Limit,
    pub slow_down_when: Vec<Component>,
}

impl<'de> Deserialize<'de> for Declared {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const KEYS: [&str; 2] = ["limit", "slow_down_when"];
        Node::read_with(deserializer, |node| {
            let mut others =
                node.entries().iter().filter(|(key, _)| !KEYS.contains(&key.text().unwrap_or("")));
            let (kind, options) = others.next().ok_or_else(|| {
                Failure::invalid("expected a kind of resource and its options")
                    .advise("write it as, for example, `postgres: { url: ... }`")
            })?;
            let component = Component { kind: kind.read()?, line: kind.line, options: options.clone() };
            if let Some((key, _)) = others.next() {
                let name: String = key.read()?;
                let advice = format!("if it is an option, indent it under `{}`; else ", component.kind);
                return Err(Failure::invalid(format!("`{name}` stands beside `{}`", component.kind))
                    .on_line(key.line)
                    .advise(advice + &suggest(&name, KEYS)));
            }
            Ok(Declared {
                component,
                limit: node.get(KEYS[0]).map(Node::read).transpose()?.unwrap_or_default(),
                slow_down_when: node.get(KEYS[1]).map(Node::read).transpose()?.unwrap_or_default(),
            })
        })
    }
}

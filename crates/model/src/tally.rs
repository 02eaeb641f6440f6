//! What a chunk or a tasklet call reports, and how reports add up.

use std::{cmp::Ordering, ops::Range, time::Duration};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Failure, Result, StepStatus, Type, Uses, Value, Values, values::spelling::Spelling};

/// `read = written + filtered + skipped` holds for every tally, and so for their sum.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub read: u64,
    pub filtered: u64,
    pub written: u64,
    pub skipped: u64,
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub totals: IndexMap<String, Total>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Total {
    pub fold: Fold,
    pub value: Value,
}

/// How two parts of a total are joined. A count is a sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fold {
    Sum,
    Min,
    Max,
    /// The later value replaces the earlier, as for what a tasklet hands on.
    Last,
}

impl Total {
    fn join(&mut self, other: &Total) -> Result<()> {
        let replace_if = |wanted| match other.value.compare(&self.value) {
            Some(order) => order == wanted,
            None => self.value.text.is_none(),
        };
        self.value = match self.fold {
            Fold::Sum => self.value.plus(&other.value).map_err(|misfit| {
                Failure::fatal(format!("a sum under `totals` {}", misfit.describe(Type::Numeric)))
            })?,
            Fold::Min if !replace_if(Ordering::Less) => return Ok(()),
            Fold::Max if !replace_if(Ordering::Greater) => return Ok(()),
            Fold::Min | Fold::Max | Fold::Last => other.value.clone(),
        };
        Ok(())
    }
}

impl Tally {
    /// What every step hands on, beside its totals.
    pub const NAMES: [&str; 5] = ["status", "read", "filtered", "written", "skipped"];

    pub fn add(&mut self, other: &Tally) -> Result<()> {
        self.read += other.read;
        self.filtered += other.filtered;
        self.written += other.written;
        self.skipped += other.skipped;
        for (name, total) in &other.totals {
            match self.totals.get_mut(name) {
                Some(mine) => mine.join(total)?,
                None => drop(self.totals.insert(name.clone(), total.clone())),
            }
        }
        Ok(())
    }

    /// The values that a step with this tally hands on, such as `load.read`.
    pub fn handed_on(&self, step: &str, status: StepStatus) -> Values {
        let [read, filtered, written, skipped] =
            [self.read, self.filtered, self.written, self.skipped].map(Value::count);
        let standard =
            Tally::NAMES.into_iter().zip([Value::text(status.as_str()), read, filtered, written, skipped]);
        let totals = self.totals.iter().map(|(name, total)| (name.as_str(), total.value.clone()));
        standard.chain(totals).map(|(name, value)| (format!("{step}.{name}"), value)).collect()
    }
}

/// The report of one chunk or call. A target that can, stores it in the transaction that holds the data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// The attempt that committed.
    pub claim: Uuid,
    pub tally: Tally,
    #[serde(default, skip_serializing_if = "Progress::is_done")]
    pub progress: Progress,
}

/// Whether more is to follow a commit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    #[default]
    Done,
    /// A tasklet wants another call. `waiting` says what for, if the pause is spent waiting.
    Again { state: serde_json::Value, after: Duration, waiting: Option<String> },
    /// Later writers are to take the chunk's rows that this one took, which are these ranges of origins.
    Onward { taken: Vec<Range<u32>>, bad: Vec<(u32, String)> },
    /// Nothing was written. The chunk must be written in pieces, under other keys.
    Divided,
}

impl Progress {
    fn is_done(&self) -> bool {
        *self == Progress::Done
    }
}

/// On what terms a target is written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    /// For people: `table settlements in shop`. Holds no secret.
    pub target: String,
    /// Exactly once, as opposed to at least once.
    pub once: bool,
    /// The outcome depends on the order of commits.
    pub ordered: bool,
    /// Doing the step afresh would add its rows a second time.
    pub appends: bool,
    /// Its rows show only once the step has completed.
    pub publishes: bool,
    /// The rows in a chunk when the job does not say.
    pub chunk_rows: u32,
    /// Filled in by the engine.
    pub uses: Uses,
    /// The rows pass through a command, which no transaction covers. Filled in by the engine.
    #[serde(default)]
    pub runs_command: bool,
}

impl Terms {
    pub fn once(target: impl Into<String>) -> Terms {
        let (target, uses) = (target.into(), Uses::default());
        Terms {
            target,
            once: true,
            ordered: false,
            appends: true,
            publishes: false,
            chunk_rows: 50_000,
            uses,
            runs_command: false,
        }
    }

    /// For a step that writes to both.
    #[must_use]
    pub fn and(self, other: Terms) -> Terms {
        Terms {
            target: format!("{} and {}", self.target, other.target),
            once: self.once && other.once,
            ordered: self.ordered || other.ordered,
            appends: self.appends || other.appends,
            publishes: self.publishes || other.publishes,
            chunk_rows: self.chunk_rows.min(other.chunk_rows),
            ..self
        }
    }

    pub fn guarantee(&self) -> String {
        let written = match (self.once, self.ordered) {
            (true, false) => "exactly once",
            (true, true) => "exactly once, in input order",
            (false, false) => "at least once",
            (false, true) => "at least once, in input order",
        };
        [written, if self.runs_command { "; its command may see a row more than once" } else { "" }].concat()
    }
}

/// A rejected row, as it was read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Every column. All are null when the record could not be taken apart.
    pub fields: IndexMap<String, Value>,
    /// The text of a record that could not be taken apart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreadable: Option<String>,
    /// How the file spelled its values, for the columns where that is not the usual way.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub spellings: IndexMap<String, Spelling>,
}

impl Record {
    /// The same names, types and spellings, in any order.
    pub fn has_columns_of(&self, other: &Record) -> bool {
        let is_shared =
            |(name, value): (&String, &Value)| other.fields.get(name).is_some_and(|it| it.ty == value.ty);
        self.fields.len() == other.fields.len()
            && self.fields.iter().all(is_shared)
            && self.spellings == other.spellings
    }

    /// Its columns, with no values.
    #[must_use]
    pub fn blank(&self) -> Record {
        let fields = self.fields.iter().map(|(name, value)| (name.clone(), Value::null(value.ty))).collect();
        Record { fields, unreadable: None, spellings: self.spellings.clone() }
    }
}

/// A rejected row on its way through its step again. A chunk of a replay has a list of these as bounds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replayed {
    pub place: String,
    pub reason: String,
    pub record: Record,
}

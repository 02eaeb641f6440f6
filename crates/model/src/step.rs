//! One step of a job file.

use std::{
    fmt,
    num::{NonZeroU32, NonZeroU64},
    str::FromStr,
    time::Duration,
};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::{Failure, Located, Node, Result, Tally, Terms, job::check_name, retry::Retry, schema};

pub const CHUNK_ROWS_MAX: u32 = 1_000_000;

#[derive(Clone, Debug)]
pub struct Step {
    pub name: String,
    pub line: u32,
    pub work: Work,
    /// Indexes of the steps that must end first.
    pub after: Vec<usize>,
    pub when: Option<Located<String>>,
    pub expect: Vec<Located<String>>,
    pub if_failed: IfFailed,
    pub start_limit: Option<NonZeroU64>,
    pub chunk: Option<u32>,
    pub concurrency: Option<NonZeroU32>,
    pub ordered: Option<bool>,
    pub pool: String,
    pub retry: Retry,
    pub timeout: Option<Duration>,
    pub skip_limit: SkipLimit,
    pub on_shutdown: OnShutdown,
    pub totals: IndexMap<String, Located<String>>,
}

#[derive(Clone, Debug)]
pub enum Work {
    Chunks { read: Component, process: Vec<Component>, write: Vec<Component> },
    Tasklet(Component),
}

/// A reader, processor, writer or tasklet. Its owner gives the options a meaning.
#[derive(Clone, Debug)]
pub struct Component {
    pub kind: String,
    pub line: u32,
    pub options: Node,
}

impl<'de> Deserialize<'de> for Component {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Node::read_with(deserializer, |node| match node.entries() {
            [(kind, options)] => {
                Ok(Component { kind: kind.read()?, line: kind.line, options: options.clone() })
            }
            [] => Err(Failure::invalid("expected a kind and its options")
                .advise("write it as, for example, `csv: { path: in.csv }`")),
            [(first, _), (second, _), ..] => {
                let (first, second_name) = (first.read::<String>()?, second.read::<String>()?);
                Err(Failure::invalid(format!("`{second_name}` stands beside `{first}`")).on_line(second.line).advise(
                    format!("indent it under `{first}` if it is an option, line it up with `name` if it is a key of the step, or give it its own `- ` if it is a processor or a writer"),
                ))
            }
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum IfFailed {
    #[default]
    Fail,
    Continue,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnShutdown {
    #[default]
    Finish,
    Abort,
}

/// How many bad rows a step run may skip.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct SkipLimit(pub u64);

impl SkipLimit {
    pub const UNLIMITED: SkipLimit = SkipLimit(i64::MAX as u64);

    /// How many rows a chunk may skip, given those that committed chunks skipped and others have reserved.
    pub fn room(self, skipped: u64, reserved_elsewhere: u64) -> u64 {
        self.0.saturating_sub(skipped + reserved_elsewhere)
    }
}

impl FromStr for SkipLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse::<u64>() {
            Ok(count) => Ok(SkipLimit(count.min(SkipLimit::UNLIMITED.0))),
            Err(_) if text == "unlimited" => Ok(SkipLimit::UNLIMITED),
            Err(_) => Err(format!("`{text}` is not a skip limit: give a count, or `unlimited`")),
        }
    }
}

/// A length of time, such as `500ms`, `30s`, `1h 30m` or `90d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const TEN_YEARS: Duration = Duration::from_hours(24 * 3650);
        let exact = |span: jiff::Span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok();
        let duration = text.parse().ok().and_then(exact).and_then(|signed| Duration::try_from(signed).ok());
        let duration = duration.filter(|duration| *duration <= TEN_YEARS);
        duration
            .map(Span)
            .ok_or_else(|| format!("`{text}` is not a length of time: write it as 500ms, 30s, 5m or 2h"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", jiff::SignedDuration::try_from(self.0).unwrap_or(jiff::SignedDuration::MAX))
    }
}

macro_rules! try_from_string {
    ($($name:ident)+) => {$(
        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }
    )+};
}
pub(crate) use try_from_string;
try_from_string!(SkipLimit Span);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Skip {
    /// How many bad rows may be skipped: a count, or `unlimited`.
    limit: SkipLimit,
}

/// A step as it is written, before its keys are checked against each other.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Written {
    /// Unique in the job.
    pub name: Option<Located<String>>,
    /// Where the rows come from.
    #[schemars(with = "Option<schema::Reader>")]
    read: Option<Component>,
    /// What is done to the rows, in order.
    #[serde(default)]
    #[schemars(with = "Vec<schema::Processor>")]
    process: Vec<Component>,
    /// Where the rows go: a writer, or a list of them.
    #[serde(default)]
    #[schemars(with = "Vec<schema::Writer>")]
    write: Vec<Component>,
    /// Run statements in one transaction, applied once.
    #[schemars(with = "Option<schema::SqlTasklet>")]
    sql: Option<Node>,
    /// Move, delete or wait for files.
    #[schemars(with = "Option<schema::FilesTasklet>")]
    files: Option<Node>,
    /// Make one request.
    #[schemars(with = "Option<schema::HttpTasklet>")]
    http: Option<Node>,
    /// Run a program that the resources file names.
    #[schemars(with = "Option<schema::CommandTasklet>")]
    command: Option<Node>,
    /// Run a tasklet that this program registers.
    #[schemars(with = "Option<schema::CustomTasklet>")]
    custom: Option<Node>,
    /// The steps that must end first. `[]` starts at once. Default: the step above.
    pub after: Option<Vec<Located<String>>>,
    /// A condition. If it does not hold, the step is passed over.
    #[schemars(with = "Option<schema::Scalar>")]
    when: Option<Located<String>>,
    /// Conditions that must hold when the step's work is done.
    #[serde(default)]
    #[schemars(with = "Vec<schema::Scalar>")]
    expect: Vec<Located<String>>,
    /// With `continue`, later steps run and can test `:step.status`. Default: `fail`.
    #[serde(default)]
    if_failed: IfFailed,
    /// How often the step may start in one instance.
    start_limit: Option<NonZeroU64>,
    /// Rows in a chunk, which is one transaction. Default: the writer's choice.
    chunk: Option<Located<u32>>,
    /// Chunks at once, over all workers.
    concurrency: Option<NonZeroU32>,
    /// Commit in input order. Default: where the outcome depends on it.
    ordered: Option<bool>,
    /// Only workers started with this `--pool` take the step.
    pool: Option<Located<String>>,
    /// For transient failures of a chunk or call.
    #[serde(default)]
    retry: Retry,
    /// For one attempt at a chunk or call.
    timeout: Option<Span>,
    /// Set bad rows aside and go on. Default: the first one fails the step.
    skip: Option<Skip>,
    /// What work in hand does at a stop or SIGTERM. Default: `finish`.
    #[serde(default)]
    on_shutdown: OnShutdown,
    /// Values to hand on: `sum`, `count`, `min` or `max` over the rows written.
    #[serde(default)]
    totals: IndexMap<String, Located<String>>,
}

impl Written {
    pub(crate) fn into_step(mut self, name: String, line: u32, after: Vec<usize>) -> Result<Step> {
        let work = self.work().map_err(|failure| failure.on_line(line))?;
        if let Some(chunk) = self.chunk.as_ref().filter(|chunk| !(1..=CHUNK_ROWS_MAX).contains(&chunk.value))
        {
            return Err(Failure::invalid(format!("`chunk` must be from 1 to {CHUNK_ROWS_MAX} rows"))
                .on_line(chunk.line));
        }
        for (total, text) in &self.totals {
            check_name("total", total, "_", text.line)?;
            if Tally::NAMES.contains(&total.as_str()) {
                let failure = Failure::invalid(format!("every step already hands on `{total}`"));
                return Err(failure.on_line(text.line).advise("give this total another name"));
            }
        }
        if let Some(pool) = &self.pool {
            check_name("pool", pool, "_-", pool.line)?;
        }
        Ok(Step {
            name,
            line,
            work,
            after,
            when: self.when,
            expect: self.expect,
            if_failed: self.if_failed,
            start_limit: self.start_limit,
            chunk: self.chunk.map(|chunk| chunk.value),
            concurrency: self.concurrency,
            ordered: self.ordered,
            pool: self.pool.map_or_else(|| Step::DEFAULT_POOL.to_owned(), |pool| pool.value),
            retry: self.retry,
            timeout: self.timeout.map(|span| span.0).filter(|timeout| !timeout.is_zero()),
            skip_limit: self.skip.map(|skip| skip.limit).unwrap_or_default(),
            on_shutdown: self.on_shutdown,
            totals: self.totals,
        })
    }

    fn work(&mut self) -> Result<Work> {
        let tasklets = [
            ("sql", self.sql.take()),
            ("files", self.files.take()),
            ("http", self.http.take()),
            ("command", self.command.take()),
            ("custom", self.custom.take()),
        ];
        let mut tasklets = tasklets.into_iter().filter_map(|(kind, options)| {
            options.map(|options| Component { kind: kind.to_owned(), line: options.line, options })
        });
        let write = Some(std::mem::take(&mut self.write)).filter(|writers| !writers.is_empty());
        if let Some(early) = write.iter().flatten().rev().skip(1).find(|writer| writer.kind == "stage") {
            return Err(Failure::invalid("a `stage` must be the last of a step's writers")
                .on_line(early.line)
                .advise("move it to the end of the list"));
        }
        match (self.read.take(), write, tasklets.next(), tasklets.next()) {
            (Some(read), Some(write), None, _) => {
                Ok(Work::Chunks { read, process: std::mem::take(&mut self.process), write })
            }
            (None, None, Some(tasklet), None) => match self.key_for_chunks() {
                Some(key) => {
                    Err(Failure::invalid(format!("`{key}` has no meaning for a `{}` step", tasklet.kind))
                        .advise("remove it, or move it to a step that has `read` and `write`"))
                }
                None => Ok(Work::Tasklet(tasklet)),
            },
            (Some(_), None, None, _) => Err(Failure::invalid("this step has `read` but no `write`")
                .advise("add a writer, or `write: { discard: {} }`")),
            (None, Some(_), None, _) => {
                Err(Failure::invalid("this step has `write` but no `read`").advise("add a reader"))
            }
            (None, None, None, _) => Err(Failure::invalid("this step does nothing")
                .advise("give it `read` and `write`, or `sql`, `files`, `http`, `command` or `custom`")),
            _ => Err(Failure::invalid("this step does two kinds of work").advise("split it into two steps")),
        }
    }

    fn key_for_chunks(&self) -> Option<&'static str> {
        let keys = [
            ("process", !self.process.is_empty()),
            ("chunk", self.chunk.is_some()),
            ("concurrency", self.concurrency.is_some()),
            ("ordered", self.ordered.is_some()),
            ("skip", self.skip.is_some()),
            ("totals", !self.totals.is_empty()),
        ];
        keys.into_iter().find_map(|(key, given)| given.then_some(key))
    }
}

impl Step {
    pub const DEFAULT_POOL: &str = "default";

    /// The name of the stage that this step writes.
    pub fn stage_written(&self) -> Option<&str> {
        match &self.work {
            Work::Chunks { write, .. } => write.last().filter(|last| last.kind == "stage")?.options.text(),
            Work::Tasklet(_) => None,
        }
    }

    /// `when` and each `expect`, with whichever of the two holds at the time that it is tested.
    pub fn conditions<'a, T>(
        &'a self,
        before: &'a T,
        after: &'a T,
    ) -> impl Iterator<Item = (&'a Located<String>, &'a T)> {
        self.when.iter().map(move |it| (it, before)).chain(self.expect.iter().map(move |it| (it, after)))
    }

    /// The job has the last word on order and on chunk size.
    pub fn overrule(&self, terms: Terms) -> Terms {
        Terms {
            ordered: self.ordered.unwrap_or(terms.ordered),
            chunk_rows: self.chunk.unwrap_or(terms.chunk_rows),
            ..terms
        }
    }

    /// A script, or users' Rust.
    pub fn is_users_tasklet(&self) -> bool {
        matches!(&self.work, Work::Tasklet(it) if matches!(it.kind.as_str(), "command" | "custom"))
    }

    pub fn is_tasklet(&self) -> bool {
        matches!(self.work, Work::Tasklet(_))
    }
}

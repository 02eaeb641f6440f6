//! A job's `schedule`: which times fire, and with which parameters.

use indexmap::IndexMap;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Cron, Failure, Job, Located, Result, Scope, Type, Value, Zone,
    params::{Given, Param},
    suggest,
};

/// The most missed times that `missed: all` makes up.
pub const CATCH_UP_MAX: usize = 1000;
/// A time counts as missed once it is this late.
pub const LATE_SECONDS_MAX: i64 = 60;
const SCHEDULED_AT: &str = "scheduled_at";

/// Computes an expression that names no column, and gives its value as text.
pub type Evaluator = fn(&Located<String>, &Scope) -> Result<Option<String>>;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Schedule")]
pub(crate) struct Written {
    /// Minute, hour, day, month and weekday, in the job's time zone, as in "0 2 * * *".
    cron: Located<String>,
    /// An expression over `:scheduled_at` for each parameter that moves with time.
    #[serde(default)]
    params: IndexMap<String, Located<String>>,
    /// Which to fire of the times that passed while no coordinator ran. Default: latest.
    #[serde(default)]
    missed: Missed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Missed {
    #[default]
    Latest,
    All,
    Skip,
}

impl Missed {
    pub fn as_str(self) -> &'static str {
        match self {
            Missed::Latest => "latest",
            Missed::All => "all",
            Missed::Skip => "skip",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Schedule {
    pub cron: Cron,
    pub params: IndexMap<String, Located<String>>,
    pub missed: Missed,
}

/// What a firing does where an instance with its parameters exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recurrence {
    /// The parameters say which work is meant, so it does as `submit` would.
    SameInstance,
    /// The job goes on from its last completed instance, so a second beside an unfinished one would repeat rows.
    NewOnceCompleted,
    AlwaysNew,
}

impl Schedule {
    pub(crate) fn read(
        written: Located<Written>,
        declared: &IndexMap<String, Located<Param>>,
        zone: Option<&Zone>,
    ) -> Result<Schedule> {
        let Written { cron, params, missed } = written.value;
        let zone = zone.ok_or_else(|| {
            Failure::invalid("a job with a schedule must name its time zone")
                .on_line(written.line)
                .advise("add `timezone: UTC`, or a name such as Europe/Paris")
        })?;
        let cron = Cron::parse(&cron, zone).map_err(|failure| failure.on_line(cron.line))?;
        if let Some((name, expression)) = params.iter().find(|(name, _)| !declared.contains_key(*name)) {
            let advice = match declared.is_empty() {
                true => "declare it under the job's `params`".to_owned(),
                false => suggest(name, declared.keys()),
            };
            let failure = Failure::invalid(format!("the job has no parameter `{name}`"));
            return Err(failure.on_line(expression.line).advise(advice));
        }
        Ok(Schedule { cron, params, missed })
    }

    /// The time to fire now, if any, where `due` is the first that has not been dealt with.
    pub fn time_to_fire(&self, due: i64, now: i64) -> Result<Option<i64>> {
        let recent = self.cron.next(due.max(now - LATE_SECONDS_MAX) - 1)?;
        match self.missed {
            _ if recent == due => Ok(Some(due).filter(|due| *due <= now)),
            Missed::Skip => Ok(Some(recent).filter(|recent| *recent <= now)),
            Missed::Latest => self.cron.back_from(due, now, 1),
            Missed::All => self.cron.back_from(due, now, CATCH_UP_MAX),
        }
    }

    /// The value that each of `params` has in the firing at `at`.
    pub fn values_at(
        &self,
        job: &Job,
        at: i64,
        evaluate: Evaluator,
    ) -> impl Iterator<Item = Result<(String, String)>> {
        self.params.iter().map(move |(name, expression)| {
            let value = value_at(job, name, expression, at, evaluate);
            value.map(|text| (name.clone(), text)).map_err(|failure| failure.on_line(expression.line))
        })
    }

    /// All the parameters of the firing at `at`, where `fixed` were given when the schedule was added.
    pub fn given_at(&self, job: &Job, fixed: &Given, at: i64, evaluate: Evaluator) -> Result<Given> {
        if let Some(name) = self.params.keys().find(|name| fixed.contains_key(*name)) {
            return Err(Failure::invalid(format!("the schedule sets parameter `{name}` itself"))
                .advise(format!("leave out -p {name}")));
        }
        self.values_at(job, at, evaluate).chain(fixed.clone().into_iter().map(Ok)).collect()
    }

    pub fn recurrence(&self, job: &Job, fixed: &Given) -> Recurrence {
        let inherits = |(name, param): (&String, &Located<Param>)| {
            param.inherits().is_some() && !fixed.contains_key(name) && !self.params.contains_key(name)
        };
        if self.params.keys().any(|name| job.params[name].is_identifying()) {
            Recurrence::SameInstance
        } else if job.params.iter().any(inherits) {
            Recurrence::NewOnceCompleted
        } else {
            Recurrence::AlwaysNew
        }
    }
}

fn value_at(
    job: &Job,
    name: &str,
    expression: &Located<String>,
    at: i64,
    evaluate: Evaluator,
) -> Result<String> {
    let (zone, param) = (&job.timezone, &job.params[name]);
    let time = Value::parse(&rfc3339(at), Type::Timestamptz, zone)
        .map_err(|_| Failure::invalid("the scheduled time is out of range"))?;
    let values = [(SCHEDULED_AT.to_owned(), time)].into_iter().collect();
    let scope = Scope { values, zone: zone.clone(), now: at.saturating_mul(1_000_000) };
    let text = evaluate(expression, &scope)?.ok_or_else(|| {
        Failure::invalid(format!("the schedule gives parameter `{name}` a null")).advise("use `coalesce`")
    })?;
    let cast = format!("cast the expression, as in `(...)::{}`", param.ty);
    param.parse(name, &text, zone).map_err(|failure| failure.advise(cast))?;
    Ok(text)
}

/// Seconds since 1970, as a time in UTC.
pub fn rfc3339(second: i64) -> String {
    Timestamp::from_second(second).map_or_else(|_| second.to_string(), |time| time.to_string())
}

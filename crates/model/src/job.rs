//! A job file, checked for everything that its structure alone can show.

use std::{collections::BTreeSet, collections::HashMap, num::NonZeroU32, time::Duration};

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Failure, IfFailed, Known, Located, Node, Result, SkipLimit, Span, Step, Work, Zone, outputs,
    params::Param,
    quote,
    schedule::{self, Schedule},
    schema,
    step::Written,
    suggest,
};

const STEPS_MAX: usize = 1000;
const NAME_CHARS_MAX: usize = 63;

#[derive(Clone, Debug)]
pub struct Job {
    pub name: String,
    pub params: IndexMap<String, Located<Param>>,
    /// In the order of the file, followed by the `on_failure` tasklet if there is one.
    pub steps: Vec<Step>,
    pub on_failure: Option<usize>,
    pub timezone: Zone,
    pub restartable: bool,
    pub max_running: u32,
    pub deadline: Option<Duration>,
    pub schedule: Option<Schedule>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct File {
    /// The name under which the job's instances are kept.
    job: Located<String>,
    /// Values that are given with `-p name=value`, and used as `:name` in SQL and `{name}` in paths.
    #[serde(default)]
    params: IndexMap<String, Located<Param>>,
    /// The steps. Each follows the one above it, unless it has `after`.
    steps: Located<Vec<Located<Written>>>,
    /// A tasklet that runs before an execution ends as failed.
    on_failure: Option<Located<Written>>,
    /// For times that carry no zone, for SQL sessions and for the schedule. Default: UTC.
    #[serde(default)]
    #[schemars(with = "schema::ZoneName")]
    timezone: Zone,
    /// With `false`, an instance in which a step has begun is never resumed.
    restartable: Option<bool>,
    /// Instances at once. The others wait, in order. Default: 1.
    max_running: Option<NonZeroU32>,
    /// Fail an execution this long after it starts.
    deadline: Option<Span>,
    /// When a cluster runs the job unasked, once `schedule add` has stored it. Needs `timezone`.
    schedule: Option<Located<schedule::Written>>,
}

impl Job {
    pub const ON_FAILURE: &str = "on_failure";
    pub const FAILED_STEP: &str = "job.failed_step";
    pub const ERROR: &str = "job.error";
    /// For the `files` tasklet alone: a JSON list of the files that came too late for a restarted step.
    pub const UNREAD: &str = "job.unread";

    pub fn parse(text: &str) -> Result<Job> {
        Job::read(&Node::parse(text)?)
    }

    pub fn read(node: &Node) -> Result<Job> {
        let file: File = node.read()?;
        check_name("job", &file.job, "_-.", file.job.line)?;
        for (name, param) in &file.params {
            check_name("parameter", name, "_", param.line)?;
            param.check(name, &file.timezone).map_err(|failure| failure.on_line(param.line))?;
        }
        let named_zone = node.get("timezone").map(|_| &file.timezone);
        let schedule = file.schedule.map(|it| Schedule::read(it, &file.params, named_zone)).transpose()?;
        let mut steps = steps(file.steps)?;
        let on_failure = file.on_failure.is_some().then_some(steps.len());
        steps.extend(file.on_failure.map(failure_handler).transpose()?);
        let job = Job {
            name: file.job.value,
            params: file.params,
            steps,
            on_failure,
            timezone: file.timezone,
            restartable: file.restartable.unwrap_or(true),
            max_running: file.max_running.map_or(1, NonZeroU32::get),
            deadline: file.deadline.map(|span| span.0).filter(|deadline| !deadline.is_zero()),
            schedule,
        };
        job.check_cycles()?;
        job.check_stages()?;
        job.check_inheritance()?;
        outputs::check(&job)?;
        Ok(job)
    }

    /// The job that a replay runs: one step, with no conditions, that skips whatever is still bad.
    pub fn replaying(&self, step: &str) -> Result<Job> {
        let step = Step {
            after: Vec::new(),
            when: None,
            expect: Vec::new(),
            if_failed: IfFailed::Fail,
            start_limit: None,
            skip_limit: SkipLimit::UNLIMITED,
            ..self.steps[self.step_index(step)?].clone()
        };
        Ok(Job { steps: vec![step], on_failure: None, restartable: true, ..self.clone() })
    }

    /// The steps other than `on_failure`.
    pub fn flow(&self) -> &[Step] {
        &self.steps[..self.on_failure.unwrap_or(self.steps.len())]
    }

    pub fn step_index(&self, name: &str) -> Result<usize> {
        self.steps.iter().position(|step| step.name == name).ok_or_else(|| {
            Failure::invalid(format!("job `{}` has no step `{name}`", self.name))
                .advise(suggest(name, self.flow().iter().map(|step| &step.name)))
        })
    }

    /// Every step that must end before this one starts, directly or not.
    pub fn before(&self, index: usize) -> BTreeSet<usize> {
        let (mut is_found, mut pending) = (vec![false; self.steps.len()], vec![index]);
        while let Some(later) = pending.pop() {
            for &earlier in &self.steps[later].after {
                if !std::mem::replace(&mut is_found[earlier], true) {
                    pending.push(earlier);
                }
            }
        }
        (0..is_found.len()).filter(|&at| is_found[at]).collect()
    }

    /// The indexes of all steps, each after those that must end before it.
    pub fn in_order(&self) -> Vec<usize> {
        let mut all: Vec<_> = (0..self.steps.len()).collect();
        all.sort_by_cached_key(|&index| (self.on_failure == Some(index), self.before(index).len()));
        all
    }

    /// The values that a step may name. `hands_on` gives a tasklet's or a reader's own, or `None` if it cannot tell.
    pub fn known_to(
        &self,
        index: usize,
        with_own: bool,
        hands_on: impl Fn(usize) -> Option<Vec<String>>,
    ) -> Known {
        let mut known = Known { names: self.params.keys().cloned().collect(), ..Known::default() };
        if self.on_failure == Some(index) {
            known.names.extend([Job::FAILED_STEP, Job::ERROR].map(str::to_owned));
        }
        let before = self.before(index);
        for (other, step) in self.steps.iter().enumerate() {
            if before.contains(&other) || (with_own && other == index) {
                known.add_step(step, hands_on(other));
            } else if self.on_failure != Some(index) {
                known.unordered_steps.insert(step.name.clone());
            }
        }
        known
    }

    fn check_cycles(&self) -> Result<()> {
        let circle: Vec<_> =
            (0..self.steps.len()).filter(|index| self.before(*index).contains(index)).collect();
        let Some(&first) = circle.first() else { return Ok(()) };
        let names: Vec<_> = circle.iter().map(|&index| format!("`{}`", self.steps[index].name)).collect();
        Err(Failure::invalid(format!("`after` forms a cycle through {}", names.join(", ")))
            .on_line(self.steps[first].line)
            .advise(
                "a step with no `after` follows the one above it; write `after: []` to start one at once",
            ))
    }

    fn check_inheritance(&self) -> Result<()> {
        let mut known = Known { names: self.params.keys().cloned().collect(), ..Known::default() };
        self.flow().iter().for_each(|step| known.add_step(step, None));
        self.params.values().try_for_each(|param| {
            param.inherits().map_or(Ok(()), |name| known.check(name).map_err(|it| it.on_line(param.line)))
        })
    }

    fn check_stages(&self) -> Result<()> {
        let mut writers = HashMap::new();
        for (index, step) in self.steps.iter().enumerate() {
            if let Some(stage) = step.stage_written()
                && writers.insert(stage, index).is_some()
            {
                let failure = Failure::invalid(format!("two steps write the stage `{stage}`"));
                return Err(failure.on_line(step.line).advise("give each its own stage"));
            }
        }
        for (index, step) in self.steps.iter().enumerate() {
            let Work::Chunks { read, .. } = &step.work else { continue };
            let Some(stage) = read.options.text().filter(|_| read.kind == "stage") else { continue };
            let failure = match writers.get(stage) {
                Some(writer) if self.before(index).contains(writer) => continue,
                Some(&writer) => {
                    Failure::invalid(format!("the stage `{stage}` is read before it is written"))
                        .advise(format!("add `after: [{}]`", self.steps[writer].name))
                }
                None => Failure::invalid(format!("no step writes the stage `{stage}`"))
                    .advise(suggest(stage, writers.keys())),
            };
            return Err(failure.on_line(read.line));
        }
        Ok(())
    }
}

fn steps(written: Located<Vec<Located<Written>>>) -> Result<Vec<Step>> {
    if !(1..=STEPS_MAX).contains(&written.len()) {
        return Err(Failure::invalid(format!("a job has from 1 to {STEPS_MAX} steps")).on_line(written.line));
    }
    let mut names = IndexMap::new();
    for step in written.iter() {
        let missing = || Failure::invalid("this step has no name").on_line(step.line).advise("add `name:`");
        let name = step.name.as_ref().ok_or_else(missing)?;
        check_name("step", name, "_-", name.line)?;
        if ["job", Job::ON_FAILURE].contains(&name.as_str()) || names.insert(name.value.clone(), ()).is_some()
        {
            let failure = Failure::invalid(format!("the step name `{}` is taken", name.value));
            return Err(failure.on_line(name.line).advise("choose another"));
        }
    }
    let index_of = |name: &Located<String>| {
        names.get_index_of(&name.value).ok_or_else(|| {
            Failure::invalid(format!("there is no step `{}`", name.value))
                .on_line(name.line)
                .advise(suggest(name, names.keys()))
        })
    };
    let named = written.value.into_iter().zip(names.keys()).enumerate();
    named
        .map(|(index, (step, name))| {
            let after = match &step.after {
                Some(after) => after.iter().map(index_of).collect::<Result<_>>()?,
                None => index.checked_sub(1).into_iter().collect(),
            };
            step.value.into_step(name.clone(), step.line, after)
        })
        .collect()
}

fn failure_handler(written: Located<Written>) -> Result<Step> {
    let in_flow = written.name.is_some() || written.after.is_some();
    let step = written.value.into_step(Job::ON_FAILURE.to_owned(), written.line, Vec::new())?;
    if in_flow || !step.is_tasklet() {
        return Err(Failure::invalid("`on_failure` takes one tasklet, with no `name` or `after`")
            .on_line(step.line)
            .advise("write it as `on_failure: { sql: { run: ... } }`"));
    }
    Ok(step)
}

/// Names go into queue names, logs and `:step.value` references, so they are kept plain.
pub(crate) fn check_name(what: &str, name: &str, marks: &str, line: u32) -> Result<()> {
    let starts_well = name.starts_with(|c: char| c.is_alphabetic() || c == '_');
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || marks.contains(c));
    if starts_well && is_plain && name.len() <= NAME_CHARS_MAX {
        return Ok(());
    }
    Err(Failure::invalid(format!("{} cannot name a {what}", quote(name))).on_line(line).advise(format!(
        "begin with a letter, and use up to {NAME_CHARS_MAX} bytes of letters, digits and `{marks}`"
    )))
}

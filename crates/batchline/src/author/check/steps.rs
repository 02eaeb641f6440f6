//! Tries each step as the worker would open it, and goes on past every mistake.

use std::{collections::HashMap, sync::Arc, time::Duration};

use arrow_schema::SchemaRef;
use batchline_api::{Cx, Made, Registry, Setup, Target};
use batchline_model::{Component, Failure, Job, Kind, Known, Result, Step, Terms, Type, Value, Values, Work};

use super::{
    MENDS_MAX,
    findings::Findings,
    foresight::Foresight,
    salvage::{Salvaged, stands_alone},
};
use crate::author::trial::{self, Surroundings};

/// A table that another holds locked must not hold up a check for ever.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Subject {
    pub salvaged: Salvaged,
    pub registry: Registry,
    pub surroundings: Surroundings,
    pub has_all_resources: bool,
    pub params: Values,
}

/// What a step leaves to those after it.
#[derive(Clone, Default)]
pub struct Legacy {
    /// The names of a tasklet's or a reader's own values, if they can be told.
    pub hands_on: Option<Vec<String>>,
    pub values: Values,
    pub made: Vec<Made>,
    /// Of the rows that it writes. Empty if they cannot be told.
    pub schemas: Vec<SchemaRef>,
}

pub struct StepCheck<'a, 'f> {
    pub subject: &'a Subject,
    pub step: &'a Step,
    pub findings: &'a mut Findings<'f>,
    pub cx: Cx,
    pub known: Known,
    pub foresight: Foresight,
    pub legacy: Legacy,
    /// Columns whose expression is wrong. Whatever uses one fails through no fault of its own.
    pub doubtful: Vec<String>,
    pub runs_command: bool,
}

/// A component, with the mends that have been assumed so far.
pub struct Attempt {
    pub component: Component,
    /// A key was taken out, so that it may no longer do what was meant.
    pub is_thinned: bool,
    mends: usize,
}

impl Attempt {
    pub fn at(component: &Component) -> Attempt {
        Attempt { component: component.clone(), is_thinned: false, mends: 0 }
    }

    /// Whether there is something new to try.
    fn mend(&mut self, failure: &Failure) -> bool {
        let Component { kind, options, .. } = &mut self.component;
        if let Some((_, right)) =
            failure.correction().filter(|(wrong, _)| wrong == kind && failure.kind == Kind::Invalid)
        {
            *kind = right.to_owned();
        } else if let Some(respelled) = options.respelled(failure).filter(|_| failure.lacks.is_none()) {
            *options = respelled;
        } else if let Some(without) = options.without_unknown(failure) {
            (*options, self.is_thinned) = (without, true);
        } else {
            return false;
        }
        self.mends += 1;
        self.mends < MENDS_MAX
    }
}

pub async fn patiently<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let late = || Err(Failure::lost(format!("no answer came in {}s", PATIENCE.as_secs())));
    tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|_| late())
}

pub async fn check(subject: &Subject, findings: &mut Findings<'_>) {
    let Salvaged { job, thinned, set_aside, .. } = &subject.salvaged;
    let missing: Vec<_> =
        job.params.keys().filter(|name| !subject.params.contains_key(*name)).cloned().collect();
    let (mut legacies, mut stages) = (vec![Legacy::default(); job.steps.len()], HashMap::new());
    for index in job.in_order() {
        let step = &job.steps[index];
        findings.step = Some(step.name.clone());
        let mut values = subject.params.clone();
        values.extend(missing.iter().map(|name| (name.clone(), Value::null(job.params[name].ty))));
        let mut foresight = Foresight { missing: missing.clone(), ..Foresight::default() };
        let before = match job.on_failure == Some(index) {
            true => {
                values.extend(
                    [Job::FAILED_STEP, Job::ERROR].map(|it| (it.to_owned(), Value::null(Type::Text))),
                );
                foresight.earlier.push("job".to_owned());
                (0..index).collect()
            }
            false => job.before(index),
        };
        for other in before {
            let (name, legacy) = (&job.steps[other].name, &legacies[other]);
            values.extend(legacy.values.clone());
            foresight.made.extend(legacy.made.iter().map(|made| (name.clone(), made.clone())));
            foresight.earlier.push(name.clone());
        }
        let mut check = StepCheck {
            subject,
            step,
            findings: &mut *findings,
            cx: trial::context(job, step, values),
            known: job.known_to(index, false, |other| legacies[other].hands_on.clone()),
            foresight,
            legacy: Legacy { values: trial::stand_ins(step), ..Legacy::default() },
            doubtful: Vec::new(),
            runs_command: false,
        };
        let terms = match &step.work {
            _ if set_aside.contains(&index) => {
                check.legacy.made.push(Made::Unknown);
                check.findings.unchecked(step.line, "the rest of the step, until it can be read".to_owned());
                None
            }
            Work::Tasklet(tasklet) => check.tasklet(tasklet).await,
            Work::Chunks { read, process, write } => {
                let staged =
                    read.options.text().and_then(|name| stages.get(name)).filter(|_| read.kind == "stage");
                check.chunks((read, process, write), staged, thinned.contains(&index)).await
            }
        };
        check.legacy.hands_on.take_if(|_| thinned.contains(&index));
        legacies[index] = check.legacy.clone();
        check.conditions(job.known_to(index, true, |other| legacies[other].hands_on.clone()));
        stages.extend(step.stage_written().map(|name| (name, legacies[index].schemas.clone())));
        terms.into_iter().for_each(|terms| findings.agree(&step.name, step.overrule(terms)));
    }
}

impl StepCheck<'_, '_> {
    pub fn setup(&self) -> Setup<'_> {
        Setup { resources: &self.subject.surroundings.resources, known: Some(&self.known) }
    }

    /// Builds a component. `None` if it cannot be mended.
    pub fn build<T: ?Sized>(
        &mut self,
        attempt: &mut Attempt,
        build: fn(&Registry, &Component, &Setup<'_>) -> Result<Box<T>>,
    ) -> Option<Box<T>> {
        loop {
            let failure = match build(&self.subject.registry, &attempt.component, &self.setup()) {
                Ok(built) => return Some(built),
                Err(failure) => failure,
            };
            if self.is_left_to_pool(attempt.component.line, &failure) {
                return None;
            }
            let is_echo = !self.subject.has_all_resources && failure.message.contains("resource");
            if is_echo || !self.refuse(attempt, failure) {
                return None;
            }
        }
    }

    /// The workers of another pool may have what this machine lacks. If so, it is noted as unchecked.
    fn is_left_to_pool(&mut self, line: u32, failure: &Failure) -> bool {
        let pool = &self.step.pool;
        let is_left = failure.lacks.is_some() && pool != Step::DEFAULT_POOL;
        if is_left {
            let why = format!("{}, which the workers of pool `{pool}` must have", failure.message);
            self.findings.unchecked(line, why);
        }
        is_left
    }

    /// Reports a mistake, and tells whether a mend has left something new to try.
    fn refuse(&mut self, attempt: &mut Attempt, failure: Failure) -> bool {
        if !attempt.is_thinned || stands_alone(&failure) {
            self.findings.error(self.foresight.advise(failure.clone()));
        }
        attempt.mend(&failure)
    }

    /// Whether the world outside may be asked. A resource that could not be read might be taken for another.
    pub fn may_look(&mut self) -> bool {
        if !self.subject.has_all_resources {
            self.findings
                .unchecked(self.step.line, "files and tables, until the resources can be read".to_owned());
        }
        self.subject.has_all_resources
    }

    /// As it will be at the run: a database that is yet to be made has no table.
    pub fn foreseen(&self, component: &Component, failure: Failure) -> Failure {
        let is_unmade = failure.kind == Kind::Lost && !self.subject.surroundings.has_database;
        match component.options.get("table").filter(|_| is_unmade).and_then(|it| Some((it.text()?, it.line))) {
            Some((table, line)) => Failure::fatal(format!("there is no table {table}: {}", failure.message))
                .on_line(line)
                .advise("create it in an earlier `sql` step, or name a database with --database-url or in batchline.yaml")
                .lacking(table),
            None => failure.on_line(component.line),
        }
    }

    /// For a failure that depends on the world outside. Tells whether there is something new to try.
    pub fn judge(&mut self, attempt: &mut Attempt, what: &str, failure: Failure) -> bool {
        if attempt.component.kind == "command" && self.is_left_to_pool(attempt.component.line, &failure) {
            return false;
        }
        let failure = self.foreseen(&attempt.component, failure);
        match self.foresight.excuse(&attempt.component, &failure) {
            Some(why) => {
                self.findings.unchecked(failure.line.unwrap_or_default(), format!("{what}: {why}"));
                false
            }
            None => self.refuse(attempt, failure),
        }
    }

    pub async fn rehearse(&mut self, attempt: &mut Attempt, what: &str, target: &dyn Target) {
        let rehearsed = patiently(async { Ok(target.rehearse(&self.cx).await) }).await;
        for failure in rehearsed.unwrap_or_else(|late| vec![late]) {
            if failure.kind != Kind::Lost || self.step.is_tasklet() {
                self.judge(attempt, what, failure);
            }
        }
    }

    async fn tasklet(&mut self, component: &Component) -> Option<Terms> {
        let mut attempt = Attempt::at(component);
        let built = self.build(&mut attempt, Registry::tasklet);
        let is_opaque = ["command", "custom"].contains(&component.kind.as_str());
        if is_opaque || built.is_none() && component.kind != "http" {
            self.legacy.made.push(Made::Unknown);
        }
        let tasklet = built?;
        self.legacy.hands_on = tasklet.hands_on();
        self.legacy.made.extend(tasklet.makes());
        if component.kind == "sql" {
            self.foresight
                .made
                .extend(tasklet.makes().into_iter().map(|made| (self.step.name.clone(), made)));
        }
        if is_opaque || component.kind == "http" {
            self.findings.unchecked(
                component.line,
                format!("what the `{}` call does: it is not made", component.kind),
            );
        }
        let what = if component.kind == "sql" { "SQL" } else { "the call" };
        if self.may_look() {
            match patiently(tasklet.inspect(&self.cx, &[])).await {
                Ok(_) => self.rehearse(&mut attempt, what, &*tasklet).await,
                Err(failure) => drop(self.judge(&mut attempt, what, failure)),
            }
        }
        Some(tasklet.terms())
    }

    fn conditions(&mut self, after: Known) {
        let mut scope = Arc::unwrap_or_clone(self.cx.scope.clone());
        scope.values.extend(self.legacy.values.clone());
        for (condition, known) in self.step.conditions(&self.known, &after) {
            let setup = Setup { known: Some(known), resources: &self.subject.surroundings.resources };
            let checked = self.subject.registry.language.check_condition(condition, &setup);
            // Only a fault in its types is certain, since the values are stand-ins.
            let typed = || {
                batchline_expr::test_condition(condition, &scope).err().filter(|it| it.kind == Kind::Invalid)
            };
            if let Some(failure) = checked.err().or_else(typed) {
                self.findings.error(failure.on_line(condition.line));
            }
        }
    }
}

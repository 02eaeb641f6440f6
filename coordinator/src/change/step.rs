//! The life of a step execution: opening, working, closing.

use batchline_model::{Failure, IfFailed, Job, Step, StepStatus, Value, Values, Work, resume::Fingerprint};
use batchline_proto::to_document;

use super::Change;
use crate::{
    error::Result,
    log::Event,
    store::{
        self, executions, plan,
        steps::{self, Ledger, NewStep, Phase, StepExecution},
        tasks::{self, Kind, NewTask},
    },
};

impl StepExecution {
    pub fn handed_on(&self) -> Values {
        self.step.as_ref().map(|name| self.ledger.tally.handed_on(name, self.status)).unwrap_or_default()
    }
}

impl Change<'_> {
    /// The step may end at once: passed over, or refused. `steps` are those of this execution so far.
    pub(super) async fn start_step(
        &mut self,
        index: usize,
        steps: &[StepExecution],
    ) -> Result<StepExecution> {
        let job = self.definition.job.clone();
        let written = &job.steps[index];
        if job.on_failure == Some(index) {
            self.blame(steps);
            executions::save(&mut self.db, &self.execution).await?;
            executions::set_deadline(&mut self.db, self.execution.id, None).await?;
        }
        let bound = self.bind(index, steps);
        let (run, ledger) = match steps.iter().find(|step| step.step.as_ref() == Some(&written.name)) {
            Some(carried) => (carried.run(), carried.ledger.0.clone()),
            None => (self.new_run(written).await?, Ledger::default()),
        };
        let new = NewStep {
            execution: self.execution.id,
            scope: self.execution.scope,
            run: Some((run, &written.name)),
            pool: &written.pool,
            concurrency: written.concurrency.map(|cap| i32::try_from(cap.get()).unwrap_or(i32::MAX)),
            uses: self.execution.terms.get(&written.name).map(|terms| terms.uses.clone()).unwrap_or_default(),
            bound: &bound,
            ledger: &ledger,
        };
        let mut step = steps::insert_running(&mut self.db, new).await?;
        match self.may_start(written, &ledger, bound) {
            Ok(true) => {
                step.ledger.starts += 1;
                tasks::add(&mut self.db, step.id, &[NewTask::new(Kind::Open)]).await?;
                let message = if ledger.starts == 0 { "started" } else { "resumed" };
                self.log(Event::info("step.started", message).of_step(Some(&written.name)));
            }
            Ok(false) => self.end_step(&mut step, StepStatus::PassedOver),
            Err(failure) => {
                step.failures.push(failure);
                self.end_step(&mut step, StepStatus::Failed);
            }
        }
        steps::save(&mut self.db, &step).await?;
        Ok(step)
    }

    /// A replay's run is made, with its plan, when it is launched.
    async fn new_run(&mut self, step: &Step) -> Result<uuid::Uuid> {
        let instance = self.execution.instance;
        if self.execution.replay.is_some()
            && let Some((run, _)) = steps::current_runs(&mut self.db, instance).await?.pop()
        {
            return Ok(run);
        }
        let fingerprint = Fingerprint::of(&self.definition.job, step, &self.execution.params);
        steps::insert_run(&mut self.db, instance, &step.name, &fingerprint).await
    }

    fn bind(&self, index: usize, steps: &[StepExecution]) -> Values {
        if let Some(replay) = &self.execution.replay {
            return replay.bound.clone();
        }
        let job = &self.definition.job;
        let mut bound = self.execution.params.0.clone();
        for name in job.before(index).into_iter().map(|earlier| &job.steps[earlier].name) {
            if self.definition.used_steps.contains(name) {
                bound.extend(
                    steps
                        .iter()
                        .filter(|it| it.step.as_ref() == Some(name))
                        .flat_map(StepExecution::handed_on),
                );
            }
        }
        let unread: Vec<_> = steps.iter().flat_map(|step| &step.ledger.unplanned).collect();
        if !unread.is_empty() && matches!(&job.steps[index].work, Work::Tasklet(it) if it.kind == "files") {
            bound.insert(Job::UNREAD.to_owned(), Value::text(to_document(&unread)));
        }
        if job.on_failure == Some(index) {
            let error =
                self.execution.failure.as_ref().map(|failure| store::storable(&self.describe(failure)));
            for (name, text) in [(Job::FAILED_STEP, self.execution.failed_step.clone()), (Job::ERROR, error)]
            {
                bound.insert(name.to_owned(), Value::text(text.unwrap_or_default()));
            }
        }
        bound
    }

    /// `when` is not asked again of a step that has once started.
    fn may_start(&self, step: &Step, ledger: &Ledger, bound: Values) -> Result<bool, Failure> {
        if let Some(limit) = step.start_limit.filter(|limit| ledger.starts >= limit.get()) {
            return Err(Failure::fatal(format!(
                "step `{}` has reached its `start_limit` of {limit}",
                step.name
            ))
            .on_line(step.line)
            .advise("raise the limit in the job file, or abandon the execution"));
        }
        match step.when.as_ref().filter(|_| ledger.starts == 0) {
            Some(when) => Ok((self.coordinator.conditions)(when, &self.scope(bound))?.0),
            None => Ok(true),
        }
    }

    /// Saves the step after a change to its tasks, and moves it on if none is left.
    pub(super) async fn progress(&mut self, step: &mut StepExecution) -> Result<()> {
        if step.ending().is_some() && step.phase != Phase::Closing {
            tasks::drop_ready(&mut self.db, step.id).await?;
        }
        if !tasks::any_open(&mut self.db, step.id).await? {
            // Closing drops the receipts, so the marks that replace them must not be lost.
            store::make_durable(&mut self.db).await?;
            let failures = tasks::clear(&mut self.db, step.id).await?;
            step.failures.extend(failures);
            // Asked before the close too, which would publish a file.
            let status = match self.outcome(step).await? {
                StepStatus::Completed => self.check_expectations(step).await?,
                status => status,
            };
            if step.phase == Phase::Working {
                step.phase = Phase::Closing;
                step.set_ending(status);
                tasks::add(&mut self.db, step.id, &[NewTask::new(Kind::Close)]).await?;
            } else {
                self.end_step(step, status);
            }
        }
        steps::save(&mut self.db, step).await
    }

    async fn outcome(&mut self, step: &StepExecution) -> Result<StepStatus> {
        let is_done = match self.step_of(step).is_some_and(Step::is_tasklet) {
            true => step.ledger.finished,
            // Only a stop makes the answer worth a query.
            false => {
                step.ending() == Some(StepStatus::Stopped) && plan::is_done(&mut self.db, step.run()).await?
            }
        };
        Ok(step.phase.outcome(step.ending(), !step.failures.is_empty(), is_done))
    }

    async fn check_expectations(&mut self, step: &mut StepExecution) -> Result<StepStatus> {
        let Some(written) = self.step_of(step).filter(|written| !written.expect.is_empty()).cloned() else {
            return Ok(StepStatus::Completed);
        };
        let mut values = steps::bound(&mut self.db, step.id).await?;
        values.extend(step.ledger.tally.handed_on(&written.name, StepStatus::Completed));
        let scope = self.scope(values);
        for condition in &written.expect {
            step.failures.extend(match (self.coordinator.conditions)(condition, &scope) {
                Ok((true, _)) => None,
                Ok((false, shown)) => {
                    let message = format!("expected `{}`, but it came to {shown}", condition.value);
                    let advice = format!(
                        "the step's work stands, so correct the condition or redo the step with \
                         `batchline restart {} --from {}`",
                        self.execution.id, written.name
                    );
                    Some(Failure::fatal(message).on_line(condition.line).advise(advice))
                }
                Err(failure) => Some(failure),
            });
        }
        Ok(if step.failures.is_empty() { StepStatus::Completed } else { StepStatus::Failed })
    }

    fn end_step(&mut self, step: &mut StepExecution, status: StepStatus) {
        step.status = status;
        self.ended.push(step.clone());
        let Some(written) = self.step_of(step) else { return };
        let goes_on = written.if_failed == IfFailed::Continue && written.name != Job::ON_FAILURE;
        step.settled = status != StepStatus::Stopped && (status != StepStatus::Failed || goes_on);
        let event = match status {
            StepStatus::PassedOver => {
                Event::info("step.passed_over", "passed over, since its `when` does not hold")
            }
            StepStatus::Stopped => Event::warn("step.stopped", "stopped"),
            StepStatus::Failed => {
                let causes: Vec<_> =
                    step.failures.iter().take(10).map(|failure| self.describe(failure)).collect();
                Event::error("step.failed", format!("failed: {}", causes.join(" | ")))
            }
            _ => Event::info("step.completed", "completed"),
        };
        self.log(event.of_step(step.step.as_deref()).with_counts(&step.ledger.tally));
    }
}

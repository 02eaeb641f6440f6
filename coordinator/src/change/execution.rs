//! The life of an execution: admission, the flow of its steps, halting and ending.

use std::{collections::BTreeSet, time::Duration};

use batchline_model::{
    Failure, Job, Kind, OnShutdown, Span, Status, StepStatus, Values,
    flow::{self, Halt, Next, StepState},
    params,
};

use super::Change;
use crate::{
    error::Result,
    log::Event,
    store::{
        Doc, executions, instances, plan, rejects,
        steps::{self, Ledger, NewStep, Phase, StepExecution},
        tasks::{self, NewTask},
    },
};

/// How long work that may finish is given at a stop.
const STOP_GRACE: Duration = Duration::from_secs(25);

impl Change<'_> {
    /// Starts a waiting execution if `max_running` allows. The caller holds the job's lock.
    pub async fn admit(&mut self) -> Result<bool> {
        let job = self.definition.job.clone();
        if self.execution.status != Status::Waiting
            || executions::ahead_of(&mut self.db, &self.execution).await?.len() >= job.max_running as usize
        {
            return Ok(false);
        }
        self.execution.status = Status::Running;
        self.log(Event::info("execution.started", "started"));
        if let Err(failure) = self.inherit_afresh().await? {
            self.execution.failure = Some(Doc(failure));
            return self.end(Status::Failed, &[]).await.map(|()| true);
        }
        executions::save(&mut self.db, &self.execution).await?;
        if job.deadline.is_some() {
            executions::set_deadline(&mut self.db, self.execution.id, job.deadline).await?;
        }
        for pool in job.steps.iter().map(|step| step.pool.as_str()).collect::<BTreeSet<_>>() {
            let (execution, scope, ledger) = (self.execution.id, self.execution.scope, &Ledger::default());
            let new = NewStep {
                execution,
                scope,
                run: None,
                pool,
                concurrency: None,
                uses: Default::default(),
                bound: &Values::new(),
                ledger,
            };
            let check = steps::insert_running(&mut self.db, new).await?;
            tasks::add(&mut self.db, check.id, &[NewTask::new(tasks::Kind::Check)]).await?;
        }
        Ok(true)
    }

    /// The instance that it waited behind may have moved `default_from` on.
    async fn inherit_afresh(&mut self) -> Result<Result<(), Failure>> {
        let job = &self.definition.job;
        if self.execution.replay.is_some() || job.params.values().all(|param| param.inherits().is_none()) {
            return Ok(Ok(()));
        }
        let inherited = params::inherit(job, &instances::last_outputs(&mut self.db, &job.name).await?);
        if !instances::inherit_if_unstarted(&mut self.db, self.execution.instance, &inherited).await? {
            return Ok(Ok(()));
        }
        Ok(params::bind(job, &self.execution.given, &inherited)
            .map(|bound| self.execution.params = Doc(bound.values)))
    }

    async fn steps(&mut self) -> Result<Vec<StepExecution>> {
        steps::of_executions(&mut self.db, &[self.execution.id]).await
    }

    /// Starts every step that can start, and ends the execution when none is left.
    pub async fn advance(&mut self) -> Result<()> {
        let job = self.definition.job.clone();
        let (checks, mut steps): (Vec<_>, Vec<_>) =
            self.steps().await?.into_iter().partition(|it| it.step.is_none());
        if checks.iter().any(|check| check.status == StepStatus::Running) {
            return Ok(());
        }
        if let Some(failure) = checks.iter().find_map(|check| check.failures.first()) {
            self.execution.failure = Some(Doc(failure.clone()));
            // A wrong job file is refused before anything runs, `on_failure` included.
            if failure.kind == Kind::Invalid {
                return self.end(Status::Failed, &steps).await;
            }
        }
        loop {
            let halt = match self.execution.status {
                _ if self.execution.failure.is_some() && self.execution.failed_step.is_none() => {
                    Some(Halt::Fail)
                }
                Status::Stopping => Some(Halt::Stop),
                _ => None,
            };
            let index = match flow::next(&job, &states(&job, &steps), halt) {
                Next::Start(index) => index,
                Next::Wait => return Ok(()),
                Next::End(status) => return self.end(status, &steps).await,
            };
            let started = self.start_step(index, &steps).await?;
            steps.retain(|step| step.step != started.step);
            steps.push(started);
        }
    }

    /// Makes the first step that failed the cause of the execution's failure.
    pub(super) fn blame(&mut self, steps: &[StepExecution]) {
        let failed = steps.iter().filter(|step| step.status == StepStatus::Failed && !step.settled);
        if let Some(step) =
            failed.min_by_key(|step| &step.ended_at).filter(|_| self.execution.failure.is_none())
        {
            self.execution.failure = step.failures.first().cloned().map(Doc);
            self.execution.failed_step.clone_from(&step.step);
        }
    }

    async fn end(&mut self, status: Status, steps: &[StepExecution]) -> Result<()> {
        self.record_end(status, steps).await?;
        self.start_cleanups().await
    }

    async fn record_end(&mut self, status: Status, steps: &[StepExecution]) -> Result<()> {
        self.execution.status = status;
        if status == Status::Failed {
            self.blame(steps);
        }
        let is_job_wrong =
            self.execution.failure.as_ref().is_some_and(|it| it.kind == Kind::Invalid && it.line.is_some());
        let resume = match self.definition.job.restartable {
            true if is_job_wrong => {
                format!("resume it with `batchline restart {} --with FILE`", self.execution.id)
            }
            true => format!("resume it with `batchline restart {}`", self.execution.id),
            false => "run it as a new instance with --again".to_owned(),
        };
        let event = match status {
            Status::Completed => {
                self.execution.failure = None;
                self.retire(steps).await?;
                Event::info("execution.completed", "completed")
            }
            Status::Stopped => Event::warn("execution.stopped", format!("stopped; {resume}")),
            _ => {
                let cause =
                    self.execution.failure.as_ref().map(|failure| self.describe(failure)).unwrap_or_default();
                let rows = match self.execution.failure.as_ref().map(|failure| failure.kind) {
                    Some(Kind::Row) => format!("; `batchline rejects {}` shows the rows", self.execution.id),
                    _ => String::new(),
                };
                Event::error(
                    "execution.failed",
                    format!("failed: {cause}{rows}; once that is mended, {resume}"),
                )
                .of_step(self.execution.failed_step.as_deref())
            }
        };
        self.log(event);
        executions::save(&mut self.db, &self.execution).await
    }

    /// For an instance that will never run again.
    async fn retire(&mut self, steps: &[StepExecution]) -> Result<()> {
        let mut outputs = self.execution.params.0.clone();
        for step in steps {
            outputs.extend(step.handed_on());
            let is_stage = self.step_of(step).is_some_and(|step| step.stage_written().is_some());
            if is_stage || step.status != StepStatus::Completed {
                plan::drop_outputs(&mut self.db, step.run()).await?;
            }
        }
        // With no fence raised, a row that seems not to have been replayed may have been. A replay has its run
        // from its launch, though its step may never have started.
        let is_void =
            steps.iter().any(|it| it.status != StepStatus::Completed && it.ledger.is_all_or_nothing());
        if self.execution.replay.is_some() && (is_void || !steps.iter().any(|step| step.ledger.unfenced)) {
            for (run, _) in steps::current_runs(&mut self.db, self.execution.instance).await? {
                rejects::give_back(&mut self.db, run, is_void).await?;
            }
        }
        if self.execution.status == Status::Completed && self.execution.replay.is_none() {
            instances::complete(&mut self.db, self.execution.instance, &outputs).await?;
        }
        Ok(())
    }

    pub async fn stop(&mut self) -> Result<()> {
        match self.execution.status {
            Status::Waiting => self.end(Status::Stopped, &[]).await,
            Status::Running | Status::Stopping => self.halt("asked to stop", STOP_GRACE).await,
            _ => Ok(()),
        }
    }

    pub async fn miss_deadline(&mut self) -> Result<()> {
        let is_missed = executions::clear_passed_deadline(&mut self.db, self.execution.id).await?;
        let Some(deadline) =
            self.definition.job.deadline.filter(|_| is_missed && self.execution.status == Status::Running)
        else {
            return Ok(());
        };
        let failure = Failure::fatal(format!("the job passed its deadline of {}", Span(deadline)));
        self.execution.failure =
            Some(Doc(failure.advise("raise `deadline`, or resume it to go on for as long again")));
        self.halt("past its deadline", Duration::ZERO).await
    }

    async fn halt(&mut self, why: &str, grace: Duration) -> Result<()> {
        self.execution.status = Status::Stopping;
        executions::save(&mut self.db, &self.execution).await?;
        self.log(Event::warn("execution.stopping", why));
        for mut step in self.steps().await? {
            if step.status != StepStatus::Running || step.phase == Phase::Closing {
                continue;
            }
            let finishes = self.step_of(&step).is_some_and(|step| step.on_shutdown == OnShutdown::Finish);
            steps::abort_within(&mut self.db, step.id, if finishes { grace } else { Duration::ZERO }).await?;
            step.set_ending(step.ending().unwrap_or(StepStatus::Stopped));
            self.progress(&mut step).await?;
        }
        self.advance().await
    }

    pub async fn abandon(&mut self) -> Result<()> {
        let id = self.execution.id;
        let later = Some(executions::last_of(&mut self.db, &self.execution).await?.id).filter(|it| *it != id);
        let (problem, advice) = match (self.execution.status, later) {
            (Status::Abandoned, _) => return self.start_cleanups().await,
            (status, _) if status.is_live() => {
                (format!("is {status}"), format!("first `batchline stop {id}`"))
            }
            (Status::Completed, _) => {
                ("has completed".to_owned(), "only a failed or stopped one can be".to_owned())
            }
            (_, Some(later)) => ("was resumed".to_owned(), format!("see execution {later}")),
            (_, None) if self.would_strand_rows().await? => (
                "is a replay that was cut off".to_owned(),
                format!("finish it with `batchline restart {id}`"),
            ),
            (_, None) => {
                self.execution.status = Status::Abandoned;
                let steps = self.steps().await?;
                self.retire(&steps).await?;
                self.log(Event::warn("execution.abandoned", "abandoned"));
                executions::save(&mut self.db, &self.execution).await?;
                return self.start_cleanups().await;
            }
        };
        Err(Failure::invalid(format!("cannot abandon execution {id}, which {problem}")).advise(advice).into())
    }

    /// Only the receipts of a replay that was cut off can tell which of its rows are still to be written.
    async fn would_strand_rows(&mut self) -> Result<bool> {
        let Some(of_run) = self.execution.replay.as_ref().map(|replay| replay.of_run) else {
            return Ok(false);
        };
        let is_cut_off =
            self.steps().await?.iter().any(|it| it.ledger.unfenced && !it.ledger.is_all_or_nothing());
        Ok(is_cut_off && steps::is_current(&mut self.db, of_run).await?)
    }

    /// Its process is gone, and with it the workers that could raise its fences. The restart raises them.
    pub async fn end_as_orphan(&mut self) -> Result<()> {
        if !self.execution.status.is_live() {
            return Ok(());
        }
        let failure = Failure::lost("the process that ran it ended without warning");
        let mut steps = self.steps().await?;
        for step in steps.iter_mut().filter(|step| step.status == StepStatus::Running) {
            tasks::clear(&mut self.db, step.id).await?;
            (step.status, step.failures) = (StepStatus::Failed, Doc(vec![failure.clone()]));
            steps::save(&mut self.db, step).await?;
        }
        self.blame(&steps);
        self.execution.failure.get_or_insert(Doc(failure));
        self.record_end(Status::Failed, &steps).await
    }
}

fn states(job: &Job, steps: &[StepExecution]) -> Vec<StepState> {
    let by_name: std::collections::HashMap<_, _> = steps
        .iter()
        .map(|it| (it.step.as_deref(), StepState { status: it.status, settled: it.settled }))
        .collect();
    job.steps
        .iter()
        .map(|step| by_name.get(&Some(&*step.name)).copied().unwrap_or(StepState::NOT_STARTED))
        .collect()
}

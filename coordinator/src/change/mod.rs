//! One transaction on one execution. What it has to tell the world waits for its commit.

mod cleanup;
mod cuts;
mod execution;
mod report;
mod skips;
mod step;

use batchline_model::{Failure, Scope, SkipLimit, Step, Values, file_name};
use futures::future::BoxFuture;

use crate::{
    Changed, Coordinator,
    definitions::Definition,
    error::Result,
    log::Event,
    metrics, spans,
    store::{
        Transaction,
        attempts::{self, Attempt, Owned},
        executions,
        executions::Execution,
        steps::StepExecution,
        tasks::Task,
    },
};

pub struct Change<'a> {
    coordinator: &'a Coordinator,
    pub db: Transaction,
    pub execution: Execution,
    pub definition: Definition,
    events: Vec<Event>,
    committed: Vec<metrics::Committed>,
    ended: Vec<StepExecution>,
}

impl<'a> Change<'a> {
    pub async fn begin(coordinator: &'a Coordinator, execution: i64) -> Result<Change<'a>> {
        Change::within(coordinator, coordinator.repository.begin().await?, execution).await
    }

    /// Begins, makes one transition, and commits.
    pub async fn apply(
        coordinator: &'a Coordinator,
        execution: i64,
        transition: impl for<'c> FnOnce(&'c mut Change<'a>) -> BoxFuture<'c, Result<()>>,
    ) -> Result<()> {
        let mut change = Change::begin(coordinator, execution).await?;
        transition(&mut change).await?;
        change.commit().await
    }

    pub async fn within(
        coordinator: &'a Coordinator,
        mut db: Transaction,
        execution: i64,
    ) -> Result<Change<'a>> {
        let execution = executions::lock(&mut db, execution).await?;
        Change::new(coordinator, db, execution).await
    }

    /// Fails as stale unless the attempt still owns its task.
    pub async fn for_attempt(
        coordinator: &'a Coordinator,
        mut db: Transaction,
        attempt: Attempt,
    ) -> Result<(Change<'a>, StepExecution, Task)> {
        let execution = executions::lock_for_task(&mut db, attempt.task).await?;
        let Owned { task, step } = attempts::owned(&mut db, attempt).await?;
        Ok((Change::new(coordinator, db, execution).await?, step, task))
    }

    async fn new(
        coordinator: &'a Coordinator,
        mut db: Transaction,
        execution: Execution,
    ) -> Result<Change<'a>> {
        let definition = coordinator.definitions.of(&mut db, &execution).await?;
        let (events, committed, ended) = Default::default();
        Ok(Change { coordinator, db, execution, definition, events, committed, ended })
    }

    pub async fn commit(self) -> Result<()> {
        let Change { coordinator, db, execution, events, committed, ended, .. } = self;
        db.commit().await?;
        coordinator.counters.count(&execution.job, &committed, &events);
        spans::send(coordinator, &execution, &ended, &events);
        coordinator.tasks_changed.notify_one();
        coordinator.turns_changed.notify_waiters();
        coordinator.calls_given_back.notify_waiters();
        if !execution.status.is_live() {
            coordinator.execution_ended.notify_one();
        }
        if !events.is_empty() {
            let _ = coordinator
                .executions_changed
                .send(Changed { execution: execution.id, has_ended: !execution.status.is_live() });
        }
        for event in events {
            Event { job: Some(execution.job.clone()), execution: Some(execution.id), ..event }.emit();
        }
        Ok(())
    }

    pub fn log(&mut self, event: Event) {
        self.events.push(event);
    }

    fn describe(&self, failure: &Failure) -> String {
        failure.describe(file_name(&self.execution.file))
    }

    /// `None` for a check.
    fn step_of(&self, step: &StepExecution) -> Option<&Step> {
        self.definition.job.steps.iter().find(|written| Some(&written.name) == step.step.as_ref())
    }

    fn scope(&self, values: Values) -> Scope {
        Scope { values, zone: self.definition.job.timezone.clone(), now: self.execution.now_micros }
    }
}

impl Execution {
    pub fn skip_limit_of(&self, step: &Step) -> SkipLimit {
        self.skip_limit.map_or(step.skip_limit, |limit| SkipLimit(limit as u64))
    }
}

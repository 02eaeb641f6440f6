//! What follows the end of an attempt, whether its worker reports it or its lease runs out.

use std::{collections::HashSet, time::Duration};

use batchline_model::{self as model, Failure, Progress, Receipt, Step, StepStatus, Terms, retry::Response};
use batchline_proto::{
    Empty, from_document,
    report_request::{Checked, Committed, Opened, Outcome},
};

use super::Change;
use crate::{
    error::Result,
    log::Event,
    metrics,
    store::{
        self, executions, plan, rejects,
        steps::{self, StepExecution},
        tasks::{self, Kind, NewTask, Task},
    },
};

/// Past this, an outage is taken to be the whole step's rather than that of each partition in turn.
const PARTITIONS_OUT_OF_RETRIES_MAX: i64 = 32;

impl Change<'_> {
    pub async fn report(
        &mut self,
        mut step: StepExecution,
        mut task: Task,
        committed: Vec<Committed>,
        outcome: Outcome,
    ) -> Result<()> {
        if step.cleanup {
            return self.report_cleanup(&step, &task, outcome).await;
        }
        if task.kind != Kind::Chunk {
            store::make_durable(&mut self.db).await?;
        }
        let done = committed.len();
        if done > 0 {
            task.set_setbacks(Default::default());
        }
        let next_call = self.settle(&mut step, committed).await?;
        // A call that has its receipt is over, whatever then became of its attempt.
        let outcome = if task.kind == Kind::Call && done > 0 { Outcome::Done(Empty {}) } else { outcome };
        match outcome {
            Outcome::Released(_) if task.kind == Kind::Chunk && done > 0 => {
                self.spread(&step, &task, done).await?
            }
            Outcome::Released(_) => self.requeue(&step, &task, Duration::ZERO, None).await?,
            Outcome::Failed(failure) => self.fail_attempt(&mut step, task, failure.into()).await?,
            Outcome::Done(_) | Outcome::Opened(_) | Outcome::Checked(_) | Outcome::Divided(_) => {
                tasks::remove(&mut self.db, task.id).await?;
                match (task.kind, outcome) {
                    (Kind::Check, Outcome::Checked(checked)) => self.checked(&mut step, checked).await?,
                    (Kind::Open, Outcome::Opened(opened)) => self.opened(&mut step, opened).await?,
                    (Kind::Chunk, Outcome::Divided(divided)) => self.divide(&step, &task, divided).await?,
                    (Kind::Verify, _) => self.resume_work(&mut step).await?,
                    (Kind::Call, _) => tasks::add(&mut self.db, step.id, next_call.as_slice()).await?,
                    (Kind::Close, _) => self.fenced(&mut step, false).await?,
                    _ => {}
                }
            }
        }
        self.move_on(step).await
    }

    pub async fn lose(&mut self, mut step: StepExecution, task: Task) -> Result<()> {
        let worker = task.worker_name.as_deref().unwrap_or_default();
        let failure = Failure::lost(format!("worker {worker} died, froze or was cut off"));
        if step.cleanup {
            return self.report_cleanup(&step, &task, Outcome::Failed(failure.into())).await;
        }
        self.fail_attempt(&mut step, task, failure).await?;
        self.move_on(step).await
    }

    pub(super) async fn move_on(&mut self, mut step: StepExecution) -> Result<()> {
        self.progress(&mut step).await?;
        if step.status == StepStatus::Running { Ok(()) } else { self.advance().await }
    }

    /// Counts each receipt once. Gives the call that a tasklet's receipt asks for.
    async fn settle(
        &mut self,
        step: &mut StepExecution,
        committed: Vec<Committed>,
    ) -> Result<Option<NewTask>> {
        let (mut commits, mut receipts, mut next_call) = (plan::Commits::default(), Vec::new(), None);
        let mut begun = Vec::new();
        for Committed { key, receipt_json, output } in committed {
            let receipt: Receipt = from_document(&receipt_json)?;
            match receipt.progress {
                Progress::Divided => {}
                Progress::Onward { .. } => begun.push(key),
                Progress::Done | Progress::Again { .. } => {
                    commits.keys.push(key);
                    commits.claims.push(receipt.claim);
                    commits.written.push(receipt.tally.written as i64);
                    commits.outputs.push(output);
                    receipts.push((key, receipt));
                }
            }
        }
        if !begun.is_empty() {
            step.ledger.begun = true;
            plan::mark_begun(&mut self.db, &begun).await?;
        }
        let is_tasklet = self.step_of(step).is_some_and(Step::is_tasklet);
        let mut new: HashSet<i64> = match receipts.is_empty() {
            true => return Ok(None),
            false if is_tasklet => [step.ledger.next_call()].into(),
            false => plan::mark_committed(&mut self.db, step.run(), commits).await?.into_iter().collect(),
        };
        for (_, receipt) in receipts.into_iter().filter(|(key, _)| new.remove(key)) {
            step.ledger.tally.add(&receipt.tally)?;
            step.ledger.commits += 1;
            if !is_tasklet {
                step.ledger.timeline.add(&step.started_at, jiff::Timestamp::now(), receipt.tally.read);
            }
            self.committed.push(metrics::Committed::new(step.step.as_deref(), &receipt.tally));
            match receipt.progress {
                Progress::Done => step.ledger.finished = is_tasklet,
                Progress::Onward { .. } | Progress::Divided => {}
                Progress::Again { state, after, waiting } => {
                    step.ledger.state = Some(state);
                    let (delay_seconds, waiting_for) =
                        (after.as_secs_f64(), waiting.as_deref().map(store::storable));
                    next_call = Some(NewTask { delay_seconds, waiting_for, ..NewTask::new(Kind::Call) });
                }
            }
        }
        Ok(next_call)
    }

    /// Refuses a restart whose resources lead elsewhere, since it would leave the rows in two places.
    async fn checked(&mut self, check: &mut StepExecution, checked: Checked) -> Result<()> {
        for (step, terms) in checked.terms_json {
            self.execution.terms.insert(step, from_document(&terms)?);
        }
        let steps = steps::of_executions(&mut self.db, &[self.execution.id]).await?;
        let moved = steps.iter().filter(|step| step.ledger.may_have_committed()).find_map(|step| {
            let name = step.step.as_ref()?;
            let (before, now) =
                (&step.ledger.terms.as_ref()?.target, &self.execution.terms.get(name)?.target);
            (before != now)
                .then(|| format!("cannot resume: step `{name}` wrote to {before}, which is now {now}"))
        });
        check.failures.extend(
            moved.map(|message| Failure::invalid(message).advise("give the same --config as before")),
        );
        executions::save(&mut self.db, &self.execution).await
    }

    async fn fenced(&mut self, step: &mut StepExecution, is_restart: bool) -> Result<()> {
        step.ledger.unfenced = false;
        rejects::drop_unsettled(&mut self.db, step.run(), is_restart).await
    }

    async fn opened(&mut self, step: &mut StepExecution, opened: Opened) -> Result<()> {
        self.fenced(step, true).await?;
        let terms: Terms = from_document(&opened.terms_json)?;
        let message = format!("writes to {}, {}", terms.target, terms.guarantee());
        self.log(Event::info("step.opened", message).of_step(step.step.as_deref()));
        (step.ordered, step.ledger.rows_estimate) = (terms.ordered, opened.rows_estimate);
        // A target with no receipts may hold rows of a chunk that never committed, and knows them by its key.
        let may_have_sent = step.ledger.terms.replace(terms).is_some_and(|before| !before.once);
        if self.execution.replay.is_some() || self.step_of(step).is_some_and(Step::is_tasklet) {
            return self.resume_work(step).await;
        }
        if step.ledger.commits > 0 || step.ledger.begun || may_have_sent {
            // The sums in it are over no rows, and what the reader hands on may have been corrected.
            step.ledger.tally.add(&from_document(&opened.tally_json)?)?;
            plan::drop_held(&mut self.db, step.run(), None).await?;
            step.ledger.unplanned = plan::unplanned(&mut self.db, step.run(), &opened.partitions).await?;
            if let Some(warning) = step.ledger.warning() {
                self.log(Event::warn("partition.unplanned", warning).of_step(step.step.as_deref()));
            }
            return tasks::add(&mut self.db, step.id, &[NewTask::new(Kind::Verify)]).await;
        }
        // With nothing committed, a plan that an earlier execution left binds no one.
        plan::discard(&mut self.db, step.run()).await?;
        step.ledger.tally = from_document(&opened.tally_json)?;
        let partitions = (0..).map(|number| vec![number]).zip(opened.partitions).collect();
        let partitions = plan::add_partitions(&mut self.db, step.run(), partitions).await?;
        step.begin_work();
        self.enqueue(step, Vec::new(), &partitions).await
    }

    /// Makes tasks of whatever the step run has not yet done.
    async fn resume_work(&mut self, step: &mut StepExecution) -> Result<()> {
        step.begin_work();
        if self.step_of(step).is_some_and(Step::is_tasklet) {
            let call = (!step.ledger.finished).then(|| NewTask::new(Kind::Call));
            return tasks::add(&mut self.db, step.id, call.as_slice()).await;
        }
        let chunks = plan::pending(&mut self.db, step.run()).await?;
        let partitions = plan::unsplit(&mut self.db, step.run()).await?;
        self.enqueue(step, chunks, &partitions).await
    }

    async fn requeue(
        &mut self,
        step: &StepExecution,
        task: &Task,
        delay: Duration,
        cause: Option<String>,
    ) -> Result<()> {
        if tasks::is_held_back(&mut self.db, step, task).await? {
            return tasks::remove(&mut self.db, task.id).await;
        }
        tasks::make_ready(&mut self.db, task, delay, cause).await
    }

    async fn fail_attempt(
        &mut self,
        step: &mut StepExecution,
        mut task: Task,
        mut failure: Failure,
    ) -> Result<()> {
        let retry = self.step_of(step).map(|step| step.retry).unwrap_or_default();
        let retry = match task.kind {
            Kind::Open => retry.for_opening(),
            Kind::Close => retry.for_closing(),
            _ => retry,
        };
        let setbacks = task.setbacks().after(failure.kind);
        task.set_setbacks(setbacks);
        let response = retry.respond(failure.kind, setbacks, rand::random());
        let event = if let Response::RetryAfter(delay) = response {
            let cause = self.describe(&failure);
            self.requeue(step, &task, delay, (!delay.is_zero()).then_some(cause.clone())).await?;
            match failure.kind {
                model::Kind::Lost => Event::warn("task.lost", format!("{cause}; the task will be redone")),
                _ => Event::warn("task.retrying", format!("{cause}; retrying in {delay:.1?}")),
            }
        } else {
            give_up(&mut failure, &task);
            tasks::fail(&mut self.db, step, &task, &failure).await?;
            let is_outage = failure.kind == model::Kind::Transient
                && tasks::count_failed(&mut self.db, step.id).await? >= PARTITIONS_OUT_OF_RETRIES_MAX;
            if response == Response::FailStep || is_outage {
                step.set_ending(StepStatus::Failed);
            }
            Event::error("task.failed", self.describe(&failure))
        };
        let partition = match task.partition {
            Some(id) => Some(plan::partition(&mut self.db, id).await?.label),
            None => None,
        };
        let event = Event {
            partition,
            chunk: task.place,
            attempt: Some(task.attempt),
            worker: task.worker_name,
            ..event
        };
        self.log(event.of_step(step.step.as_deref()));
        Ok(())
    }
}

/// Says that retries were spent, and on what.
fn give_up(failure: &mut Failure, task: &Task) {
    let setbacks = task.setbacks();
    match failure.kind {
        model::Kind::Lost => {
            failure.message =
                format!("this work was lost {} times; the last time, {}", setbacks.losses, failure.message);
            failure
                .advice
                .get_or_insert_with(|| "see why workers die on it, such as for want of memory".to_owned());
        }
        model::Kind::Transient if setbacks.failures > 1 => {
            failure.message = format!("{} (tried {} times)", failure.message, setbacks.failures);
        }
        _ => return,
    }
    failure.place = failure.place.take().or_else(|| task.place.clone());
}

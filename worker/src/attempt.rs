//! One attempt at one task: claim it, do it, report.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use batchline_api::{Cx, Failure, Key, Kind, Receipt, Result};
use batchline_model::OnShutdown;
use batchline_proto::{
    Assignment, Attempt, ClaimRequest, Empty, Link, ReportRequest,
    assignment::Kind as TaskKind,
    report_request::{Committed, Outcome},
    to_document,
    trace::Span,
};
use tokio::runtime::Handle;
use uuid::Uuid;

use crate::{
    PATIENCE, Worker, chunk,
    components::{self, Prepared},
    control, faults,
    heartbeat::Lease,
    host::EngineHost,
    limits::Limits,
    spans, split,
};

pub const DONE: Outcome = Outcome::Done(Empty {});
pub const RELEASED: Outcome = Outcome::Released(Empty {});

/// What the code for each kind of task works with.
pub struct Task<'a> {
    pub link: &'a Link,
    pub lease: &'a Lease,
    pub limits: &'a Limits,
    pub assignment: &'a Assignment,
    pub prepared: &'a Prepared,
    pub cx: Cx,
    /// Reported whatever becomes of the rest of the task.
    committed: &'a mut Vec<Committed>,
}

impl Task<'_> {
    pub fn attempt(&self) -> Option<Attempt> {
        Some(self.lease.attempt.clone())
    }

    pub fn record(&mut self, key: Key, receipt: &Receipt, output: Option<Vec<u8>>) {
        self.committed.push(Committed { key, receipt_json: to_document(receipt), output });
    }

    /// Waits for a leave that the coordinator may be slow to give. `false` if the task is to wind down first.
    pub async fn is_granted(&self, asked: impl Future<Output = Result<bool>>) -> Result<bool> {
        self.lease.wind_down.run_until_cancelled(asked).await.unwrap_or(Ok(false))
    }

    /// Gives `work` what is left of the step's `timeout` once `spent` is taken off.
    pub async fn timed<T>(&self, spent: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
        let step = &self.prepared.step;
        let Some(limit) = step.timeout else { return work.await };
        let timed_out = || {
            Failure::transient(format!("it took longer than the `timeout` of {limit:?}")).on_line(step.line)
        };
        tokio::time::timeout(limit.saturating_sub(spent), work).await.unwrap_or_else(|_| Err(timed_out()))
    }
}

pub async fn run(worker: &Arc<Worker>, task: i64) {
    let (link, claim) = (&worker.options.link, Uuid::new_v4());
    let attempt = Attempt { task, claim: claim.to_string() };
    let request = ClaimRequest {
        attempt: Some(attempt.clone()),
        worker: worker.id.to_string(),
        worker_name: worker.options.name.clone(),
    };
    let assignment = match link.work(PATIENCE, async |mut client| client.claim(request.clone()).await).await {
        Ok(assignment) => assignment,
        // A stale or doubled message ends here.
        Err(failure) if failure.kind == Kind::Lost => return,
        Err(failure) => {
            tracing::error!(event = "task.unclaimed", task, "{failure}");
            // The claim may have been granted all the same, and must not be left to be taken for lost.
            return drop(report(link, &attempt, Vec::new(), Outcome::Failed(failure.into())).await);
        }
    };
    let (wind_down, abort) = (worker.draining.child_token(), worker.aborting.child_token());
    let lease = Arc::new(Lease { attempt, wind_down, abort, waiting_for: Default::default() });
    worker.held.add(lease.clone());
    let (kind, began, monitor) = (assignment.kind(), Instant::now(), worker.options.monitor.as_ref());
    let span = (kind != TaskKind::Chunk).then(|| spans::begin(&assignment)).flatten();
    monitor.inspect(|monitor| monitor.begin(kind));
    let (committed, outcome) = on_own_thread(worker.clone(), lease.clone(), assignment, claim).await;
    monitor.inspect(|monitor| monitor.end(kind, &outcome, began.elapsed()));
    if let Some(span) = span {
        Span { has_failed: matches!(outcome, Outcome::Failed(_)), ..span }.send();
    }
    if !committed.is_empty() {
        faults::pass(faults::Moment::BeforeReport);
    }
    // A report that is refused must not leave its task to be taken for lost.
    if let Err(failure) = report(link, &lease.attempt, committed, outcome).await
        && let Err(failure) = report(link, &lease.attempt, Vec::new(), Outcome::Failed(failure.into())).await
    {
        tracing::error!(event = "task.unreported", task, "{failure}");
    }
    worker.held.remove(&lease);
}

/// Keeps the computing off the threads that drive every task's I/O and the heartbeat.
async fn on_own_thread(
    worker: Arc<Worker>,
    lease: Arc<Lease>,
    assignment: Assignment,
    claim: Uuid,
) -> (Vec<Committed>, Outcome) {
    let performed = tokio::task::spawn_blocking(move || {
        let mut committed = Vec::new();
        let work =
            lease.abort.run_until_cancelled(perform(&worker, &lease, &assignment, claim, &mut committed));
        let outcome = Handle::current().block_on(work).unwrap_or(Ok(RELEASED));
        (committed, outcome)
    });
    let panicked = |error| (Vec::new(), Err(Failure::lost(format!("the worker hit a bug: {error}"))));
    let (committed, outcome) = performed.await.unwrap_or_else(panicked);
    (committed, outcome.unwrap_or_else(|failure| Outcome::Failed(failure.into())))
}

async fn perform(
    worker: &Worker,
    lease: &Arc<Lease>,
    assignment: &Assignment,
    claim: Uuid,
    committed: &mut Vec<Committed>,
) -> Result<Outcome> {
    let (link, kind) = (&worker.options.link, assignment.kind());
    if lease.wind_down.is_cancelled() {
        return Ok(RELEASED);
    } else if kind == TaskKind::Check {
        return components::check(&worker.steps, &worker.options, assignment).await.map(Outcome::Checked);
    }
    let prepared = worker.steps.get(&worker.options, assignment).await?;
    if kind == TaskKind::Close {
        worker.steps.forget(assignment);
    }
    let host = EngineHost::new(
        link.clone(),
        lease.clone(),
        worker.limits.clone(),
        assignment.step_execution,
        &prepared.repository,
    );
    let host = Arc::new(host);
    let cx = Cx {
        step_run: assignment.step_run.parse().map_err(|_| Failure::fatal("the task names no step run"))?,
        epoch: assignment.epoch,
        claim,
        tag: host.tag(claim),
        scope: prepared.scope.clone(),
        chunk_rows: chunk_rows(assignment, &worker.limits, &prepared),
        skip_limit: prepared.skip_limit,
        ordered: prepared.step.ordered == Some(true),
        is_replay: prepared.is_replay,
        is_preview: false,
        inputs: Vec::new(),
        chunk: 0,
        identity: None,
        host: host.clone(),
    };
    let mut task =
        Task { link, lease, limits: &worker.limits, assignment, prepared: &prepared, cx, committed };
    let work = async {
        match kind {
            TaskKind::Open => control::open(&mut task).await,
            TaskKind::Verify => control::verify(&task).await,
            TaskKind::Split => split::split(&task).await,
            TaskKind::Chunk => chunk::run_all(&mut task).await,
            TaskKind::Call => control::call(&mut task).await,
            TaskKind::Close => control::close(&mut task).await,
            TaskKind::Check | TaskKind::Unspecified => {
                Err(Failure::fatal("this worker does not know that kind of task"))
            }
        }
    };
    let may_finish = match kind {
        TaskKind::Chunk | TaskKind::Call => prepared.step.on_shutdown == OnShutdown::Finish,
        _ => kind == TaskKind::Close,
    };
    let outcome = match may_finish {
        true => work.await,
        false => lease.wind_down.run_until_cancelled(work).await.unwrap_or(Ok(RELEASED)),
    };
    host.pass_on_pauses().await;
    worker.limits.rest(&prepared.uses.all).await;
    outcome
}

/// What the step asks for, or less where that fits its resources' limits.
pub fn chunk_rows(assignment: &Assignment, limits: &Limits, prepared: &Prepared) -> usize {
    limits.chunk_rows(&prepared.uses).min(assignment.chunk_rows as usize)
}

async fn report(link: &Link, attempt: &Attempt, committed: Vec<Committed>, outcome: Outcome) -> Result<()> {
    let request = ReportRequest { attempt: Some(attempt.clone()), committed, outcome: Some(outcome) };
    match link.work(PATIENCE, async |mut client| client.report(request.clone()).await).await {
        Err(failure) if failure.kind != Kind::Lost => Err(failure),
        _ => Ok(()),
    }
}

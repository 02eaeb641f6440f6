//! Finds what time alone has changed: leases that ran out, deadlines, dead processes and free places.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use batchline_model::Kind;

use crate::{
    Coordinator,
    change::Change,
    error::{Error, Result},
    limits,
    log::Event,
    store::{self, Lock, attempts, executions, workers},
};

const POLL: Duration = Duration::from_millis(300);
/// After an outage on our side, the living get this long to renew their leases and locks.
const GRACE_AFTER_OUTAGE: Duration = Duration::from_secs(3);
const TIDY_EVERY: Duration = Duration::from_secs(60);

pub async fn run(coordinator: Arc<Coordinator>) {
    let (mut healthy_since, mut is_down) = (Instant::now(), false);
    let mut tidied = Instant::now();
    loop {
        let _ = tokio::time::timeout(POLL, coordinator.execution_ended.notified()).await;
        let tidy = tidied.elapsed() > TIDY_EVERY;
        let swept = sweep(&coordinator, healthy_since.elapsed() > GRACE_AFTER_OUTAGE, tidy);
        match store::unless_silent(swept).await {
            Ok(()) if std::mem::take(&mut is_down) => {
                Event::info("repository.back", "the repository answers again").emit()
            }
            Ok(()) if tidy => tidied = Instant::now(),
            Ok(()) => {}
            Err(Error(failure)) => {
                healthy_since = Instant::now();
                if !std::mem::replace(&mut is_down, true) {
                    Event::error("repository.lost", format!("{failure}; work waits for it")).emit();
                }
            }
        }
    }
}

async fn sweep(coordinator: &Coordinator, judge_silence: bool, tidy: bool) -> Result<()> {
    if judge_silence {
        reclaim_expired(coordinator).await?;
        end_orphans(coordinator).await?;
        limits::gather_declared(coordinator).await?;
    }
    let overdue =
        executions::overdue(&mut *coordinator.repository.connection().await?, coordinator.scope).await?;
    for execution in overdue {
        let mut change = Change::begin(coordinator, execution).await?;
        change.miss_deadline().await?;
        change.commit().await?;
    }
    if tidy {
        workers::forget_silent(&mut *coordinator.repository.connection().await?).await?;
    }
    admit_waiting(coordinator).await
}

async fn reclaim_expired(coordinator: &Coordinator) -> Result<()> {
    let expired =
        attempts::expired(&mut *coordinator.repository.connection().await?, coordinator.scope).await?;
    for attempt in expired {
        let (mut change, step, task) =
            match Change::for_attempt(coordinator, coordinator.repository.begin().await?, attempt).await {
                Err(Error(failure)) if failure.kind == Kind::Lost => continue,
                found => found?,
            };
        if attempts::lock_if_expired(&mut change.db, task.id).await? {
            change.lose(step, task).await?;
            change.commit().await?;
        }
    }
    Ok(())
}

pub async fn end_orphans(coordinator: &Coordinator) -> Result<()> {
    let orphaned =
        executions::orphaned(&mut *coordinator.repository.connection().await?, coordinator.scope).await?;
    for execution in orphaned {
        let mut change = Change::begin(coordinator, execution).await?;
        change.end_as_orphan().await?;
        change.commit().await?;
    }
    crate::retention::end_stranded_cleanups(coordinator).await
}

async fn admit_waiting(coordinator: &Coordinator) -> Result<()> {
    let waiting =
        executions::first_waiting(&mut *coordinator.repository.connection().await?, coordinator.scope)
            .await?;
    for (job, execution) in waiting {
        let mut db = coordinator.repository.begin().await?;
        store::lock(&mut db, Lock::Job(&job)).await?;
        let mut change = Change::within(coordinator, db, execution).await?;
        if change.admit().await? {
            change.commit().await?;
            // There may be room for the next one too.
            coordinator.execution_ended.notify_one();
        }
    }
    Ok(())
}

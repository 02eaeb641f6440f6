//! Finds what time alone has changed: leases that ran out, deadlines, dead processes and free places.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use batchline_model::Kind;

use crate::{
    Coordinator,
    change::Change,
    cleanups,
    error::{Error, Result},
    limits,
    log::Event,
    store::{
        self, Lock,
        attempts::{self, Attempt},
        executions, workers,
    },
};

const POLL: Duration = Duration::from_millis(300);
/// After an outage on our side, the living get this long to renew their leases and locks.
const GRACE_AFTER_OUTAGE: Duration = Duration::from_secs(3);
const TIDY_EVERY: Duration = Duration::from_secs(60);

pub async fn run(coordinator: Arc<Coordinator>) {
    let (mut healthy_since, mut is_down) = (Instant::now(), false);
    let (mut tidied, mut told) = (Instant::now(), None);
    loop {
        let _ = tokio::time::timeout(POLL, coordinator.execution_ended.notified()).await;
        let tidy = tidied.elapsed() > TIDY_EVERY;
        let mut sweep = Sweep { coordinator: &coordinator, fault: None };
        match store::unless_silent(sweep.run(healthy_since.elapsed() > GRACE_AFTER_OUTAGE, tidy)).await {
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
        if let Some(fault) = sweep.fault.filter(|fault| told.as_ref() != Some(fault)) {
            Event::error("sweep.failed", told.insert(fault).clone()).emit();
        }
    }
}

/// What cannot be ended is left for a sweep to tell of.
pub async fn end_orphans(coordinator: &Coordinator) -> Result<()> {
    Sweep { coordinator, fault: None }.end_orphans().await
}

struct Sweep<'a> {
    coordinator: &'a Coordinator,
    /// Of the first thing that could not be dealt with. One such must not hold up the others.
    fault: Option<String>,
}

impl Sweep<'_> {
    async fn run(&mut self, judge_silence: bool, tidy: bool) -> Result<()> {
        let (coordinator, repository) = (self.coordinator, &self.coordinator.repository);
        if judge_silence {
            self.end_orphans().await?;
        }
        if !coordinator.has_duties.load(Ordering::Relaxed) {
            return Ok(());
        }
        if judge_silence {
            let expired = attempts::expired(&mut *repository.connection().await?, coordinator.scope).await?;
            for attempt in expired {
                self.note(&format!("take back task {}", attempt.task), reclaim(coordinator, attempt).await)?;
            }
            self.note("gather the workers' limits", limits::gather_declared(coordinator).await)?;
        }
        let overdue = executions::overdue(&mut *repository.connection().await?, coordinator.scope).await?;
        for id in overdue {
            let stopped = Change::apply(coordinator, id, |it| Box::pin(it.miss_deadline())).await;
            self.note(&format!("stop execution {id}"), stopped)?;
        }
        if tidy {
            workers::forget_silent(&mut *repository.connection().await?).await?;
        }
        let waiting =
            executions::first_waiting(&mut *repository.connection().await?, coordinator.scope).await?;
        for (job, id) in waiting {
            self.note(&format!("start execution {id}"), admit(coordinator, &job, id).await)?;
        }
        Ok(())
    }

    async fn end_orphans(&mut self) -> Result<()> {
        let coordinator = self.coordinator;
        let orphaned =
            executions::orphaned(&mut *coordinator.repository.connection().await?, coordinator.scope).await?;
        for id in orphaned {
            let ended = Change::apply(coordinator, id, |it| Box::pin(it.end_as_orphan())).await;
            self.note(&format!("end execution {id}, whose process is gone"), ended)?;
        }
        self.note("end a clean-up", cleanups::end_stranded(coordinator).await)
    }

    /// Fails only for an outage. An attempt that has ended meanwhile is no fault.
    fn note(&mut self, aim: &str, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(Error(failure)) if failure.kind == Kind::Transient => return Err(Error(failure)),
            Err(Error(failure)) if failure.kind != Kind::Lost => {
                self.fault.get_or_insert_with(|| format!("cannot {aim}: {failure}"));
            }
            _ => {}
        }
        Ok(())
    }
}

async fn reclaim(coordinator: &Coordinator, attempt: Attempt) -> Result<()> {
    let (mut change, step, task) =
        Change::for_attempt(coordinator, coordinator.repository.begin().await?, attempt).await?;
    if attempts::lock_if_expired(&mut change.db, task.id).await? {
        change.lose(step, task).await?;
        change.commit().await?;
    }
    Ok(())
}

async fn admit(coordinator: &Coordinator, job: &str, execution: i64) -> Result<()> {
    let mut db = coordinator.repository.begin().await?;
    store::lock(&mut db, Lock::Job(job)).await?;
    let mut change = Change::within(coordinator, db, execution).await?;
    if change.admit().await? {
        change.commit().await?;
        // There may be room for the next one too.
        coordinator.execution_ended.notify_one();
    }
    Ok(())
}

//! Removes the history of instances that can never run again.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    Coordinator,
    error::{Error, Result},
    log::Event,
    store::{self, Db, Lock, cleanups, history, unless_silent},
};

const PAUSE_MIN: Duration = Duration::from_millis(200);
const PAUSE_MAX: Duration = Duration::from_mins(1);
/// They share the workers' slots with real work.
const CLEANUPS_PER_POOL_MAX: usize = 8;
const PAUSE_FOR_CLEANUPS: Duration = Duration::from_secs(5);

impl Coordinator {
    /// From now on, removes what ended longer ago than `age`.
    pub fn retain(self: &Arc<Self>, age: Duration) {
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(run(self.clone(), age)));
    }
}

async fn run(coordinator: Arc<Coordinator>, age: Duration) {
    let pause = (age / 10).clamp(PAUSE_MIN, PAUSE_MAX);
    loop {
        let mut pass = Pass { coordinator: &coordinator, age, removed: 0, has_started_cleanups: false };
        if let Err(Error(failure)) = pass.run().await {
            Event::warn("retention.failed", format!("{failure}; it will be tried again")).emit();
        }
        if pass.removed > 0 {
            Event::info("retention.removed", format!("removed {} executions", pass.removed)).emit();
        }
        // Their instances can go as soon as they end.
        tokio::time::sleep(if pass.has_started_cleanups { pause.min(PAUSE_FOR_CLEANUPS) } else { pause })
            .await;
    }
}

/// One walk through the executions that are old enough.
struct Pass<'a> {
    coordinator: &'a Coordinator,
    age: Duration,
    removed: usize,
    has_started_cleanups: bool,
}

impl Pass<'_> {
    async fn run(&mut self) -> Result<()> {
        let mut after = Some(0);
        while let Some(id) = after {
            after = gently(self.remove_page(id)).await?;
            while gently(self.remove_some_plans()).await? {}
        }
        Ok(())
    }

    /// Gives where the next page begins.
    async fn remove_page(&mut self, after: i64) -> Result<Option<i64>> {
        let page =
            history::oldest_after(&mut *self.coordinator.repository.connection().await?, after, self.age)
                .await?;
        let mut by_job: BTreeMap<&str, Vec<i64>> = BTreeMap::new();
        for execution in page.iter().filter(|it| it.began_long_ago) {
            by_job.entry(&execution.job).or_default().push(execution.instance);
        }
        for (job, instances) in by_job {
            self.remove_expired(job, &instances).await?;
        }
        Ok(page.last().filter(|last| last.began_long_ago).map(|last| last.id))
    }

    async fn remove_expired(&mut self, job: &str, instances: &[i64]) -> Result<()> {
        let mut db = self.coordinator.repository.begin().await?;
        // No restart or replay can begin between the verdict and the removal.
        store::lock(&mut db, Lock::Job(job)).await?;
        let mut families = history::expired_families(&mut db, instances, self.age).await?;
        if families.is_empty() {
            return Ok(db.commit().await?);
        }
        let locked = cleanups::lock_instances(&mut db, &families.concat()).await?;
        let unclean = self.clean_up(&mut db, &locked).await?;
        families.retain(|family| family.iter().all(|id| locked.contains(id) && !unclean.contains(id)));
        let removed = history::remove(&mut db, &families.concat()).await?;
        db.commit().await?;
        self.removed += removed;
        Ok(())
    }

    /// Gives each step run with leftovers a last try, and gives the instances that must stay until that has ended.
    async fn clean_up(&mut self, db: &mut Db, instances: &[i64]) -> Result<HashSet<i64>> {
        let (leftovers, scope) = (cleanups::leftovers(db, instances).await?, self.coordinator.scope);
        if leftovers.is_empty() {
            return Ok(HashSet::new());
        }
        let mut busy: Vec<_> = cleanups::under_way(db, scope).await?.into_iter().map(|it| it.pool).collect();
        for leftover in leftovers.iter().filter(|it| !it.is_under_way) {
            if busy.iter().filter(|pool| **pool == leftover.pool).count() < CLEANUPS_PER_POOL_MAX {
                busy.push(leftover.pool.clone());
                cleanups::start(db, leftover, scope).await?;
                cleanups::try_no_more(db, leftover.run).await?;
                self.has_started_cleanups = true;
            }
        }
        Ok(leftovers.iter().map(|it| it.instance).collect())
    }

    async fn remove_some_plans(&self) -> Result<bool> {
        let mut db = self.coordinator.repository.begin_redoable().await?;
        let has_found_some = history::remove_some_plans(&mut db).await?;
        db.commit().await?;
        Ok(has_found_some)
    }
}

/// Rests for as long as the batch took, so that a busy repository is given more room.
async fn gently<T>(batch: impl Future<Output = Result<T>>) -> Result<T> {
    let began = Instant::now();
    let outcome = unless_silent(batch).await?;
    tokio::time::sleep(began.elapsed()).await;
    Ok(outcome)
}

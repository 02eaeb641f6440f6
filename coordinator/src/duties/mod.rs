//! What a coordinator does unasked. Each duty is a pass that is safe to run on many coordinators at once.

mod budget;
mod dispatcher;
mod endings;
mod progress;
mod sweeper;
mod window;

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use sqlx::Connection;
pub use sweeper::end_orphans;

use crate::{CLUSTER_SCOPE, Coordinator, error::Result, store};

const SCOPE_CHECK_EVERY: Duration = Duration::from_secs(1);

/// Even a process that only looks on must notice a `run` that was killed, or it would wait for it for ever.
pub async fn start_sweeping(coordinator: &Arc<Coordinator>) -> Result<()> {
    end_orphans(coordinator).await?;
    spawn(coordinator, sweeper::run(coordinator.clone()));
    Ok(())
}

pub async fn start(coordinator: &Arc<Coordinator>) -> Result<()> {
    if coordinator.scope != CLUSTER_SCOPE {
        let held = store::hold_scope(&coordinator.repository, coordinator.scope).await?;
        spawn(coordinator, keep_scope(coordinator.clone(), held));
    }
    spawn(coordinator, dispatcher::run(coordinator.clone()));
    coordinator.has_duties.store(true, Ordering::Relaxed);
    spawn(coordinator, endings::run(coordinator.clone()));
    spawn(coordinator, progress::run(coordinator.clone()));
    if coordinator.scope == CLUSTER_SCOPE {
        spawn(coordinator, crate::schedules::firing::run(coordinator.clone()));
    }
    Ok(())
}

fn spawn(coordinator: &Coordinator, duty: impl Future<Output = ()> + Send + 'static) {
    tokio::spawn(coordinator.stopping.clone().run_until_cancelled_owned(duty));
}

/// Takes the scope's lock again if the repository restarts.
async fn keep_scope(coordinator: Arc<Coordinator>, mut held: store::Db) {
    loop {
        tokio::time::sleep(SCOPE_CHECK_EVERY).await;
        if held.ping().await.is_err()
            && let Ok(again) = store::hold_scope(&coordinator.repository, coordinator.scope).await
        {
            held = again;
        }
    }
}

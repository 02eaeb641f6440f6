//! Tells this coordinator's watchers of executions that another one has ended, in one query for them all.

use std::{sync::Arc, time::Duration};

use crate::{
    Changed, Coordinator,
    error::Result,
    store::{executions, unless_silent},
};

const POLL: Duration = Duration::from_millis(100);

pub async fn run(coordinator: Arc<Coordinator>) {
    let mut were_live = Vec::new();
    loop {
        tokio::time::sleep(POLL).await;
        if coordinator.executions_changed.receiver_count() > 0
            && let Ok(live) = unless_silent(live(&coordinator)).await
        {
            for ended in were_live.iter().filter(|id| live.binary_search(id).is_err()) {
                let _ = coordinator.executions_changed.send(Changed { execution: *ended, has_ended: true });
            }
            were_live = live;
        }
    }
}

async fn live(coordinator: &Coordinator) -> Result<Vec<i64>> {
    let mut live =
        executions::live(&mut *coordinator.repository.connection().await?, coordinator.scope).await?;
    live.sort_unstable();
    Ok(live)
}

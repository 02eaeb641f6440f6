//! Ends clean-ups that lead nowhere.

use std::time::{Duration, Instant};

use crate::{
    Coordinator,
    change::Change,
    error::{Error, Result},
    store::cleanups::{self, Cleanup},
};

/// How long a local command waits for its clean-ups before it exits.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);

impl Coordinator {
    /// For a process whose own workers are about to stop. What it cannot see to is for the next one to end.
    pub async fn finish_cleanups(&self) {
        let began = Instant::now();
        let finished = async {
            loop {
                let left = cleanups::under_way(&mut *self.repository.connection().await?, self.scope).await?;
                if left.is_empty() || began.elapsed() > PATIENCE {
                    return give_up(self, left).await;
                }
                tokio::time::sleep(POLL).await;
            }
        };
        let _ = tokio::time::timeout(2 * PATIENCE, finished).await;
    }
}

pub async fn end_stranded(coordinator: &Coordinator) -> Result<()> {
    let stranded =
        cleanups::stranded(&mut *coordinator.repository.connection().await?, coordinator.scope).await?;
    give_up(coordinator, stranded).await
}

async fn give_up(coordinator: &Coordinator, cleanups: Vec<Cleanup>) -> Result<()> {
    for Cleanup { id, execution, pool } in cleanups {
        let mut change = match Change::begin(coordinator, execution).await {
            // Another coordinator has ended it, and removed its execution too.
            Err(Error(failure)) if failure.kind == batchline_model::Kind::Invalid => continue,
            change => change?,
        };
        change.give_up_cleanup(id, &format!("no worker in pool `{pool}` dropped them in time")).await?;
        change.commit().await?;
    }
    Ok(())
}

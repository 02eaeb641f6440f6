//! Publishes ready tasks after the commit that made them so, and again if their messages were lost.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use batchline_proto::TaskMessage;
use prost::Message;

use super::{budget::Budget, window};
use crate::{
    Coordinator,
    error::Result,
    log::Event,
    store::{
        self, Lock,
        outbox::{self, Candidate},
    },
};

const POLL: Duration = Duration::from_millis(200);
/// A task that is unclaimed this long, with nothing waiting on its queue, has lost its message.
const LOST_AFTER_SECONDS: f64 = 2.0;
/// A queue that is never empty tells nothing. A second message does no harm.
const PRESUMED_LOST_AFTER_SECONDS: f64 = 30.0;

pub async fn run(coordinator: Arc<Coordinator>) {
    let mut lost = Vec::new();
    loop {
        // The sweeper reports an unreachable repository.
        match store::unless_silent(publish(&coordinator, std::mem::take(&mut lost))).await {
            Ok(Some(unclaimed)) => {
                lost = find_lost(&coordinator, &unclaimed).await;
                if lost.is_empty() {
                    let _ = tokio::time::timeout(POLL, coordinator.tasks_changed.notified()).await;
                }
            }
            Ok(None) | Err(_) => tokio::time::sleep(POLL).await,
        }
    }
}

/// Gives the tasks that have been unclaimed for a while, or `None` if the broker failed.
async fn publish(coordinator: &Coordinator, mut lost: Vec<i64>) -> Result<Option<Vec<Candidate>>> {
    let mut db = coordinator.repository.begin_redoable().await?;
    store::lock(&mut db, Lock::Dispatch { scope: coordinator.scope }).await?;
    let mut candidates = outbox::candidates(&mut db, coordinator.scope).await?;
    let mut budget = Budget::of(&mut db, coordinator.scope, &candidates).await?;
    let withdrawn = budget.count(&candidates);
    if !withdrawn.is_empty() {
        outbox::unmark(&mut db, &withdrawn).await?;
    }
    // A message is sent again only while its task still has its place.
    lost.retain(|id| {
        candidates.iter().any(|task| task.id == *id && task.in_flight) && !withdrawn.contains(id)
    });
    let chosen = [lost, window::choose(&candidates, &mut budget)].concat();
    let marked =
        if chosen.is_empty() { Vec::new() } else { outbox::mark_published(&mut db, &chosen).await? };
    db.commit().await?;

    let mut by_queue: BTreeMap<String, Vec<Vec<u8>>> = BTreeMap::new();
    for task in marked {
        by_queue
            .entry(task.kind.class().queue(&task.pool))
            .or_default()
            .push(TaskMessage::from(task).encode_to_vec());
    }
    for (queue, messages) in by_queue {
        let trouble = coordinator.queue.publish(&queue, messages).await.err().map(|error| error.to_string());
        let before = std::mem::replace(&mut *coordinator.broker_trouble(), trouble.clone());
        match (before, trouble) {
            (before, Some(trouble)) => {
                if before.is_none() {
                    Event::error(
                        "broker.lost",
                        format!("cannot publish: {trouble}; work waits for the broker"),
                    )
                    .emit();
                }
                return outbox::unmark(&mut *coordinator.repository.connection().await?, &chosen)
                    .await
                    .map(|()| None);
            }
            (Some(_), None) => Event::info("broker.back", "the broker takes messages again").emit(),
            (None, None) => {}
        }
    }
    candidates.retain(|task| {
        task.slots > 0 && task.unclaimed_seconds > Some(LOST_AFTER_SECONDS) && !chosen.contains(&task.id)
    });
    Ok(Some(candidates))
}

async fn find_lost(coordinator: &Coordinator, unclaimed: &[Candidate]) -> Vec<i64> {
    let (mut is_empty, mut lost) = (BTreeMap::new(), Vec::new());
    for task in unclaimed {
        let queue = task.kind.class().queue(&task.pool);
        if !is_empty.contains_key(&queue) {
            // If the broker cannot say, publishing finds out what is wrong with it.
            is_empty.insert(queue.clone(), coordinator.queue.depth(&queue).await.unwrap_or(0) == 0);
        }
        if is_empty[&queue] || task.unclaimed_seconds > Some(PRESUMED_LOST_AFTER_SECONDS) {
            lost.push(task.id);
        }
    }
    lost
}

//! From a message on the queue to an attempt.

use std::{sync::Arc, time::Duration};

use batchline_proto::{Class, TaskMessage};
use batchline_queue::Delivery;
use futures::StreamExt;
use prost::Message;
use tokio::{sync::Semaphore, time::timeout};

use crate::{Worker, attempt, faults};

/// Well inside the broker's own limit. From then on the task's lease alone covers it.
const ACK_AFTER: Duration = Duration::from_secs(20);
/// A task that should run alone does not wait for a long neighbour.
const WAIT_TO_RUN_ALONE: Duration = Duration::from_secs(10);

/// Returns when the worker drains. Messages that were not begun go back to the queue.
pub async fn take(worker: &Arc<Worker>, class: Class) {
    let slots = class.slots(worker.options.slots.into()) as u16;
    let mut deliveries = worker.options.queue.consume(&class.queue(&worker.options.pool), slots);
    let slots = Arc::new(Semaphore::new(slots.into()));
    let mut next = async || (slots.clone().acquire_owned().await.ok()).zip(deliveries.next().await);
    while let Some(Some((slot, delivery))) = worker.draining.run_until_cancelled(next()).await {
        let handled = handle(worker.clone(), delivery);
        worker.tasks.spawn(async move {
            handled.await;
            drop(slot);
        });
    }
}

async fn handle(worker: Arc<Worker>, delivery: Delivery) {
    let Ok(message) = TaskMessage::decode(delivery.body.as_slice()) else {
        tracing::warn!(event = "message.dropped", "dropped a message that is not a task");
        return delivery.ack().await;
    };
    let alone = match message.alone {
        true => timeout(WAIT_TO_RUN_ALONE, worker.floor.write()).await.ok(),
        false => None,
    };
    let _shared = if alone.is_none() { Some(worker.floor.read().await) } else { None };
    if worker.draining.is_cancelled() {
        return;
    }
    let mut attempt = std::pin::pin!(attempt::run(&worker, message.task));
    let has_ended = timeout(ACK_AFTER, &mut attempt).await.is_ok();
    faults::pass(faults::Moment::BeforeAck);
    delivery.ack().await;
    if !has_ended {
        attempt.await;
    }
}

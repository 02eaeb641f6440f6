use std::{fmt, sync::Arc};

use futures::{
    Stream, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A message in a consumer's hands. Dropping it unacked puts it back in its queue.
pub struct Delivery {
    pub body: Vec<u8>,
    unacked: Box<dyn Unacked>,
    _slot: Option<OwnedSemaphorePermit>,
}

/// A queue's hold on a delivered message, which it puts back when dropped.
pub(crate) trait Unacked: Send + Sync {
    fn ack(self: Box<Self>) -> BoxFuture<'static, ()>;
}

impl Delivery {
    pub(crate) fn new(body: Vec<u8>, unacked: impl Unacked + 'static) -> Self {
        Self { body, unacked: Box::new(unacked), _slot: None }
    }

    /// Removes the message from its queue. If the broker was lost meanwhile, the message comes again.
    pub async fn ack(self) {
        self.unacked.ack().await;
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery").field("body", &self.body).finish_non_exhaustive()
    }
}

/// Holds back `deliveries` while `limit` are in hand. A broker's own count starts afresh at each reconnection.
pub(crate) fn at_most(
    limit: u16,
    deliveries: impl Stream<Item = Delivery> + Send + 'static,
) -> BoxStream<'static, Delivery> {
    let slots = Arc::new(Semaphore::new(limit.max(1).into()));
    stream::unfold((slots, deliveries.boxed()), async |(slots, mut deliveries)| {
        let slot = slots.clone().acquire_owned().await.ok();
        let delivery = Delivery { _slot: slot, ..deliveries.next().await? };
        Some((delivery, (slots, deliveries)))
    })
    .boxed()
}

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{FutureExt, Stream, StreamExt, future::BoxFuture, stream};
use lapin::{
    Acker, Channel, Consumer,
    options::{
        BasicAckOptions, BasicCancelOptions, BasicConsumeOptions, BasicQosOptions, BasicRejectOptions,
        QueueDeclareOptions, QueueDeleteOptions,
    },
    types::{FieldTable, ShortString},
};
use tokio::{
    sync::mpsc::{self, UnboundedSender},
    time::{Instant, sleep, timeout},
};

use super::link::{DEADLINE, Fault, Link, declare};
use crate::{Delivery, delivery::Unacked};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const PROMPT: Duration = Duration::from_secs(1);
/// When a queue is deleted and made again at once, the broker keeps its consumers but delivers them nothing, and
/// does not say so. Hence a subscription that has been idle this long is replaced.
const IDLE_LIFE: Duration = Duration::from_secs(10);

/// What the consumers of one broker share: a connection, and whether its loss has been logged.
pub(super) struct Consumers {
    link: Link,
    lost: AtomicBool,
}

struct Subscription {
    channel: Arc<Channel>,
    consumer: Consumer,
}

struct Tag {
    acker: Acker,
    /// Closing the channel would put the message back, so each delivery keeps it open.
    _channel: Arc<Channel>,
}

impl Consumers {
    pub fn new(link: Link) -> Self {
        Self { link, lost: AtomicBool::new(false) }
    }

    pub fn start(self: &Arc<Self>, queue: String, prefetch: u16) -> impl Stream<Item = Delivery> + use<> {
        // The broker's prefetch bounds it.
        let (sender, mut receiver) = mpsc::unbounded_channel();
        tokio::spawn(self.clone().keep_consuming(queue, prefetch, sender));
        stream::poll_fn(move |context| receiver.poll_recv(context))
    }

    async fn keep_consuming(self: Arc<Self>, queue: String, prefetch: u16, out: UnboundedSender<Delivery>) {
        let mut pause = FIRST_PAUSE;
        while !out.is_closed() {
            let action = format!("consume queue {queue} of");
            let began = Instant::now();
            let subscribed = self.link.attempt(action, self.subscribe(&queue, prefetch)).await;
            let unanswered = subscribed.is_err() && began.elapsed() >= DEADLINE;
            let error = match subscribed {
                Err(error) => error.to_string(),
                Ok(mut subscription) => {
                    if self.lost.swap(false, Ordering::Relaxed) {
                        tracing::info!(event = "broker.back", queue, "the broker delivers again");
                    }
                    pause = FIRST_PAUSE;
                    let fault = tokio::select! {
                        fault = subscription.forward(&out) => fault,
                        () = out.closed() => None,
                    };
                    let Some(fault) = fault else {
                        subscription.cancel(&out).await;
                        continue;
                    };
                    fault.to_string()
                }
            };
            if !self.lost.swap(true, Ordering::Relaxed) {
                tracing::warn!(event = "broker.lost", queue, error, "lost the broker; trying again");
            }
            if unanswered {
                let _ = timeout(3 * DEADLINE, self.delete_if_lifeless(&queue)).await;
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// A broker that crashes just after making a quorum queue brings it back with no leader, for good. Such a
    /// queue looks empty and unused and never answers a consumer, and only deleting it mends it.
    ///
    /// Two deletions at once can leave RabbitMQ 4 unable to make the queue again, so an exclusive queue serves
    /// as a lock. A broker that is slow to give even that is only busy.
    async fn delete_if_lifeless(&self, queue: &str) -> Result<(), Fault> {
        let (began, lock) = (Instant::now(), ShortString::try_new(format!("{queue}.mending"))?);
        let channel = self.link.connection().await?.create_channel().await?;
        let exclusive = QueueDeclareOptions { exclusive: true, ..Default::default() };
        channel.queue_declare(lock.clone(), exclusive, FieldTable::default()).await?;
        if began.elapsed() < PROMPT {
            let found = declare(&channel, queue).await?;
            if found.message_count() == 0 && found.consumer_count() == 0 {
                channel.queue_delete(queue.into(), QueueDeleteOptions::default()).await?;
            }
        }
        channel.queue_delete(lock, QueueDeleteOptions::default()).await?;
        Ok(())
    }

    async fn subscribe(&self, queue: &str, prefetch: u16) -> Result<Subscription, Fault> {
        let channel = self.link.connection().await?.create_channel().await?;
        declare(&channel, queue).await?;
        channel.basic_qos(prefetch, BasicQosOptions { global: false }).await?;
        let options = BasicConsumeOptions::default();
        let consumer = channel.basic_consume(queue.into(), "".into(), options, FieldTable::default()).await?;
        Ok(Subscription { channel: Arc::new(channel), consumer })
    }
}

impl Subscription {
    /// Passes deliveries on until the subscription fails, or has been idle for too long.
    async fn forward(&mut self, out: &UnboundedSender<Delivery>) -> Option<Fault> {
        loop {
            let Ok(next) = timeout(IDLE_LIFE, self.consumer.next()).await else {
                let none_in_hand = Arc::strong_count(&self.channel) == 1;
                if none_in_hand {
                    return None;
                }
                continue;
            };
            match next {
                Some(Ok(message)) => {
                    let tag = Tag { acker: message.acker, _channel: self.channel.clone() };
                    // With nobody to receive it, it is dropped and so put back.
                    let _ = out.send(Delivery::new(message.data, tag));
                }
                Some(Err(error)) => return Some(error.into()),
                None => return Some("the broker ended the subscription".into()),
            }
        }
    }

    /// Stops deliveries, and passes on those that were already on their way.
    async fn cancel(mut self, out: &UnboundedSender<Delivery>) {
        let _ = timeout(DEADLINE, async {
            let _ = self.channel.basic_cancel(self.consumer.tag(), BasicCancelOptions::default()).await;
            self.forward(out).await
        })
        .await;
    }
}

impl Unacked for Tag {
    fn ack(self: Box<Self>) -> BoxFuture<'static, ()> {
        async move {
            let _ = timeout(DEADLINE, self.acker.ack(BasicAckOptions::default())).await;
        }
        .boxed()
    }
}

impl Drop for Tag {
    fn drop(&mut self) {
        // The first poll hands the request to the connection's own thread. After an ack it does nothing.
        let _ = self.acker.reject(BasicRejectOptions { requeue: true }).now_or_never();
    }
}

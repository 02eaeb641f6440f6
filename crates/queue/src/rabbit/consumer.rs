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
    },
    types::FieldTable,
};
use tokio::{
    sync::mpsc::{self, UnboundedSender},
    time::{sleep, timeout},
};

use super::link::{DEADLINE, Fault, Link, declare};
use crate::{Delivery, delivery::Unacked};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// What the consumers of one broker share: a connection, and whether its loss has been logged.
pub(super) struct Consumers {
    link: Link,
    lost: AtomicBool,
}

struct Subscription {
    channel: Channel,
    consumer: Consumer,
}

struct Tag {
    acker: Acker,
    /// Closing the channel would put the message back, so each delivery keeps it open.
    _channel: Channel,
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
            let error = match self.link.attempt(action, self.subscribe(&queue, prefetch)).await {
                Err(error) => error.to_string(),
                Ok(mut subscription) => {
                    if self.lost.swap(false, Ordering::Relaxed) {
                        tracing::info!(event = "broker.back", queue, "the broker delivers again");
                    }
                    pause = FIRST_PAUSE;
                    tokio::select! {
                        fault = subscription.forward(&out) => fault.to_string(),
                        () = out.closed() => return subscription.cancel(&out).await,
                    }
                }
            };
            if !self.lost.swap(true, Ordering::Relaxed) {
                tracing::warn!(event = "broker.lost", queue, error, "lost the broker; trying again");
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    async fn subscribe(&self, queue: &str, prefetch: u16) -> Result<Subscription, Fault> {
        let channel = self.link.connection().await?.create_channel().await?;
        declare(&channel, queue).await?;
        channel.basic_qos(prefetch, BasicQosOptions { global: false }).await?;
        let options = BasicConsumeOptions::default();
        let consumer = channel.basic_consume(queue.into(), "".into(), options, FieldTable::default()).await?;
        Ok(Subscription { channel, consumer })
    }
}

impl Subscription {
    /// Passes deliveries on until the subscription ends, and says why it did.
    async fn forward(&mut self, out: &UnboundedSender<Delivery>) -> Fault {
        loop {
            match self.consumer.next().await {
                Some(Ok(message)) => {
                    let tag = Tag { acker: message.acker, _channel: self.channel.clone() };
                    // With nobody to receive it, it is dropped and so put back.
                    let _ = out.send(Delivery::new(message.data, tag));
                }
                Some(Err(error)) => return error.into(),
                None => return "the broker ended the subscription".into(),
            }
        }
    }

    /// Stops deliveries, and puts back those that were already on their way.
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

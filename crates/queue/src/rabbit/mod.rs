mod consumer;
mod link;
mod publisher;

use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;

use self::{consumer::Consumers, link::Link, publisher::Publisher};
use crate::{Delivery, Error, Queue, delivery::at_most};

/// Durable quorum queues on a RabbitMQ broker.
///
/// Publishing and consuming have a connection each, since a broker short of memory or disk stops reading from
/// a connection that publishes, acks included.
pub struct Rabbit {
    publisher: Publisher,
    consumers: Arc<Consumers>,
}

impl Rabbit {
    /// Fails within seconds if the broker is unreachable or refuses. Later failures are mended as they come.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::connect_trusting(url, None).await
    }

    /// For an `amqps://` URL. The `authority`, as PEM, is trusted beside the system's.
    pub async fn connect_trusting(url: &str, authority: Option<&str>) -> Result<Self, Error> {
        let publishing = Link::new(url, authority, "batchline publisher")?;
        publishing.attempt("connect to", publishing.connection()).await?;
        let consumers = Consumers::new(Link::new(url, authority, "batchline consumer")?);
        Ok(Self { publisher: Publisher::new(publishing), consumers: Arc::new(consumers) })
    }
}

#[async_trait]
impl Queue for Rabbit {
    async fn publish(&self, queue: &str, messages: Vec<Vec<u8>>) -> Result<(), Error> {
        self.publisher.publish(queue, &messages).await
    }

    async fn depth(&self, queue: &str) -> Result<u32, Error> {
        self.publisher.depth(queue).await
    }

    fn consume(&self, queue: &str, prefetch: u16) -> BoxStream<'static, Delivery> {
        at_most(prefetch, self.consumers.start(queue.to_owned(), prefetch.max(1)))
    }
}

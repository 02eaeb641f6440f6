//! Delivery of opaque messages, at least once and in no promised order: by RabbitMQ, or within one process.

mod delivery;
mod error;
mod memory;
mod rabbit;

use async_trait::async_trait;
pub use delivery::Delivery;
pub use error::Error;
use futures::stream::BoxStream;
pub use memory::Memory;
pub use rabbit::Rabbit;

/// Named queues, each made when it is first used.
#[async_trait]
pub trait Queue: Send + Sync {
    /// Succeeds only once the broker has confirmed every message; after a failure some may still arrive. A
    /// broker that is blocked or silent gives an error within seconds.
    async fn publish(&self, queue: &str, messages: Vec<Vec<u8>>) -> Result<(), Error>;

    /// Messages waiting, not counting those delivered and unacked.
    async fn depth(&self, queue: &str) -> Result<u32, Error>;

    /// Deliveries, at most `prefetch` (at least one) unacked at once. The stream never ends: it waits out any
    /// failure. Dropping it stops new deliveries, while those already handed out can still be acked.
    fn consume(&self, queue: &str, prefetch: u16) -> BoxStream<'static, Delivery>;
}

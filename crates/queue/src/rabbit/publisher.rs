use std::{collections::HashSet, time::Duration};

use futures::future::try_join_all;
use lapin::{
    BasicProperties, Channel, Confirmation,
    options::{BasicPublishOptions, ConfirmSelectOptions},
};
use tokio::sync::{Mutex, Semaphore};

use super::link::{Fault, Link, declare};
use crate::Error;

const PERSISTENT: u8 = 2;
const MAX_LANES: usize = 16;
const RESEND_AFTER: Duration = Duration::from_millis(50);

pub(super) struct Publisher {
    link: Link,
    idle: Mutex<Vec<Lane>>,
    turns: Semaphore,
}

/// A channel that serves one call at a time, since a returned message does not say which publish it answers.
/// It is used again only after a success.
struct Lane {
    channel: Channel,
    declared: HashSet<String>,
}

impl Publisher {
    pub fn new(link: Link) -> Self {
        Self { link, idle: Mutex::default(), turns: Semaphore::new(MAX_LANES) }
    }

    pub async fn publish(&self, queue: &str, messages: &[Vec<u8>]) -> Result<(), Error> {
        let exchange = async {
            let _turn = self.turns.acquire().await?;
            let mut lane = self.lane().await?;
            let mut left: Vec<_> = messages.iter().map(Vec::as_slice).collect();
            if lane.declared.contains(queue) {
                left = lane.send(queue, left).await?;
            }
            // A queue that someone else is still making can be declared before it takes messages.
            while !left.is_empty() {
                declare(&lane.channel, queue).await?;
                lane.declared.insert(queue.to_owned());
                left = lane.send(queue, left).await?;
                if !left.is_empty() {
                    tokio::time::sleep(RESEND_AFTER).await;
                }
            }
            self.idle.lock().await.push(lane);
            Ok(())
        };
        self.link.attempt(format!("publish to queue {queue} of"), exchange).await
    }

    pub async fn depth(&self, queue: &str) -> Result<u32, Error> {
        let exchange = async {
            let _turn = self.turns.acquire().await?;
            let lane = self.lane().await?;
            let depth = declare(&lane.channel, queue).await?.message_count();
            self.idle.lock().await.push(lane);
            Ok(depth)
        };
        self.link.attempt(format!("measure queue {queue} of"), exchange).await
    }

    async fn lane(&self) -> Result<Lane, Fault> {
        let connection = self.link.connection().await?;
        if connection.status().blocked() {
            return Err("it is short of memory or disk, and blocks publishers".into());
        }
        while let Some(lane) = self.idle.lock().await.pop() {
            if lane.channel.status().connected() {
                return Ok(lane);
            }
        }
        let channel = connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok(Lane { channel, declared: HashSet::new() })
    }
}

impl Lane {
    /// Sends every message before waiting for any confirm. Gives those that the broker did not take.
    async fn send<'m>(&self, queue: &str, messages: Vec<&'m [u8]>) -> Result<Vec<&'m [u8]>, Fault> {
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
        let confirms = messages.iter().map(|body| {
            let sent = self.channel.basic_publish("".into(), queue.into(), options, body, properties.clone());
            async { sent.await?.await }
        });
        let answered = try_join_all(confirms).await?.into_iter().zip(&messages);
        Ok(answered
            .filter(|(answer, _)| !matches!(answer, Confirmation::Ack(None)))
            .map(|(_, body)| *body)
            .collect())
    }
}

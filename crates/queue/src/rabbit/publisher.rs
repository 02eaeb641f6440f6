use std::collections::HashSet;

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
            let sent = lane.declared.contains(queue) && lane.send(queue, messages).await?;
            if !sent {
                declare(&lane.channel, queue).await?;
                lane.declared.insert(queue.to_owned());
                if !lane.send(queue, messages).await? {
                    return Err("it returned a message as unroutable".into());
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
    /// Sends every message before waiting for any confirm. False if one came back for want of the queue.
    async fn send(&self, queue: &str, messages: &[Vec<u8>]) -> Result<bool, Fault> {
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
        let confirms = messages.iter().map(|body| {
            let sent = self.channel.basic_publish("".into(), queue.into(), options, body, properties.clone());
            async { sent.await?.await }
        });
        let mut routed = true;
        for confirmation in try_join_all(confirms).await? {
            match confirmation {
                Confirmation::Ack(returned) => routed &= returned.is_none(),
                _ => return Err("it did not accept a message".into()),
            }
        }
        Ok(routed)
    }
}

//! What the harness does to the queues, over AMQP.

use batchline_proto::{Class, TaskMessage};
use batchline_queue::{Queue, Rabbit};
use lapin::{Connection, ConnectionProperties};
use prost::Message;

const POOL: &str = "default";

/// Gives how many messages were waiting. A queue that does not exist has none.
pub async fn purge(url: &str) -> u32 {
    let (connection, mut purged) = (connect(url).await, 0);
    for class in Class::ALL {
        let channel = connection.create_channel().await.unwrap();
        purged += channel.queue_purge(class.queue(POOL).into(), Default::default()).await.unwrap_or(0);
    }
    purged
}

pub async fn delete_queues(url: &str) {
    let connection = connect(url).await;
    let channel = connection.create_channel().await.unwrap();
    for class in Class::ALL {
        channel.queue_delete(class.queue(POOL).into(), Default::default()).await.unwrap();
    }
}

async fn connect(url: &str) -> Connection {
    Connection::connect(url, ConnectionProperties::default()).await.unwrap()
}

/// To both queues, so that a worker whose chunks hold all its slots gets them too. False if the broker refused.
pub async fn publish(url: &str, messages: &[Vec<u8>]) -> bool {
    let Ok(queue) = Rabbit::connect(url).await else { return false };
    for class in Class::ALL {
        if queue.publish(&class.queue(POOL), messages.to_vec()).await.is_err() {
            return false;
        }
    }
    true
}

pub fn message(task: i64) -> Vec<u8> {
    TaskMessage { task, ..TaskMessage::default() }.encode_to_vec()
}

pub fn garbage() -> Vec<Vec<u8>> {
    vec![vec![], b"not a task".into(), vec![0xff; 70_000], message(-1), message(i64::MAX)]
}

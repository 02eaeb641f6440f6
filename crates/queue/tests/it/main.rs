mod contract;
mod outages;

use batchline_queue::{Delivery, Queue};
use batchline_testkit::{DEADLINE, eventually};
use futures::{StreamExt, stream::BoxStream};

async fn next(deliveries: &mut BoxStream<'static, Delivery>) -> Delivery {
    tokio::time::timeout(DEADLINE, deliveries.next()).await.expect("a delivery").expect("an endless stream")
}

async fn depth_becomes(queue: &dyn Queue, name: &str, depth: u32) {
    eventually(&format!("depth {depth}"), async || (queue.depth(name).await.ok()? == depth).then_some(()))
        .await;
}

fn numbered(count: u8) -> Vec<Vec<u8>> {
    (0..count).map(|number| vec![number]).collect()
}

//! What every implementation must do.

use std::time::{Duration, Instant};

use batchline_queue::{Memory, Queue, Rabbit};
use futures::{FutureExt, StreamExt, future::join_all};

use crate::{depth_becomes, next, numbered};

macro_rules! for_both {
    ($($test:ident),*) => {$(
        mod $test {
            use super::*;

            #[tokio::test]
            async fn memory() {
                $test(&Memory::default()).await;
            }

            #[tokio::test]
            async fn rabbit() {
                $test(&Rabbit::connect(&batchline_testkit::Rabbit::shared().vhost()).await.unwrap()).await;
            }
        }
    )*};
}

for_both!(
    consumers_share_each_message_once,
    prefetch_bounds_the_unacked,
    a_dropped_delivery_comes_again,
    deliveries_outlive_their_stream,
    a_round_trip_is_quick
);

async fn consumers_share_each_message_once(queue: &dyn Queue) {
    queue.publish("other", vec![vec![]]).await.unwrap();
    let mut deliveries = futures::stream::select(queue.consume("q", 3), queue.consume("q", 3)).boxed();
    for published in join_all(numbered(200).chunks(5).map(|batch| queue.publish("q", batch.to_vec()))).await {
        published.unwrap();
    }
    let mut bodies = Vec::new();
    for _ in 0..200 {
        let delivery = next(&mut deliveries).await;
        bodies.push(delivery.body.clone());
        delivery.ack().await;
    }
    bodies.sort();
    assert_eq!(bodies, numbered(200));
    assert_eq!((queue.depth("q").await.unwrap(), queue.depth("other").await.unwrap()), (0, 1));
}

async fn prefetch_bounds_the_unacked(queue: &dyn Queue) {
    queue.publish("q", numbered(5)).await.unwrap();
    assert_eq!(queue.depth("q").await.unwrap(), 5);
    let mut deliveries = queue.consume("q", 2);
    let (first, _second) = (next(&mut deliveries).await, next(&mut deliveries).await);
    assert_eq!(queue.depth("q").await.unwrap(), 3);
    assert!(deliveries.next().now_or_never().is_none());
    first.ack().await;
    let third = next(&mut deliveries).await;
    assert_eq!((third.body.as_slice(), queue.depth("q").await.unwrap()), (&[2][..], 2));
}

/// More often than RabbitMQ 4 allows by default.
async fn a_dropped_delivery_comes_again(queue: &dyn Queue) {
    queue.publish("q", numbered(1)).await.unwrap();
    let mut deliveries = queue.consume("q", 1);
    for _ in 0..25 {
        assert_eq!(next(&mut deliveries).await.body, [0]);
    }
}

async fn deliveries_outlive_their_stream(queue: &dyn Queue) {
    queue.publish("q", numbered(6)).await.unwrap();
    let mut deliveries = queue.consume("q", 4);
    let (acked, dropped) = (next(&mut deliveries).await, next(&mut deliveries).await);
    drop(deliveries);
    depth_becomes(queue, "q", 4).await;
    acked.ack().await;
    drop(dropped);
    depth_becomes(queue, "q", 5).await;

    let rest: Vec<_> = queue.consume("q", 10).take(5).collect().await;
    let mut bodies: Vec<_> = rest.iter().map(|delivery| delivery.body.clone()).collect();
    bodies.sort();
    assert_eq!(bodies, numbered(6)[1..]);
}

/// Nagle's algorithm would add 40 ms to every trip, so the best one tells even on a busy machine.
async fn a_round_trip_is_quick(queue: &dyn Queue) {
    let mut deliveries = queue.consume("q", 4);
    let mut trips = Vec::new();
    for _ in 0..50 {
        let began = Instant::now();
        queue.publish("q", numbered(1)).await.unwrap();
        let delivery = next(&mut deliveries).await;
        trips.push(began.elapsed());
        delivery.ack().await;
    }
    trips.sort();
    println!("publish to delivery: best {:?}, median {:?}", trips[0], trips[25]);
    assert!(trips[0] < Duration::from_millis(30), "{trips:?}");
}

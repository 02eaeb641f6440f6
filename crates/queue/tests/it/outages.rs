//! What RabbitMQ's failures look like from outside.

use std::{
    net::TcpListener,
    sync::{Arc, Mutex},
};

use batchline_queue::{Delivery, Queue, Rabbit};
use batchline_testkit::{self as testkit, eventually, free_port};
use futures::stream::BoxStream;
use tracing_subscriber::{Layer, layer::Context, prelude::*};

use crate::{depth_becomes, next, numbered};

/// Collects the `event` fields that are logged.
#[derive(Clone, Default)]
struct Events(Arc<Mutex<Vec<String>>>);

impl<S: tracing::Subscriber> Layer<S> for Events {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, S>) {
        event.record(&mut |field: &tracing::field::Field, value: &dyn std::fmt::Debug| {
            if field.name() == "event" {
                self.0.lock().unwrap().push(format!("{value:?}").replace('"', ""));
            }
        });
    }
}

async fn in_background(broker: &Arc<testkit::Rabbit>, act: impl FnOnce(&testkit::Rabbit) + Send + 'static) {
    let broker = broker.clone();
    tokio::task::spawn_blocking(move || act(&broker)).await.unwrap();
}

async fn drain_until(deliveries: &mut BoxStream<'static, Delivery>, body: &[u8]) {
    let mut found = false;
    while !found {
        let delivery = next(deliveries).await;
        found = delivery.body == body;
        delivery.ack().await;
    }
}

/// One test, since each broker takes seconds to boot.
#[tokio::test]
async fn rides_out_a_crash_a_wipe_and_an_alarm() {
    let events = Events::default();
    // With only this thread's subscriber, tracing turns off for good any event that another test's thread logs first.
    tracing_subscriber::registry().init();
    let _logging = tracing_subscriber::registry().with(events.clone()).set_default();
    let broker = Arc::new(testkit::Rabbit::start());
    let queue = Rabbit::connect(&broker.url()).await.unwrap();
    let mut deliveries = queue.consume("q", 1);

    // So soon after the queue was made, the crash usually leaves it with no leader.
    queue.publish("q", numbered(1)).await.unwrap();
    let stale = next(&mut deliveries).await;
    in_background(&broker, |broker| broker.kill()).await;
    assert!(!queue.publish("q", numbered(1)).await.unwrap_err().is_refusal());
    in_background(&broker, |broker| broker.restart()).await;
    stale.ack().await;
    eventually("the consumer to be back", async || (events.0.lock().unwrap().len() > 1).then_some(())).await;
    queue.publish("q", vec![b"restarted".into()]).await.unwrap();
    drain_until(&mut deliveries, b"restarted").await;
    assert_eq!(*events.0.lock().unwrap(), ["broker.lost", "broker.back"]);

    in_background(&broker, |broker| broker.wipe()).await;
    queue.publish("q", vec![b"wiped".into()]).await.unwrap();
    drain_until(&mut deliveries, b"wiped").await;

    queue.publish("q", numbered(2)).await.unwrap();
    let first = next(&mut deliveries).await;
    in_background(&broker, |broker| drop(broker.ctl(&["set_vm_memory_high_watermark", "0"]))).await;
    eventually("publishing to fail", async || queue.publish("idle", numbered(1)).await.err()).await;
    first.ack().await;
    assert_eq!(next(&mut deliveries).await.body, [1]);
    in_background(&broker, |broker| drop(broker.ctl(&["set_vm_memory_high_watermark", "0.4"]))).await;
    eventually("publishing to work", async || queue.publish("last", numbered(1)).await.ok()).await;
    depth_becomes(&queue, "last", 1).await;
}

#[tokio::test]
async fn a_failed_connect_says_why_without_the_password() {
    let url = testkit::Rabbit::shared().url();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    for (url, refusal, words) in [
        (url.replace(":guest", ":hunter2"), true, "user, password"),
        (url.replace("%2f", "missing"), true, "virtual host"),
        ("guest:hunter2@127.0.0.1".into(), true, "not of the form"),
        (url.replace("amqp:", "amqps:"), true, "TLS"),
        (format!("amqp://guest:hunter2@127.0.0.1:{}", free_port()), false, "127.0.0.1"),
        (format!("amqp://guest:hunter2@{}", silent.local_addr().unwrap()), false, "no answer"),
    ] {
        let error = Rabbit::connect(&url).await.err().expect(&url);
        assert_eq!(error.is_refusal(), refusal, "{error}");
        assert!(error.to_string().contains(words) && !format!("{error:?}").contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn an_overlong_queue_name_is_an_error() {
    let queue = Rabbit::connect(&testkit::Rabbit::shared().vhost()).await.unwrap();
    assert!(queue.publish(&"q".repeat(256), numbered(1)).await.is_err());
}

#[tokio::test]
async fn a_deleted_queue_is_made_again() {
    let broker = testkit::Rabbit::shared();
    let url = broker.vhost();
    let delete = |name| broker.ctl(&["delete_queue", "-p", url.rsplit('/').next().unwrap(), name]);
    let queue = Rabbit::connect(&url).await.unwrap();

    queue.publish("q", numbered(3)).await.unwrap();
    delete("q");
    queue.publish("q", numbered(1)).await.unwrap();
    assert_eq!(queue.depth("q").await.unwrap(), 1);

    let mut deliveries = queue.consume("q", 1);
    next(&mut deliveries).await.ack().await;
    delete("q");
    queue.publish("q", vec![b"deleted".into()]).await.unwrap();
    drain_until(&mut deliveries, b"deleted").await;
}

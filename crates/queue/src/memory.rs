use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use async_trait::async_trait;
use futures::{
    FutureExt,
    future::{self, BoxFuture},
    stream::{self, BoxStream},
};
use tokio::sync::Notify;

use crate::{
    Delivery, Error, Queue,
    delivery::{Unacked, at_most},
};

/// Queues within one process.
#[derive(Default)]
pub struct Memory {
    queues: Mutex<HashMap<String, Arc<Waiting>>>,
}

#[derive(Default)]
struct Waiting {
    messages: Mutex<VecDeque<Vec<u8>>>,
    arrival: Notify,
}

struct Taken {
    from: Arc<Waiting>,
    body: Option<Vec<u8>>,
}

impl Memory {
    fn waiting(&self, queue: &str) -> Arc<Waiting> {
        lock(&self.queues).entry(queue.to_owned()).or_default().clone()
    }
}

#[async_trait]
impl Queue for Memory {
    async fn publish(&self, queue: &str, messages: Vec<Vec<u8>>) -> Result<(), Error> {
        let waiting = self.waiting(queue);
        lock(&waiting.messages).extend(messages);
        waiting.arrival.notify_waiters();
        Ok(())
    }

    async fn depth(&self, queue: &str) -> Result<u32, Error> {
        Ok(lock(&self.waiting(queue).messages).len().try_into().unwrap_or(u32::MAX))
    }

    fn consume(&self, queue: &str, prefetch: u16) -> BoxStream<'static, Delivery> {
        let deliveries = stream::unfold(self.waiting(queue), async |waiting| {
            let body = waiting.take().await;
            let taken = Taken { from: waiting.clone(), body: Some(body.clone()) };
            Some((Delivery::new(body, taken), waiting))
        });
        at_most(prefetch, deliveries)
    }
}

impl Waiting {
    async fn take(&self) -> Vec<u8> {
        loop {
            // Made before looking, so that an arrival in between is not missed.
            let arrival = self.arrival.notified();
            if let Some(body) = lock(&self.messages).pop_front() {
                return body;
            }
            arrival.await;
        }
    }
}

impl Unacked for Taken {
    fn ack(mut self: Box<Self>) -> BoxFuture<'static, ()> {
        self.body = None;
        future::ready(()).boxed()
    }
}

impl Drop for Taken {
    fn drop(&mut self) {
        if let Some(body) = self.body.take() {
            lock(&self.from.messages).push_front(body);
            self.from.arrival.notify_waiters();
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! The worker: it takes tasks from the queue, does them, and reports. It keeps nothing, and never touches
//! the repository.

mod attempt;
mod calls;
mod chunk;
mod commit;
mod components;
mod control;
mod faults;
mod heartbeat;
mod host;
mod intake;
mod limits;
mod monitor;
mod pieces;
mod records;
mod spans;
mod split;
mod used;
mod writers;

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use batchline_api::{Registry, Resources, Result};
use batchline_proto::{Class, Link};
use batchline_queue::Queue;
pub use monitor::Monitor;
use tokio::{sync::RwLock, time::timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use uuid::Uuid;

/// A worker waits for a coordinator for as long as it lives.
const PATIENCE: Duration = Duration::MAX;
/// The end of the grace period is kept for giving tasks back.
const HAND_BACK_MAX: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Options {
    pub link: Link,
    pub queue: Arc<dyn Queue>,
    pub registry: Registry,
    pub resources: Arc<Resources>,
    /// For people.
    pub name: String,
    pub pool: String,
    pub slots: u16,
    pub grace: Duration,
    pub monitor: Option<Arc<Monitor>>,
}

struct Worker {
    options: Options,
    id: Uuid,
    steps: components::Cache,
    held: heartbeat::Held,
    limits: Arc<limits::Limits>,
    /// Shared by every task, and held alone by one that is suspected of killing workers.
    floor: RwLock<()>,
    tasks: TaskTracker,
    /// A coordinator has answered a heartbeat, and so would notice this worker's death at once.
    joined: CancellationToken,
    /// Take nothing new, and finish what is in hand.
    draining: CancellationToken,
    /// Drop what is in hand.
    aborting: CancellationToken,
}

/// Works until `shutdown`, and returns within the grace period after it. Fails only if it is turned away.
pub async fn work(options: Options, shutdown: CancellationToken) -> Result<()> {
    let worker = Arc::new(Worker {
        limits: Arc::new(limits::Limits::new(options.resources.clone())),
        options,
        id: Uuid::new_v4(),
        steps: components::Cache::default(),
        held: heartbeat::Held::default(),
        floor: RwLock::default(),
        tasks: TaskTracker::new(),
        joined: CancellationToken::new(),
        draining: shutdown,
        aborting: CancellationToken::new(),
    });
    let ended = CancellationToken::new();
    let lifetime = async {
        worker.draining.run_until_cancelled(worker.joined.cancelled()).await;
        futures::future::join_all(Class::ALL.map(|class| intake::take(&worker, class))).await;
        worker.show_ready(false);
        worker.drain().await;
        ended.cancel();
        Ok(())
    };
    tokio::try_join!(lifetime, heartbeat::beat(&worker, &ended)).map(drop)
}

impl Worker {
    fn show_ready(&self, is_attended: bool) {
        if let Some(monitor) = &self.options.monitor {
            monitor.set_ready(is_attended && !self.draining.is_cancelled());
        }
    }

    async fn drain(&self) {
        self.tasks.close();
        let hand_back = HAND_BACK_MAX.min(self.options.grace / 2);
        if timeout(self.options.grace - hand_back, self.tasks.wait()).await.is_err() {
            self.aborting.cancel();
            let _ = timeout(hand_back / 2, self.tasks.wait()).await;
        }
    }
}

/// A panic in one task must not fail the others.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

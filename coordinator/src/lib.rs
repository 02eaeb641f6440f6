//! The coordinator: it keeps the job repository, gives out tasks and answers clients.
//!
//! Nothing that matters is held in memory, so any number may serve one repository.

pub mod access;
mod change;
mod cleanups;
mod cluster;
mod definitions;
mod duties;
mod error;
mod launch;
mod limits;
mod log;
mod metrics;
mod phase;
mod replay;
mod retention;
mod schedules;
mod service;
mod spans;
mod store;
mod timeline;
pub mod tls;
mod turn;
mod view;
pub mod web;

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, atomic::AtomicBool},
};

use batchline_model::{Failure, Limit, Located, Scope, schedule::Evaluator};
use batchline_queue::Queue;
pub use phase::Phase;
pub use service::serve;
use tokio::sync::{Notify, broadcast};
use tokio_util::sync::CancellationToken;

use crate::{definitions::Definitions, store::Repository};

/// Decides a `when` or an `expect`: whether it holds, and its sides for a message.
pub type Conditions = fn(&Located<String>, &Scope) -> Result<(bool, String), Failure>;

/// Whose executions a coordinator starts and dispatches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The cluster's, together with any other coordinator.
    Cluster,
    /// Those of this process alone.
    Local,
}

const CLUSTER_SCOPE: i64 = 0;
const CHANGES_BUFFERED: usize = 1024;

#[derive(Clone, Copy)]
struct Changed {
    execution: i64,
    has_ended: bool,
}

pub struct Coordinator {
    repository: Repository,
    queue: Arc<dyn Queue>,
    scope: i64,
    conditions: Conditions,
    evaluator: Evaluator,
    definitions: Definitions,
    has_duties: AtomicBool,
    /// The signals are only shortcuts: whoever waits on one also polls.
    tasks_changed: Notify,
    turns_changed: Notify,
    calls_given_back: Notify,
    execution_ended: Notify,
    executions_changed: broadcast::Sender<Changed>,
    lines: limits::pace::Lines,
    counters: metrics::Counters,
    broker_trouble: Mutex<Option<String>>,
    stopping: CancellationToken,
}

impl Coordinator {
    /// Connects and migrates. It answers calls, but gives out no work until [`Coordinator::start_duties`].
    pub async fn connect(
        database_url: &str,
        queue: Arc<dyn Queue>,
        role: Role,
        conditions: Conditions,
        evaluator: Evaluator,
    ) -> Result<Arc<Coordinator>, Failure> {
        let coordinator = Arc::new(Coordinator {
            repository: Repository::open(database_url).await.map_err(|error| error.0)?,
            queue,
            scope: if role == Role::Cluster { CLUSTER_SCOPE } else { rand::random_range(1..i64::MAX) },
            conditions,
            evaluator,
            definitions: Definitions::default(),
            has_duties: AtomicBool::new(false),
            tasks_changed: Notify::new(),
            turns_changed: Notify::new(),
            calls_given_back: Notify::new(),
            execution_ended: Notify::new(),
            executions_changed: broadcast::Sender::new(CHANGES_BUFFERED),
            lines: Default::default(),
            counters: metrics::Counters::new().map_err(|error| error.0)?,
            broker_trouble: Mutex::default(),
            stopping: CancellationToken::new(),
        });
        duties::start_sweeping(&coordinator).await.map_err(|error| error.0)?;
        Ok(coordinator)
    }

    /// Stores the limits of this coordinator's resources file. Workers bring those of their own.
    pub async fn declare(&self, declared: &BTreeMap<String, Limit>) -> Result<(), Failure> {
        limits::declare(self, declared).await.map_err(|error| error.0)
    }

    pub async fn start_duties(self: &Arc<Self>) -> Result<(), Failure> {
        duties::start(self).await.map_err(|error| error.0)
    }

    /// Where the repository is, with no password.
    pub fn repository_address(&self) -> String {
        self.repository.address()
    }

    /// Ends the duties and the open streams, and lets [`serve`] return once calls in hand are answered.
    pub fn stop(&self) {
        self.stopping.cancel();
    }

    pub async fn close(&self) {
        self.stop();
        self.repository.close().await;
    }

    fn broker_trouble(&self) -> MutexGuard<'_, Option<String>> {
        locked(&self.broker_trouble)
    }
}

/// A panic in one call must not fail the others.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

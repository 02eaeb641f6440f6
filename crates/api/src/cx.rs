use std::{sync::Arc, time::Duration};

use uuid::{Builder, Uuid};
use xxhash_rust::xxh3::xxh3_128;

use crate::{Identity, Key, Result, Scope, async_trait};

/// What a component knows of the task that it serves.
#[derive(Clone)]
pub struct Cx {
    /// The step's work within an instance. The same across restarts.
    pub step_run: Uuid,
    /// A write may commit only while the step run's fence stands at exactly this.
    pub epoch: i64,
    /// This attempt.
    pub claim: Uuid,
    /// Names this attempt to other systems, in at most 63 ASCII letters, digits, spaces and dashes.
    pub tag: String,
    pub scope: Arc<Scope>,
    /// The most rows that a chunk should hold.
    pub chunk_rows: usize,
    /// Once a chunk has more bad rows than this it fails, and no more need be found.
    pub skip_limit: u64,
    /// The job says `ordered: true`, so even the rows within a chunk must take effect in order.
    pub ordered: bool,
    /// The rows are ones that an earlier run skipped.
    pub is_replay: bool,
    /// Only the first rows will be read, so a survey should not go through the whole input.
    pub is_preview: bool,
    /// When a step opens, its survey's.
    pub inputs: Vec<String>,
    /// The chunk in hand, as its reader cut it. Origins count within it, even if it is written in pieces.
    pub chunk: Key,
    /// That chunk's, once it is read.
    pub identity: Option<Identity>,
    pub host: Arc<dyn Host>,
}

/// What the engine does for a component.
#[async_trait]
pub trait Host: Send + Sync {
    /// Of these tags, the ones that name an attempt of this cluster whose lease is dead. What such an
    /// attempt holds may be taken from it. Any other text is passed over.
    async fn dead_attempts(&self, tags: &[String]) -> Result<Vec<String>>;

    /// Tells users what this task waits for, as in `a lock held by backend 4711`, or that it goes on.
    fn waiting_for(&self, what: Option<String>);

    /// Waits until the limits allow one call, a retry as much as a first try. Ask for more than
    /// `calls.at_once` at a time, so that the engine can see how many are wanted.
    async fn permit(&self, _calls: &Calls) -> Result<Permit> {
        Ok(Box::new(()))
    }

    /// Keeps every worker from calling the resource for so long, as after a 429.
    fn hold_off(&self, _calls: &Calls, _pause: Duration) {}

    /// The next few of this step run's committed chunks in input order, from the one after `after`, each with
    /// the claim of the attempt that counts. None at their end.
    async fn committed(&self, _after: Option<Key>) -> Result<Vec<(Key, Uuid)>> {
        Ok(Vec::new())
    }

    /// The next few pieces of a stage in input order, from the one after `after`. None at its end.
    async fn staged(&self, stage: &str, after: Option<i64>) -> Result<Vec<Staged>>;

    /// The bytes that a writer's commit gave for one piece.
    async fn staged_bytes(&self, piece: i64) -> Result<Vec<u8>>;
}

/// One component's calls to a resource whose limits count calls.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Calls {
    pub resource: String,
    /// Tells the step's components apart. Its line in the job file will do.
    pub lane: u32,
    /// For the whole step, over all workers.
    pub at_once: u32,
}

/// To be dropped when the call has ended.
pub type Permit = Box<dyn Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Staged {
    pub piece: i64,
    pub rows: u64,
    /// Its first eight bytes, which are alike for pieces with the same columns.
    pub kind: u64,
}

impl Cx {
    /// With `step_run` and `chunk`, this names a row alike in every attempt and restart.
    pub fn row_id(&self, origin: u32) -> u64 {
        self.identity.as_ref().map_or(origin.into(), |identity| identity(origin))
    }

    /// Names a chunk, or some of its rows, alike in every attempt and restart.
    pub fn idempotency_key(&self, chunk: Key, row_ids: impl IntoIterator<Item = u64>) -> Uuid {
        let mut named = [&self.step_run.as_bytes()[..], &chunk.to_be_bytes()].concat();
        named.extend(row_ids.into_iter().flat_map(u64::to_be_bytes));
        Builder::from_random_bytes(xxh3_128(&named).to_be_bytes()).into_uuid()
    }

    /// For trying a component with no engine around it: a new step run, at its first epoch.
    pub fn detached(scope: Scope) -> Cx {
        let (step_run, claim) = (Uuid::new_v4(), Uuid::new_v4());
        let (tag, scope) = (format!("batchline {claim}"), Arc::new(scope));
        Cx {
            step_run,
            epoch: 1,
            claim,
            tag,
            scope,
            chunk_rows: 50_000,
            skip_limit: 0,
            ordered: false,
            is_replay: false,
            is_preview: false,
            inputs: Vec::new(),
            chunk: 0,
            identity: None,
            host: Arc::new(Detached),
        }
    }
}

struct Detached;

#[async_trait]
impl Host for Detached {
    async fn dead_attempts(&self, _: &[String]) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn waiting_for(&self, _: Option<String>) {}

    async fn staged(&self, _: &str, _: Option<i64>) -> Result<Vec<Staged>> {
        Ok(Vec::new())
    }

    async fn staged_bytes(&self, _: i64) -> Result<Vec<u8>> {
        Err(crate::Failure::fatal("stages are kept by a coordinator, and there is none"))
    }
}

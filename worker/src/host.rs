//! What the engine does for a component.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use batchline_api::{Calls, Failure, Host, Key, Permit, Result, Staged, async_trait};
use batchline_proto::{Claims, GetStagedRequest, Link, ListCommittedRequest, ListStagedRequest};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::{PATIENCE, calls::Gate, faults, heartbeat::Lease, limits::Limits, locked};

pub struct EngineHost {
    link: Link,
    lease: Arc<Lease>,
    step_execution: i64,
    /// Names the repository, since other clusters may write to the same target.
    tag_prefix: String,
    limits: Arc<Limits>,
    gates: Mutex<HashMap<Calls, Tended>>,
}

type Tended = (Arc<Gate>, AbortOnDropHandle<()>);

impl EngineHost {
    pub fn new(
        link: Link,
        lease: Arc<Lease>,
        limits: Arc<Limits>,
        step_execution: i64,
        repository: &str,
    ) -> EngineHost {
        let tag_prefix = format!("batchline {repository:.13} ");
        EngineHost { link, lease, step_execution, tag_prefix, limits, gates: Mutex::default() }
    }

    fn gate(&self, calls: &Calls) -> Arc<Gate> {
        let mut gates = locked(&self.gates);
        if let Some((gate, _)) = gates.get(calls) {
            return gate.clone();
        }
        let (link, limits, attempt) = (self.link.clone(), self.limits.clone(), self.lease.attempt.clone());
        let gate = Arc::new(Gate::new(link, limits, attempt, self.step_execution, calls.clone()));
        gates
            .insert(calls.clone(), (gate.clone(), AbortOnDropHandle::new(tokio::spawn(gate.clone().tend()))));
        gate
    }

    pub async fn pass_on_pauses(&self) {
        let gates: Vec<_> = locked(&self.gates).values().map(|(gate, _)| gate.clone()).collect();
        for gate in gates {
            gate.pass_on_pause().await;
        }
    }

    pub fn tag(&self, claim: impl std::fmt::Display) -> String {
        format!("{}{claim}", self.tag_prefix)
    }
}

#[async_trait]
impl Host for EngineHost {
    async fn dead_attempts(&self, tags: &[String]) -> Result<Vec<String>> {
        let ours = tags.iter().filter_map(|tag| tag.strip_prefix(&self.tag_prefix)?.parse::<Uuid>().ok());
        let request = Claims { claims: ours.map(|claim| claim.to_string()).collect() };
        if request.claims.is_empty() {
            return Ok(Vec::new());
        }
        let dead =
            self.link.work(PATIENCE, async |mut client| client.find_dead(request.clone()).await).await?;
        Ok(dead.claims.iter().map(|claim| self.tag(claim)).collect())
    }

    fn waiting_for(&self, what: Option<String>) {
        *locked(&self.lease.waiting_for) = what;
    }

    async fn permit(&self, calls: &Calls) -> Result<Permit> {
        self.gate(calls).permit().await
    }

    fn hold_off(&self, calls: &Calls, pause: Duration) {
        self.gate(calls).hold_off(pause);
    }

    async fn committed(&self, after: Option<Key>) -> Result<Vec<(Key, Uuid)>> {
        let request = ListCommittedRequest { attempt: Some(self.lease.attempt.clone()), after };
        let page =
            self.link.work(PATIENCE, async |mut client| client.list_committed(request.clone()).await).await?;
        if page.chunks.is_empty() {
            faults::pass(faults::Moment::ChunksListed);
        }
        let claim =
            |text: &str| text.parse().map_err(|_| Failure::fatal("a committed chunk names no attempt"));
        page.chunks.iter().map(|it| Ok((it.key, claim(&it.claim)?))).collect()
    }

    async fn staged(&self, stage: &str, after: Option<i64>) -> Result<Vec<Staged>> {
        let request =
            ListStagedRequest { step_execution: self.step_execution, stage: stage.to_owned(), after };
        let page =
            self.link.work(PATIENCE, async |mut client| client.list_staged(request.clone()).await).await?;
        Ok(page.pieces.iter().map(|it| Staged { piece: it.piece, rows: it.rows, kind: it.kind }).collect())
    }

    async fn staged_bytes(&self, piece: i64) -> Result<Vec<u8>> {
        let request = GetStagedRequest { piece };
        Ok(self.link.work(PATIENCE, async |mut client| client.get_staged(request).await).await?.bytes)
    }
}

//! What the engine does for a component.

use std::sync::Arc;

use batchline_api::{Host, Result, Staged, async_trait};
use batchline_proto::{Claims, GetStagedRequest, Link, ListStagedRequest};
use uuid::Uuid;

use crate::{PATIENCE, heartbeat::Lease, locked};

pub struct EngineHost {
    link: Link,
    lease: Arc<Lease>,
    step_execution: i64,
    /// Names the repository, since other clusters may write to the same target.
    tag_prefix: String,
}

impl EngineHost {
    pub fn new(link: Link, lease: Arc<Lease>, step_execution: i64, repository: &str) -> EngineHost {
        EngineHost { link, lease, step_execution, tag_prefix: format!("batchline {repository:.13} ") }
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

    async fn staged(&self, stage: &str, after: Option<i64>) -> Result<Vec<Staged>> {
        let request =
            ListStagedRequest { step_execution: self.step_execution, stage: stage.to_owned(), after };
        let page =
            self.link.work(PATIENCE, async |mut client| client.list_staged(request.clone()).await).await?;
        Ok(page.pieces.iter().map(|it| Staged { piece: it.piece, rows: it.rows }).collect())
    }

    async fn staged_bytes(&self, piece: i64) -> Result<Vec<u8>> {
        let request = GetStagedRequest { piece };
        Ok(self.link.work(PATIENCE, async |mut client| client.get_staged(request).await).await?.bytes)
    }
}

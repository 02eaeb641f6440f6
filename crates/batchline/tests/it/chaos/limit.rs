//! Lowers a rate limit under a load whose chunks were cut for a high one.

use super::{job::HIGH_RATE, plan::Phase, run::Run};
use crate::support::Output;

/// So low that every plan's chunks are too large.
const LOW_RATE: &str = "60/s";

impl Run<'_> {
    /// Returns once a chunk has been divided.
    pub async fn lower_limit(&self) {
        self.reach(Phase::Load).await;
        self.set_limit(LOW_RATE).await;
        let pieces = "SELECT FROM batchline.chunks WHERE whole IS NOT NULL";
        self.pace_until("a chunk to be divided", Phase::Load, async || self.repository.finds(pieces).await)
            .await;
    }

    /// So that the rest of the load, some of it in pieces by now, does not take minutes.
    pub async fn raise_limit(&self) {
        self.set_limit(HIGH_RATE).await;
    }

    async fn set_limit(&self, rate: &str) {
        let client = self.fleet.client(&format!("limit {} --rows {rate}", self.job.variant.resource()));
        Output::of(&client).await.exits(0);
    }
}

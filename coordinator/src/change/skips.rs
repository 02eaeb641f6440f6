//! The skip limit, which belongs to the step run over all workers and restarts.

use batchline_model::SkipLimit;
use batchline_proto::reserve_skips_request::Row;

use super::Change;
use crate::{
    error::Result,
    log::Event,
    store::{
        rejects,
        steps::StepExecution,
        tasks::{Attempt, Task},
    },
};

impl Change<'_> {
    /// Stores a chunk's bad rows, reserved if there is room for them all, and gives the room.
    pub async fn reserve_skips(
        &mut self,
        step: &StepExecution,
        (attempt, task): (Attempt, Task),
        chunk: i64,
        rows: Vec<Row>,
    ) -> Result<u64> {
        let limit = self.step_of(step).map(|step| self.execution.skip_limit_of(step)).unwrap_or_default();
        let room = match limit {
            SkipLimit::UNLIMITED => limit.0,
            _ => limit.room(
                step.ledger.tally.skipped,
                rejects::reserved_elsewhere(&mut self.db, step.run(), chunk).await?,
            ),
        };
        let fits = rows.len() as u64 <= room;
        if let Some(first) = rows.first().filter(|_| fits) {
            let message =
                format!("skipping {} rows; the first is {}: {}", rows.len(), first.place, first.reason);
            let event = Event::warn("rows.skipped", message).of_step(step.step.as_deref());
            self.log(Event {
                chunk: task.place,
                attempt: Some(task.attempt),
                worker: task.worker_name,
                ..event
            });
        }
        rejects::replace(&mut self.db, step.run(), chunk, attempt.claim, fits, rows).await?;
        Ok(room)
    }
}

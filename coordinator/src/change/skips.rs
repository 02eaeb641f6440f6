//! The skip limit, which belongs to the step run over all workers and restarts.

use batchline_model::SkipLimit;
use batchline_proto::ReserveSkipsRequest;

use super::Change;
use crate::{
    error::Result,
    log::Event,
    store::{attempts::Attempt, rejects, steps::StepExecution, tasks::Task},
};

impl Change<'_> {
    /// Stores a chunk's bad rows, reserved if there is room for them all, and gives the room.
    pub async fn reserve_skips(
        &mut self,
        step: &StepExecution,
        (attempt, task): (Attempt, Task),
        request: ReserveSkipsRequest,
    ) -> Result<u64> {
        let limit = self.step_of(step).map(|step| self.execution.skip_limit_of(step)).unwrap_or_default();
        let room = match limit {
            SkipLimit::UNLIMITED => limit.0,
            _ => limit.room(
                step.ledger.tally.skipped,
                rejects::reserved_elsewhere(&mut self.db, step.run(), request.key).await?,
            ),
        };
        let rows: u64 = request.pages.iter().map(|page| u64::from(page.rows)).sum();
        let fits = rows <= room;
        if let Some(page) = request.pages.first().filter(|_| fits)
            && let Some((place, reason)) = rejects::faults(&page.faults, 1)?.pop()
        {
            let message = format!("skipping {rows} rows; the first is {place}: {reason}");
            let event = Event::warn("rows.skipped", message).of_step(step.step.as_deref());
            self.log(Event {
                chunk: task.place,
                attempt: Some(task.attempt),
                worker: task.worker_name,
                ..event
            });
        }
        rejects::replace(&mut self.db, step.run(), attempt.claim, fits, request).await?;
        Ok(room)
    }
}

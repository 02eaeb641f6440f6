//! Clean-ups after step runs that will never be resumed. One that fails is given up, and nothing waits for it.

use std::time::Duration;

use batchline_model::{Failure, Kind};
use batchline_proto::report_request::Outcome;

use super::Change;
use crate::{
    CLUSTER_SCOPE,
    error::Result,
    log::Event,
    store::{
        cleanups,
        steps::StepExecution,
        tasks::{self, Task},
    },
};

const ATTEMPTS_MAX: i32 = 3;
const BACKOFF: Duration = Duration::from_millis(500);

impl Change<'_> {
    /// For an execution whose end is saved: covers its own instance, and one that `--again` replaced by it.
    pub(super) async fn start_cleanups(&mut self) -> Result<()> {
        let instances = cleanups::with_predecessor(&mut self.db, self.execution.instance).await?;
        let instances = cleanups::lock_instances(&mut self.db, &instances).await?;
        for leftover in cleanups::leftovers(&mut self.db, &instances).await? {
            if !leftover.is_under_way {
                cleanups::start(&mut self.db, &leftover, self.coordinator.scope).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn report_cleanup(
        &mut self,
        step: &StepExecution,
        task: &Task,
        outcome: Outcome,
    ) -> Result<()> {
        match outcome {
            Outcome::Released(_) => tasks::make_ready(&mut self.db, task, Duration::ZERO, None).await,
            Outcome::Failed(failure) => {
                let failure = Failure::from(failure);
                if matches!(failure.kind, Kind::Transient | Kind::Lost) && task.attempt < ATTEMPTS_MAX {
                    return tasks::make_ready(&mut self.db, task, BACKOFF, None).await;
                }
                self.give_up_cleanup(step.id, &self.describe(&failure)).await
            }
            _ => {
                cleanups::end(&mut self.db, step.id).await?;
                let event = Event::info("cleanup.done", "dropped the step's receipts and unpublished parts");
                self.log(event.of_step(step.step.as_deref()));
                cleanups::try_no_more(&mut self.db, step.run()).await
            }
        }
    }

    pub async fn give_up_cleanup(&mut self, id: i64, why: &str) -> Result<()> {
        if let Some(step) = cleanups::end(&mut self.db, id).await? {
            let message = format!(
                "step `{step}` of execution {} may have left receipts or unpublished parts in its target: {why}",
                self.execution.id
            );
            if self.coordinator.scope != CLUSTER_SCOPE {
                // A local command shows none of the engine's own log.
                tracing::warn!(target: "cleanup", "warning: {message}");
            }
            self.log(Event::warn("cleanup.failed", message).of_step(Some(&step)));
        }
        Ok(())
    }
}

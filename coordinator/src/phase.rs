//! The decisions that a step execution's phase settles. The model of the commit protocol uses them too.

use batchline_model::StepStatus;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, sqlx::Encode, sqlx::Decode)]
#[sqlx(rename_all = "snake_case")]
pub enum Phase {
    Opening,
    Working,
    Closing,
}

impl Phase {
    /// Rises at every opening and every ending, since step executions are numbered in order.
    pub fn epoch(self, step_execution: i64) -> i64 {
        2 * step_execution + i64::from(self == Phase::Closing)
    }

    /// What a step comes to when this phase has no task left. One that was told to stop, but had nothing
    /// left to do, completes.
    pub fn outcome(self, ending: Option<StepStatus>, has_failures: bool, is_done: bool) -> StepStatus {
        match ending {
            _ if has_failures => StepStatus::Failed,
            Some(StepStatus::Stopped) if self == Phase::Working && is_done => StepStatus::Completed,
            ending => ending.unwrap_or(StepStatus::Completed),
        }
    }
}

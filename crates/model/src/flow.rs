//! Which steps start next, and how an execution ends.

use crate::{Job, Status, StepStatus};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepState {
    pub status: StepStatus,
    /// Later steps may go ahead: it completed, was passed over, or failed under `if_failed: continue`.
    pub settled: bool,
}

impl StepState {
    pub const NOT_STARTED: StepState = StepState { status: StepStatus::NotStarted, settled: false };
}

/// Why an execution starts no more steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    Stop,
    Fail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Start(usize),
    Wait,
    End(Status),
}

/// `states` has an entry for each of `job.steps`. A failure holds back only the steps after it.
pub fn next(job: &Job, states: &[StepState], halt: Option<Halt>) -> Next {
    let flow = &states[..job.flow().len()];
    // A corrected job may put a new step ahead of settled ones, so the nearest steps do not tell all.
    let can_start = |index: &usize| {
        flow[*index].status == StepStatus::NotStarted
            && job.steps[*index].after.iter().all(|&at| flow[at].settled)
            && job.before(*index).iter().all(|&at| flow[at].settled)
    };
    if let Some(index) = (0..flow.len()).find(can_start).filter(|_| halt.is_none()) {
        return Next::Start(index);
    }
    if states.iter().any(|state| state.status == StepStatus::Running) {
        return Next::Wait;
    }
    let has_failed = flow.iter().any(|state| state.status == StepStatus::Failed && !state.settled);
    if flow.iter().all(|state| state.settled) {
        Next::End(Status::Completed)
    } else if halt == Some(Halt::Stop) && !has_failed {
        Next::End(Status::Stopped)
    } else {
        let handler = job.on_failure.filter(|&index| states[index].status == StepStatus::NotStarted);
        handler.map_or(Next::End(Status::Failed), Next::Start)
    }
}

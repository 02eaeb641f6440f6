use batchline_model::{Failure, Kind, Status};
use batchline_proto::{Execution, failure};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success,
    Failed,
    BadUsage,
    Stopped,
    AlreadyCompleted,
    Unreachable,
    /// A signal ended the command, and not the execution.
    Interrupted,
    /// That of another program.
    Passed(u8),
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Exit::Success => 0,
            Exit::Failed => 1,
            Exit::BadUsage => 2,
            Exit::Stopped => 3,
            Exit::AlreadyCompleted => 4,
            Exit::Unreachable => 5,
            Exit::Interrupted => 130,
            Exit::Passed(code) => code,
        }
    }

    /// For a command that could not be carried out.
    pub fn of_failure(failure: &Failure) -> Exit {
        match failure.kind {
            Kind::Invalid => Exit::BadUsage,
            Kind::Transient => Exit::Unreachable,
            Kind::Row | Kind::Fatal | Kind::Lost => Exit::Failed,
        }
    }

    /// For an execution that has ended.
    pub fn of_execution(execution: &Execution) -> Exit {
        match execution.status.parse() {
            Ok(Status::Completed) => Exit::Success,
            Ok(Status::Stopped) => Exit::Stopped,
            _ if execution.failure.as_ref().is_some_and(|it| it.kind() == failure::Kind::Invalid) => {
                Exit::BadUsage
            }
            _ => Exit::Failed,
        }
    }
}

//! The `files` tasklet. Files have no receipts, so each call is written to be done again.

mod delete;
mod listing;
mod moving;
mod objects;
mod transfer;
mod wait;

use std::io::{self, ErrorKind};

use batchline_api::{Failure, Located, Node, Result, Setup, Tasklet};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `files` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
    /// Move files.
    #[serde(rename = "move")]
    moving: Option<moving::Options>,
    /// A file or a pattern to delete.
    delete: Option<Located<String>>,
    /// Wait until a file is there.
    wait_for: Option<wait::Options>,
}

/// Builds the `files` tasklet.
pub fn tasklet(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Tasklet>> {
    let Options { resource, moving, delete, wait_for } = options.read()?;
    let resource = resource.as_ref();
    Ok(match (moving, delete, wait_for) {
        (Some(options), None, None) => Box::new(moving::Move::new(resource, options, setup)?),
        (None, Some(path), None) => Box::new(delete::Delete::new(resource, path, setup)?),
        (None, None, Some(options)) => Box::new(wait::Wait::new(resource, options, setup)?),
        _ => {
            return Err(Failure::invalid("`files` takes exactly one of `move`, `delete` and `wait_for`")
                .on_line(options.line)
                .advise("give each action a step of its own"));
        }
    })
}

/// `action` is like ``delete `a.csv` ``.
pub fn change_failure(action: &str, error: &io::Error) -> Failure {
    let message = format!("cannot {action}: {error}");
    match error.kind() {
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
            Failure::fatal(message).advise("let the worker's user write to the folder")
        }
        ErrorKind::StorageFull
        | ErrorKind::QuotaExceeded
        | ErrorKind::InvalidFilename
        | ErrorKind::InvalidInput
        | ErrorKind::IsADirectory
        | ErrorKind::NotADirectory => Failure::fatal(message),
        _ => Failure::transient(message),
    }
}

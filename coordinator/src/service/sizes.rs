//! Limits on the parts of a client's request that are stored or quoted, and that no parser bounds.

use batchline_model::Failure;
use batchline_proto::{JobFile, ReplayRequest, RestartRequest, SubmitRequest};

const NAME_BYTES_MAX: usize = 1024;
const PARAMS_BYTES_MAX: usize = 1 << 20;

pub fn submit(request: &SubmitRequest) -> Result<(), Failure> {
    let params = || request.params.iter();
    names("a parameter's name", params().map(|(name, _)| name))?;
    if params().map(|(name, value)| name.len() + value.len()).sum::<usize>() > PARAMS_BYTES_MAX {
        return Err(Failure::invalid(format!(
            "the parameters together are larger than {PARAMS_BYTES_MAX} bytes"
        ))
        .advise("put the data in a file or a table, and pass its name"));
    }
    paths(request.job.as_ref())
}

pub fn restart(request: &RestartRequest) -> Result<(), Failure> {
    names("the step's name", &request.from)?;
    names("a file's path", &request.config)?;
    paths(request.job.as_ref())
}

pub fn replay(request: &ReplayRequest) -> Result<(), Failure> {
    names("the step's name", [&request.step])
}

fn paths(job: Option<&JobFile>) -> Result<(), Failure> {
    names("a file's path", job.into_iter().flat_map(|job| job.config.iter().chain([&job.path])))
}

fn names<'a>(what: &str, names: impl IntoIterator<Item = &'a String>) -> Result<(), Failure> {
    if names.into_iter().any(|name| name.len() > NAME_BYTES_MAX) {
        return Err(Failure::invalid(format!("{what} is longer than {NAME_BYTES_MAX} bytes")));
    }
    Ok(())
}

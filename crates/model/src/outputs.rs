//! Refuses a job in which one file writer would replace what another has just written.

use std::{collections::HashMap, path::Path};

use crate::{Component, Failure, Job, Node, Result, Step, Work};

const FILE_KINDS: [&str; 5] = ["csv", "fixed", "json", "jsonl", "parquet"];

pub(crate) fn check(job: &Job) -> Result<()> {
    let mut writers = HashMap::new();
    for (index, step) in job.steps.iter().enumerate() {
        let Work::Chunks { write, .. } = &step.work else { continue };
        for writer in write {
            let Some((resource, path)) = output_of(writer) else { continue };
            // The workers of another pool may see other folders.
            let other =
                writers.insert((&step.pool, resource, Path::new(path.trim_start_matches("./"))), index);
            let message = match other {
                Some(other) if other == index => format!("step `{}` writes `{path}` twice", step.name),
                Some(other) if !may_share(job, other, index) => {
                    format!("steps `{}` and `{}` both write `{path}`", job.steps[other].name, step.name)
                }
                _ => continue,
            };
            return Err(Failure::invalid(message).on_line(writer.line).advise("give each its own path"));
        }
    }
    Ok(())
}

fn output_of(writer: &Component) -> Option<(Option<&str>, &str)> {
    let text = |key| writer.options.get(key).and_then(Node::text);
    text("path").filter(|_| FILE_KINDS.contains(&writer.kind.as_str())).map(|path| (text("use"), path))
}

/// They may be alternatives, or a step between them may make use of the first one's file.
fn may_share(job: &Job, one: usize, other: usize) -> bool {
    let (before_one, before_other) = (job.before(one), job.before(other));
    let mut between = before_one.symmetric_difference(&before_other).filter(|&&at| at != one && at != other);
    [one, other].iter().any(|&at| job.steps[at].when.is_some())
        || between.any(|&at| may_use_files(&job.steps[at]))
}

fn may_use_files(step: &Step) -> bool {
    match &step.work {
        Work::Tasklet(_) => true,
        Work::Chunks { read, .. } => read.kind == "custom" || FILE_KINDS.contains(&read.kind.as_str()),
    }
}

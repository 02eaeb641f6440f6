//! Puts the crates together: the components on offer, the resources, and a worker's options.

use std::{
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use batchline_api::{Registry, Resources};
use batchline_model::{Failure, Located, Result, Scope, Step, TEXT_BYTES_MAX};
use batchline_proto::Link;
use batchline_queue::Queue;

use crate::{args::WorkArgs, author::init::Format};

const CONFIG_NAMES: [&str; 2] = ["batchline.yaml", "batchline.yml"];
/// Past this, the target is nearly always the limit, and memory is better spared.
const DEFAULT_SLOTS: std::ops::RangeInclusive<usize> = 2..=4;

pub fn conditions(condition: &Located<String>, scope: &Scope) -> Result<(bool, String)> {
    batchline_expr::test_condition(condition, scope).map(|verdict| (verdict.holds, verdict.shown))
}

/// Reads one byte past the limit, which the parser then refuses.
pub fn read_yaml(path: &Path) -> Result<String> {
    let mut text = String::new();
    let read = std::fs::File::open(path)
        .and_then(|file| file.take(TEXT_BYTES_MAX as u64 + 1).read_to_string(&mut text));
    read.map_err(|error| Failure::invalid(format!("cannot read {}: {error}", path.display())))?;
    Ok(text)
}

/// As [`read_yaml`], but tells what to do with a file of data that is given in place of a job.
pub fn read_job_text(path: &Path) -> Result<String> {
    let (text, name) = (read_yaml(path), path.to_string_lossy());
    let is_named_data = Format::of(&name).is_some() && !name.ends_with(".yaml") && !name.ends_with(".yml");
    // JSON is YAML, so a `.json` may well be a job.
    let has_steps = |text: &String| text.contains("steps:") || text.contains("\"steps\"");
    if is_named_data && path.is_file() && !text.as_ref().is_ok_and(has_steps) {
        return Err(Failure::invalid(format!("{name} looks like data, not a job file"))
            .advise(format!("draft a job that loads it, with `batchline init {name} --table TABLE`")));
    }
    text
}

/// `given`, or else the resources file beside the job or in the current folder.
pub fn find_config(given: Option<&Path>, job_folder: Option<&Path>) -> Option<PathBuf> {
    let folders = job_folder.into_iter().chain([Path::new("")]);
    let mut usual = folders.flat_map(|folder| CONFIG_NAMES.map(|name| folder.join(name)));
    given.map(Path::to_owned).or_else(|| usual.find(|path| path.exists()))
}

pub fn resources(config: Option<&Path>) -> Result<Resources> {
    let mut resources = match config {
        Some(path) => Resources::parse(&read_yaml(path)?, path)?,
        None => Resources::default(),
    };
    batchline_connectors::offer_resources(&mut resources);
    resources.check()?;
    Ok(resources)
}

/// Every built-in component.
pub fn registry() -> Registry {
    let mut registry = Registry::new(Arc::new(batchline_expr::Sql));
    batchline_expr::register(&mut registry);
    batchline_connectors::register(&mut registry);
    registry
}

pub fn worker_options(
    registry: Registry,
    link: Link,
    queue: Arc<dyn Queue>,
    resources: Resources,
    work: &WorkArgs,
) -> batchline_worker::Options {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    batchline_worker::Options {
        link,
        queue,
        registry,
        resources: Arc::new(resources),
        name: format!("{host}/{}", std::process::id()),
        pool: Step::DEFAULT_POOL.to_owned(),
        slots: work.slots.unwrap_or(cores.clamp(*DEFAULT_SLOTS.start(), *DEFAULT_SLOTS.end()) as u16),
        grace: Duration::from_secs(1),
        monitor: None,
    }
}

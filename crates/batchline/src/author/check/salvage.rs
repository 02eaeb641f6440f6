//! Reads as much as can be read of a file with mistakes, by mending or setting aside each in turn.

use std::{collections::BTreeSet, path::Path};

use batchline_api::Resources;
use batchline_model::{Failure, Job, Node};

use super::{
    MENDS_MAX,
    findings::{Findings, out_of_file},
};

pub struct Salvaged {
    pub job: Job,
    /// Steps from which a key was taken, so that their columns and values may not be what was meant.
    pub thinned: BTreeSet<usize>,
    /// Steps of which only the name and the place in the flow are left.
    pub set_aside: BTreeSet<usize>,
    /// Parameters whose declaration could not be read.
    pub untyped: Vec<String>,
}

/// Whether it would be a mistake even if a key that was taken out had been meant as some other.
pub fn stands_alone(failure: &Failure) -> bool {
    failure.unknown_key().is_some()
        || failure.lacks.is_some()
        || ["expected ", "has no column"].iter().any(|it| failure.message.contains(it))
}

/// The key of the entry that holds a line.
fn key_at(node: &Node, line: u32) -> Option<&str> {
    node.entries().iter().rfind(|(key, _)| key.line <= line)?.0.text()
}

pub fn job(text: &str, findings: &mut Findings<'_>) -> Option<Salvaged> {
    let written = Node::parse(text).map_err(|failure| findings.error(failure)).ok()?;
    let (mut node, mut thinned, mut set_aside) = (written, BTreeSet::new(), BTreeSet::new());
    let (mut last, mut untyped) = (None, Vec::new());
    for _ in 0..MENDS_MAX {
        let failure = match Job::read(&node) {
            Ok(job) => {
                let thinned = thinned.into_iter().flatten().collect();
                return Some(Salvaged { job, thinned, set_aside, untyped });
            }
            Err(failure) => failure,
        };
        let line = failure.line.unwrap_or_default();
        let steps = node.get("steps").filter(|_| key_at(&node, line) == Some("steps"));
        let step = steps.and_then(|steps| steps.items().iter().rposition(|step| step.line <= line));
        let misses_a_stage = !set_aside.is_empty() && failure.message.starts_with("no step writes the stage");
        if !misses_a_stage
            && (!thinned.contains(&step) || stands_alone(&failure) || failure.correction().is_some())
        {
            findings.error(failure.clone());
        }
        let is_again = last.replace(failure.clone()).as_ref() == Some(&failure);
        node = if let Some(respelled) = node.respelled(&failure) {
            respelled
        } else if let Some(without) = node.without_unknown(&failure) {
            thinned.insert(step);
            without
        } else if let Some((steps, index)) = steps.zip(step) {
            let mut items = steps.items().to_vec();
            thinned.extend((key_at(&items[index], line) == Some("totals")).then_some(step));
            items[index] = without_setting(&items[index], line).unwrap_or_else(|| {
                let is_first = set_aside.insert(index);
                stand_in(&items[index], (!is_first).then(|| format!("step_{}", index + 1)))
            });
            node.with("steps", Some(steps.with_items(items)))
        } else {
            without_job_key(&node, &failure, &mut untyped).filter(|_| !is_again)?
        };
    }
    None
}

fn without_setting(step: &Node, line: u32) -> Option<Node> {
    let is_setting = |key: &&str| !["name", "read", "process", "write"].contains(key);
    key_at(step, line).filter(is_setting).filter(|_| line != step.line).map(|key| step.with(key, None))
}

/// A new name is for a step whose name or place is itself the mistake.
fn stand_in(step: &Node, new_name: Option<String>) -> Node {
    let keeps = |(key, _): &&(Node, Node)| new_name.is_none() && matches!(key.text(), Some("name" | "after"));
    let kept = step.with_entries(step.entries().iter().filter(keeps).cloned());
    let kept = kept.with("custom", Some(step.with_text("")));
    match new_name {
        Some(name) => {
            kept.with("name", Some(step.with_text(&name))).with("after", Some(step.with_items(Vec::new())))
        }
        None => kept,
    }
}

fn without_job_key(job: &Node, failure: &Failure, untyped: &mut Vec<String>) -> Option<Node> {
    let line = failure.line?;
    let key = if failure.names().eq(["job"]) { "job" } else { key_at(job, line)? };
    let value = match key {
        "steps" => return None,
        "job" => Some(job.with_text("job")),
        "timezone" if failure.unknown_key().is_none() => Some(job.with_text("UTC")),
        "params" => {
            let params = job.get(key)?;
            let name = key_at(params, line)?;
            untyped.push(name.to_owned());
            Some(params.with(name, Some(params.with_entries([]).with("type", Some(job.with_text("text"))))))
        }
        _ => None,
    };
    Some(job.with(key, value))
}

/// The resources, and whether all of them could be read.
pub fn resources(config: Option<(&Path, &str)>, findings: &mut Findings<'_>) -> (Resources, bool) {
    let Some((path, text)) = config else { return (Resources::default(), true) };
    let file = path.to_string_lossy();
    let parsed = Node::parse(text).map_err(|failure| findings.error(failure.in_file(&file)));
    let Ok(mut node) = parsed else { return (Resources::default(), false) };
    let (mut is_whole, mut thinned) = (true, BTreeSet::new());
    for _ in 0..MENDS_MAX {
        let (resources, faults) = match Resources::read(&node, path) {
            Ok(mut resources) => {
                batchline_connectors::offer_resources(&mut resources);
                let faults: Vec<_> = resources.faults().collect();
                (Some(resources), faults)
            }
            Err(failure) => (None, vec![failure]),
        };
        let Some(fault) = faults.into_iter().next() else { return (resources.unwrap_or_default(), is_whole) };
        let failure = out_of_file(&fault, &file).unwrap_or_else(|| fault.clone());
        let all = node.get("resources");
        let name = all.and_then(|all| key_at(all, failure.line?)).map(str::to_owned);
        if !thinned.contains(&name) || stands_alone(&failure) {
            findings.error(fault);
        }
        node = if let Some(respelled) = node.respelled(&failure) {
            respelled
        } else if let Some(without) = node.without_unknown(&failure) {
            is_whole = false;
            thinned.insert(name);
            without
        } else if let Some((all, name)) = all.zip(name) {
            is_whole = false;
            node.with("resources", Some(all.with(&name, None)))
        } else {
            break;
        };
    }
    (Resources::default(), false)
}

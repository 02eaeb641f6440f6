//! Whether an instance may go on under a job file, or parameters, other than those it began with.

use std::collections::BTreeSet;

use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{Component, Failure, Job, Result, Step, Values, Work};

pub fn digest(text: &str) -> Vec<u8> {
    Sha256::digest(text).to_vec()
}

/// What decides the rows that a step writes. Limits, sizes and conditions are left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub rule: Vec<u8>,
    /// Of the parameters that the step can see.
    pub params: Vec<u8>,
}

impl Fingerprint {
    pub fn of(job: &Job, step: &Step, params: &Values) -> Fingerprint {
        let part = |component: &Component| json!([component.kind, component.options.canonical()]);
        let components: Vec<_> = match &step.work {
            Work::Chunks { read, process, write } => [read].into_iter().chain(process).chain(write).collect(),
            Work::Tasklet(tasklet) => vec![tasklet],
        };
        let has = |kind: &str| components.iter().any(|component| component.kind == kind);
        let parts: Vec<_> = components.iter().copied().map(part).collect();
        let totals: Vec<_> = step.totals.iter().map(|(name, text)| [name, &text.value]).collect();
        let rule = json!([job.timezone.name(), parts, totals]).to_string();
        // Users' Rust and a script that is a tasklet are given them all. A script for rows lists those it wants.
        let sees_all = has("custom") || step.is_users_tasklet();
        let is_listed = |name: &str| has("command") && rule.contains(&format!("\"{name}\""));
        let is_used = |(name, _): &(&String, _)| sees_all || is_listed(name) || mentions(&rule, name);
        let mentioned: Vec<_> = params.iter().filter(is_used).collect();
        Fingerprint { params: digest(&json!(mentioned).to_string()), rule: digest(&rule) }
    }
}

/// Whether the JSON text `rule` holds `:name`, `:"name"` or `{name`, as a whole word.
fn mentions(rule: &str, name: &str) -> bool {
    rule.match_indices(name).any(|(at, _)| {
        let (before, after) = (&rule[..at], &rule[at + name.len()..]);
        (before.ends_with([':', '{']) || before.ends_with(":\\\""))
            && !after.starts_with(|c: char| c.is_alphanumeric() || c == '_')
    })
}

/// What earlier executions left of a step.
#[derive(Clone, Debug)]
pub struct Past {
    pub name: String,
    pub fingerprint: Fingerprint,
    /// Later steps were allowed to go ahead.
    pub settled: bool,
    /// Some chunk or call is known to have committed.
    pub committed: bool,
    /// It was cut off with no fence raised, so more may have committed than is known.
    pub unfenced: bool,
    /// It appended rows that a fresh start would append again.
    pub appended: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Request<'a> {
    /// Do this step, and those after it, afresh.
    pub from: Option<&'a str>,
    pub force: bool,
}

/// Gives the names of the steps whose past is set aside, or the reason why resuming `execution` is not safe.
pub fn review(
    job: &Job,
    params: &Values,
    execution: i64,
    past: &[Past],
    request: &Request<'_>,
) -> Result<BTreeSet<String>> {
    let from = request.from.map(|name| job.step_index(name)).transpose()?;
    let has_past: BTreeSet<_> = past.iter().map(|past| &past.name).collect();
    let restart = format!("batchline restart {execution} --with JOB");
    let mut afresh = BTreeSet::new();
    for past in past {
        let has_effect = past.committed || past.unfenced;
        let Some(index) = job.flow().iter().position(|step| step.name == past.name) else {
            if has_effect && past.name != Job::ON_FAILURE && !request.force {
                let mend = format!("put it back under its old name, leave it out with `{restart} --force`");
                return Err(refusal(past, "is missing from this job file", &mend));
            }
            afresh.insert(past.name.clone());
            continue;
        };
        let (step, before) = (&job.steps[index], job.before(index));
        if from.is_some_and(|from| from == index || before.contains(&from)) {
            if past.appended && !request.force {
                return Err(Failure::invalid(format!(
                    "step `{}` may append its rows a second time",
                    past.name
                ))
                .on_line(step.line)
                .advise("add --force if neither it nor a replay wrote any, or if they have been removed or an earlier step removes them"));
            }
            afresh.insert(past.name.clone());
            continue;
        }
        // It would run out of turn, and one that empties a table would undo what is never written again.
        let newcomer = before.iter().map(|&at| &job.steps[at]).find(|it| !has_past.contains(&it.name));
        if let Some(Step { name, line, .. }) = newcomer.filter(|_| has_effect && !request.force) {
            let mend = format!("if `{name}` leaves that work alone, use `{restart} --force`");
            return Err(
                refusal(past, &format!("now comes after `{name}`, which has not run"), &mend).on_line(*line)
            );
        }
        let now = Fingerprint::of(job, step, params);
        let change = match &past.fingerprint {
            then if now.rule != then.rule => "has changed",
            then if now.params != then.params && !past.settled => "uses a parameter that has changed",
            _ => continue,
        };
        if has_effect {
            let mend = format!("put it back as it was, redo it with `{restart} --from {}`", past.name);
            return Err(refusal(past, change, &mend).on_line(step.line));
        } else if !past.settled {
            afresh.insert(past.name.clone());
        }
    }
    Ok(afresh)
}

fn refusal(past: &Past, change: &str, mend: &str) -> Failure {
    let effect =
        if past.committed { "has already committed work" } else { "was cut off and may have committed work" };
    Failure::invalid(format!("cannot resume: step `{}` {effect}, and {change}", past.name))
        .advise(format!("{mend}, or begin a new instance with --again"))
}

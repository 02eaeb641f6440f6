//! An execution's bad rows, grouped by cause.

use std::{cmp::Reverse, collections::HashMap};

use askama::Template;
use axum::{
    Extension,
    extract::{Path, State},
};
use batchline_model::Record;
use batchline_proto::Field;

use super::{Frame, Page, Problem, render};
use crate::{
    Coordinator,
    error::Result,
    store::{
        Db, apart,
        dashboard::{self, Example, Spot},
        executions,
        steps::{self, StepExecution},
    },
    web::{Web, cause, guard::Visitor, text},
};

/// Shared among an execution's steps.
const ROWS_GROUPED_MAX: usize = 5000;
const CAUSES_SHOWN_MAX: usize = 20;
const EXAMPLES_PER_CAUSE: usize = 3;
const FIELDS_SHOWN_MAX: usize = 40;

#[derive(Template)]
#[template(path = "rejects.html")]
struct Rejects {
    frame: Frame,
    id: i64,
    job: String,
    groups: Vec<Group>,
}

/// A step's rows in one state.
struct Group {
    step: String,
    state: &'static str,
    rows: u64,
    /// Those among them that were looked at.
    grouped: u64,
    causes: Vec<Cause>,
    more_causes: usize,
}

#[derive(Default)]
struct Cause {
    text: String,
    rows: u64,
    spots: Vec<Spot>,
    examples: Vec<Example>,
}

pub async fn show(
    State(web): State<Web>,
    Extension(visitor): Extension<Visitor>,
    Path(id): Path<i64>,
) -> Page {
    let gathered = apart(async move { gather(&web.coordinator, visitor, id).await }).await;
    render(&gathered.map_err(Problem::of_execution)?)
}

async fn gather(coordinator: &Coordinator, visitor: Visitor, id: i64) -> Result<Rejects> {
    let mut db = coordinator.repository.snapshot().await?;
    let execution = executions::get(&mut db, id).await?;
    let mut steps = steps::of_executions(&mut db, &[id]).await?;
    steps.sort_by_key(|step| step.id);
    let failed = steps.iter().filter(|step| !step.failures.is_empty()).map(|step| (step, "failed"));
    let skipped = steps.iter().filter(|step| step.ledger.tally.skipped > 0).map(|step| (step, "skipped"));
    let wanted: Vec<_> = failed.chain(skipped).collect();
    let (limit, mut groups) = (ROWS_GROUPED_MAX.div_ceil(wanted.len().max(1)), Vec::new());
    for (step, state) in wanted {
        groups.push(group(&mut db, step, state, limit).await?);
    }
    db.commit().await?;
    groups.retain(|group| group.grouped > 0);
    let frame = Frame { visitor, section: "Runs", refresh: execution.status.is_live().then_some(5) };
    Ok(Rejects { frame, id, job: execution.job, groups })
}

async fn group(db: &mut Db, step: &StepExecution, state: &'static str, limit: usize) -> Result<Group> {
    let reasons = dashboard::reasons(db, step.run(), state, limit).await?;
    let (grouped, mut causes) = (reasons.len() as u64, by_cause(reasons));
    let more_causes = causes.len().saturating_sub(CAUSES_SHOWN_MAX);
    causes.truncate(CAUSES_SHOWN_MAX);
    let spots: Vec<_> = causes.iter().flat_map(|cause| cause.spots.clone()).collect();
    for example in dashboard::examples(db, &spots).await? {
        if let Some(cause) = causes.iter_mut().find(|cause| cause.spots.contains(&example.spot)) {
            cause.examples.push(example);
        }
    }
    let rows = if state == "skipped" { step.ledger.tally.skipped.max(grouped) } else { grouped };
    Ok(Group { step: step.step.clone().unwrap_or_default(), state, rows, grouped, causes, more_causes })
}

/// The commonest first.
fn by_cause(reasons: Vec<(Spot, String)>) -> Vec<Cause> {
    let mut causes = HashMap::<String, Cause>::new();
    for (spot, reason) in reasons {
        let cause = causes.entry(cause::of(&reason)).or_default();
        cause.rows += 1;
        cause.spots.extend((cause.spots.len() < EXAMPLES_PER_CAUSE).then_some(spot));
    }
    let mut causes: Vec<_> = causes.into_iter().map(|(text, cause)| Cause { text, ..cause }).collect();
    causes.sort_by_key(|cause| (Reverse(cause.rows), cause.spots.first().copied()));
    causes
}

fn fields(record: &Record) -> Vec<Field> {
    Field::list(record.fields.iter().take(FIELDS_SHOWN_MAX))
}

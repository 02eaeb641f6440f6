//! The list of executions.

use askama::Template;
use axum::{
    Extension,
    extract::{Query, State},
};
use batchline_proto::{Execution, ListRequest};
use serde::Deserialize;

use super::{Frame, Page, render};
use crate::{
    store::{apart, dashboard},
    view,
    web::{Web, guard::Visitor, text},
};

const PER_PAGE: usize = 30;
const JOBS_OFFERED_MAX: i64 = 500;
const STATUSES: [&str; 7] = ["waiting", "running", "stopping", "completed", "failed", "stopped", "abandoned"];

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    job: String,
    status: String,
    before: Option<i64>,
}

#[derive(Template)]
#[template(path = "runs.html")]
struct Runs {
    frame: Frame,
    filter: Filter,
    jobs: Vec<String>,
    runs: Vec<Execution>,
    /// Where the next page begins.
    older: Option<i64>,
}

pub async fn show(
    State(web): State<Web>,
    Extension(visitor): Extension<Visitor>,
    Query(filter): Query<Filter>,
) -> Page {
    let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
    let (job, status, before) = (given(&filter.job), given(&filter.status), filter.before);
    let (mut runs, jobs) = apart(async move {
        let runs =
            view::list(&web.coordinator, ListRequest { job, status, before, limit: PER_PAGE as u32 + 1 })
                .await?;
        Ok((
            runs,
            dashboard::jobs(&mut *web.coordinator.repository.connection().await?, JOBS_OFFERED_MAX).await?,
        ))
    })
    .await?;
    let older = runs.get(PER_PAGE).map(|first| first.execution + 1);
    runs.truncate(PER_PAGE);
    render(&Runs { frame: Frame::new(visitor, "Runs", 2), filter, jobs, runs, older })
}

fn written(run: &Execution) -> u64 {
    run.steps.iter().map(|step| step.written).sum()
}

fn skipped(run: &Execution) -> u64 {
    run.steps.iter().map(|step| step.skipped).sum()
}

fn steps_done(run: &Execution) -> usize {
    run.steps.iter().filter(|step| matches!(step.status.as_str(), "completed" | "passed_over")).count()
}

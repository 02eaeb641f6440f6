//! How a job ended.

use std::collections::BTreeMap;

use batchline_api::Registry;
use batchline_model::{Failure, Result};
use batchline_proto::{
    self as proto, Execution, ExecutionId, Field, JobFile, ListRejectsRequest, SubmitRequest,
};
use uuid::Uuid;

use crate::{
    args::WorkArgs,
    client::session::{PATIENCE, Session},
    exit::Exit,
};

/// How a job ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// Every step is done.
    Completed,
    /// A step failed. Running the job again resumes it.
    Failed,
    /// The job file or its parameters are wrong, as where `batchline run` exits with 2.
    Refused,
}

/// A job that has ended. Its counts cover the whole instance.
#[derive(Clone, Debug)]
#[must_use = "a job that failed does not fail the test: call `completed`, or look at `status`"]
#[non_exhaustive]
pub struct Run {
    /// How it ended.
    pub status: Status,
    /// Unless it completed: the cause, its place and the advice.
    pub error: Option<String>,
    /// In the order of the job file.
    pub steps: Vec<Step>,
    /// The rows that were skipped, and those that failed a step.
    pub rejects: Vec<Reject>,
}

/// What one step has done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Step {
    /// As in the job file.
    pub name: String,
    /// `completed`, `failed`, `passed_over`, `stopped` or `not_started`.
    pub status: String,
    /// Such as `exactly once`.
    pub guarantee: String,
    /// The sum of the next three.
    pub read: u64,
    /// Rows that a processor left out.
    pub filtered: u64,
    /// Rows that were written.
    pub written: u64,
    /// Bad rows.
    pub skipped: u64,
    /// Its totals and what it handed on, as Postgres would print them. A null is left out.
    pub values: BTreeMap<String, String>,
}

/// A bad row.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Reject {
    /// The step that met it.
    pub step: String,
    /// Such as `payments.csv line 7`.
    pub place: String,
    /// Why it is bad.
    pub reason: String,
    /// As it was read. A null is left out.
    pub row: BTreeMap<String, String>,
    /// The record, if it could not be taken apart into columns.
    pub text: Option<String>,
}

impl Run {
    /// Panics, with the cause, unless the job completed.
    #[track_caller]
    pub fn completed(self) -> Run {
        assert!(self.status == Status::Completed, "{:?}: {}", self.status, self.error.unwrap_or_default());
        self
    }

    /// Panics unless the job failed or was refused, with an error that holds `text`.
    #[track_caller]
    pub fn failed_with(self, text: &str) -> Run {
        assert!(self.error.as_ref().is_some_and(|error| error.contains(text)), "no {text:?} in {self:#?}");
        self
    }

    /// Panics if there is no such step.
    #[track_caller]
    pub fn step(&self, name: &str) -> &Step {
        match self.steps.iter().find(|step| step.name == name) {
            Some(step) => step,
            None => panic!("there is no step `{name}` in {self:#?}"),
        }
    }

    pub(super) fn refused(failure: &Failure) -> Run {
        let status = status_of(Exit::of_failure(failure));
        Run { status, error: Some(failure.to_string()), steps: Vec::new(), rejects: Vec::new() }
    }

    fn of(execution: Execution, rejects: Vec<Reject>) -> Run {
        let status = status_of(Exit::of_execution(&execution));
        let error = execution.failure.map(|failure| Failure::from(failure).to_string());
        Run { status, error, steps: execution.steps.into_iter().map(Step::of).collect(), rejects }
    }
}

impl Step {
    /// `read`, `filtered`, `written` and `skipped`.
    pub fn counts(&self) -> [u64; 4] {
        [self.read, self.filtered, self.written, self.skipped]
    }

    fn of(step: proto::Step) -> Step {
        let proto::Step { name, status, guarantee, read, filtered, written, skipped, totals, .. } = step;
        let (guarantee, values) = (guarantee.unwrap_or_default(), by_name(totals));
        Step { name, status, guarantee, read, filtered, written, skipped, values }
    }
}

fn status_of(exit: Exit) -> Status {
    match exit {
        Exit::Success => Status::Completed,
        Exit::BadUsage => Status::Refused,
        _ => Status::Failed,
    }
}

fn by_name(fields: Vec<Field>) -> BTreeMap<String, String> {
    fields.into_iter().filter_map(|field| Some((field.name, field.value?))).collect()
}

pub(super) async fn to_its_end(
    session: &mut Session,
    registry: Registry,
    mut file: JobFile,
    params: &[(&str, &str)],
) -> Result<Run> {
    session.prepare_to_work(&mut file, &WorkArgs { config: None, slots: None }, registry).await?;
    let (link, lost) = (&session.link, |status| proto::Failure::from_status(&status));
    let params = params.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    let request =
        SubmitRequest { job: Some(file), params, again: false, request_id: Uuid::new_v4().to_string() };
    let execution = link.jobs(PATIENCE, async |mut jobs| jobs.submit(request.clone()).await).await?.execution;
    let mut views = link.jobs(PATIENCE, async |mut jobs| jobs.watch(ExecutionId { execution }).await).await?;
    let ended = loop {
        match views.message().await.map_err(lost)? {
            Some(view) if view.ended_at.is_some() => break view,
            Some(_) => {}
            None => return Err(Failure::fatal("the job could not be followed to its end")),
        }
    };
    let request = ListRejectsRequest { execution, step: None };
    let mut listed = link.jobs(PATIENCE, async |mut jobs| jobs.list_rejects(request.clone()).await).await?;
    let mut rejects = Vec::new();
    while let Some(proto::Reject { step, place, reason, fields, unreadable, .. }) =
        listed.message().await.map_err(lost)?
    {
        rejects.push(Reject { step, place, reason, row: by_name(fields), text: unreadable });
    }
    Ok(Run::of(ended, rejects))
}

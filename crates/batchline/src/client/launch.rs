//! The commands that make an execution: `run`, `submit`, `restart` and `replay`.

use std::path::{Path, PathBuf};

use batchline_api::Registry;
use batchline_model::{Failure, Job, Result, SkipLimit, params};
use batchline_proto::{
    ExecutionId, JobFile, Launch, Link, ReplayRequest, RestartRequest, SubmitRequest, launch::Outcome,
};
use clap::{Args, builder::BoolishValueParser};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{
    corrections,
    each::Each,
    follow, json, print,
    session::{PATIENCE, Session, absolute},
    tell,
};
use crate::{
    args::{Target, WorkArgs, name_and_value},
    engine,
    exit::Exit,
    signals,
};

#[derive(Args)]
pub struct LaunchArgs {
    /// The job file
    pub job: PathBuf,
    /// A parameter's value
    #[arg(short, long = "param", env = "BATCHLINE_PARAM", value_name = "NAME=VALUE", value_parser = name_and_value)]
    pub params: Vec<(String, String)>,
    /// An instance for each date or integer of a range, as in day=2026-01-01..2026-03-31
    #[arg(long, env = "BATCHLINE_EACH", value_name = "NAME=FIRST..LAST", value_parser = name_and_value)]
    pub each: Option<(String, String)>,
    /// Make a new instance, even if one with these parameters exists
    #[arg(long, env = "BATCHLINE_AGAIN", value_parser = BoolishValueParser::new())]
    pub again: bool,
    /// Exit with 0, not 4, if the instance has already completed
    #[arg(long, env = "BATCHLINE_IF_NEEDED", value_parser = BoolishValueParser::new())]
    pub if_needed: bool,
}

#[derive(Args)]
pub struct RestartArgs {
    #[command(flatten)]
    pub target: Target,
    /// A corrected job file
    #[arg(long, env = "BATCHLINE_WITH", value_name = "JOB")]
    pub with: Option<PathBuf>,
    /// A count, or `unlimited`, in place of every step's own limit
    #[arg(long, env = "BATCHLINE_SKIP_LIMIT", value_name = "N")]
    pub skip_limit: Option<SkipLimit>,
    /// Do this step, and those after it, afresh
    #[arg(long, env = "BATCHLINE_FROM", value_name = "STEP")]
    pub from: Option<String>,
    /// Do so even where rows would be appended twice
    #[arg(long, env = "BATCHLINE_FORCE", value_parser = BoolishValueParser::new())]
    pub force: bool,
    #[command(flatten)]
    pub work: WorkArgs,
}

#[derive(Args)]
pub struct ReplayArgs {
    #[command(flatten)]
    pub target: Target,
    /// The step that skipped them
    #[arg(long, env = "BATCHLINE_STEP")]
    pub step: String,
    /// The output of `rejects`, corrected. Only its rows are sent
    #[arg(long, env = "BATCHLINE_ROWS", value_name = "FILE")]
    pub rows: Option<PathBuf>,
    #[command(flatten)]
    pub work: WorkArgs,
}

pub struct Submission {
    file: JobFile,
    request: SubmitRequest,
    each: Option<Each>,
    if_needed: bool,
}

impl Submission {
    pub fn read(arguments: &LaunchArgs) -> Result<Submission> {
        let (file, job) = read_job(&arguments.job)?;
        let given = given(&arguments.params)?;
        let each = match &arguments.each {
            Some((name, range)) => Each::read(&job, &given, name, range).map(Some),
            None => params::check(&job, &given).map(|()| None),
        };
        let each = each.map_err(|failure| in_file(failure, &file))?;
        let request =
            SubmitRequest { job: None, params: given, again: arguments.again, request_id: request_id() };
        Ok(Submission { file, request, each, if_needed: arguments.if_needed })
    }

    pub async fn run(
        mut self,
        session: &mut Session,
        work: &WorkArgs,
        registry: Registry,
        json: bool,
    ) -> Result<Exit> {
        session.prepare_to_work(&mut self.file, work, registry).await?;
        self.submit(session, false, json).await
    }

    pub async fn submit(self, session: &Session, detach: bool, json: bool) -> Result<Exit> {
        let request = SubmitRequest { job: Some(self.file.clone()), ..self.request };
        let pardon =
            |exit| if exit == Exit::AlreadyCompleted && self.if_needed { Exit::Success } else { exit };
        if let Some(each) = &self.each {
            return each.submit(session, &request, detach, json).await.map(pardon);
        }
        let shutdown = signals::shutdown()?;
        let launch =
            session.link.jobs(PATIENCE, async |mut client| client.submit(request.clone()).await).await;
        let launch = launch.map_err(|failure| in_file(failure, &self.file))?;
        if detach && launch.outcome() != Outcome::AlreadyCompleted {
            return print_launch(session, &launch, json).await.map(|()| Exit::Success);
        }
        see_through(session, launch, shutdown, "--again runs it as a new instance", json).await.map(pardon)
    }
}

pub async fn restart(
    session: &mut Session,
    arguments: RestartArgs,
    registry: Registry,
    json: bool,
) -> Result<Exit> {
    let RestartArgs { target, with, skip_limit, from, force, work } = arguments;
    let job = with.map(|path| read_job(&path)).transpose()?.map(|(file, _)| file);
    let skip_limit = skip_limit.map(|limit| limit.0);
    let request = RestartRequest { execution: target.id, job, skip_limit, from, force, ..Default::default() };
    let shutdown = signals::shutdown()?;
    let launch = relaunch(session, request, &work, registry).await?;
    see_through(session, launch, shutdown, "there is nothing to resume", json).await
}

/// Makes the session ready for the execution's job, and asks for the restart.
pub async fn relaunch(
    session: &mut Session,
    request: RestartRequest,
    work: &WorkArgs,
    registry: Registry,
) -> Result<Launch> {
    let stored = job_of(&session.link, request.execution).await?;
    let mut file = JobFile { config: stored.config.clone(), ..request.job.clone().unwrap_or(stored) };
    session.prepare_to_work(&mut file, work, registry).await?;
    let request = RestartRequest { config: file.config.clone(), request_id: request_id(), ..request };
    let launch = session.link.jobs(PATIENCE, async |mut client| client.restart(request.clone()).await).await;
    launch.map_err(|failure| in_file(failure, &file))
}

pub async fn replay(
    session: &mut Session,
    arguments: ReplayArgs,
    registry: Registry,
    json: bool,
) -> Result<Exit> {
    let ReplayArgs { target, step, rows, work } = arguments;
    let corrections = match rows {
        Some(path) => corrections::read(&path, &step).await?,
        None => Vec::new(),
    };
    let mut file = job_of(&session.link, target.id).await?;
    session.prepare_to_work(&mut file, &work, registry).await?;
    let request = ReplayRequest { execution: target.id, step, corrections, request_id: request_id() };
    let shutdown = signals::shutdown()?;
    let launch = session.link.jobs(PATIENCE, async |mut client| client.replay(request.clone()).await).await?;
    see_through(session, launch, shutdown, "no skipped row is left to replay", json).await
}

async fn see_through(
    session: &Session,
    launch: Launch,
    shutdown: CancellationToken,
    if_done: &str,
    json: bool,
) -> Result<Exit> {
    let id = launch.execution;
    match launch.outcome() {
        Outcome::AlreadyCompleted => {
            let since = if launch.removed { ", whose history has been removed" } else { "" };
            tell(&format!("already completed, as execution {id}{since}; {if_done}"));
            if json {
                print_launch(session, &launch, json).await?;
            }
            return Ok(Exit::AlreadyCompleted);
        }
        Outcome::AlreadyRunning => tell(&format!("already running, as execution {id}; following it")),
        Outcome::Resumed => tell(&format!("resuming, as execution {id}")),
        Outcome::Started | Outcome::Unspecified => {}
    }
    let is_ours = session.is_local() && launch.outcome() != Outcome::AlreadyRunning;
    follow::follow(session, id, is_ours, shutdown, json).await
}

async fn print_launch(session: &Session, launch: &Launch, json: bool) -> Result<()> {
    if !json {
        return print(&format!("{}\n", launch.execution));
    }
    if launch.removed {
        return print(&json::removed(launch.execution));
    }
    let id = ExecutionId { execution: launch.execution };
    print(&json::execution(&session.link.jobs(PATIENCE, async |mut client| client.get(id).await).await?))
}

pub async fn job_of(link: &Link, execution: i64) -> Result<JobFile> {
    link.jobs(PATIENCE, async |mut client| client.get_job(ExecutionId { execution }).await).await
}

pub fn given(pairs: &[(String, String)]) -> Result<params::Given> {
    let mut given = params::Given::new();
    for (name, value) in pairs {
        if given.insert(name.clone(), value.clone()).is_some() {
            return Err(Failure::invalid(format!("parameter `{name}` is given twice")).advise("keep one"));
        }
    }
    Ok(given)
}

pub fn read_job(path: &Path) -> Result<(JobFile, Job)> {
    let file = JobFile { text: engine::read_job_text(path)?, path: absolute(path), config: None };
    let job = Job::parse(&file.text).map_err(|failure| failure.in_file(&path.to_string_lossy()))?;
    Ok((file, job))
}

pub fn in_file(failure: Failure, file: &JobFile) -> Failure {
    if failure.line.is_some() { failure.in_file(batchline_model::file_name(&file.path)) } else { failure }
}

pub fn request_id() -> String {
    Uuid::new_v4().to_string()
}

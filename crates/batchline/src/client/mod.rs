//! The commands that start, follow and inspect jobs.

mod command;
mod corrections;
mod each;
mod follow;
mod json;
pub mod launch;
mod limit;
pub mod log;
mod progress;
mod psql;
mod rejects;
pub mod schedule;
pub mod session;
mod show;
pub mod ui;
mod workers;

use std::io::Write;

use batchline_api::Registry;
use batchline_model::{Failure, Result};
use batchline_proto::{Execution, ExecutionId, ListRequest, Transport, jobs_client::JobsClient};
use tonic::Response;

pub use self::command::ClientCommand;
use self::session::{Kept, PATIENCE, Session};
use crate::exit::Exit;

pub async fn run(command: ClientCommand, registry: Registry, json: bool) -> Result<Exit> {
    log::start();
    let mut kept = Kept::default();
    let ended = carry_out(command, &mut kept, registry, json).await;
    kept.close().await;
    ended
}

async fn carry_out(command: ClientCommand, kept: &mut Kept, registry: Registry, json: bool) -> Result<Exit> {
    use ClientCommand::*;
    let printed = match command {
        Db { repository, psql } => return psql::open(&repository, &psql).await,
        Ui(it) => return ui::run(it, kept, registry, json).await,
        Run { launch, repository, work } => {
            // A wrong job file is refused before a private Postgres is made for it.
            let submission = launch::Submission::read(&launch)?;
            return submission.run(kept.local(&repository, true).await?, &work, registry, json).await;
        }
        Submit { launch, cluster, detach } => {
            let submission = launch::Submission::read(&launch)?;
            return submission.submit(kept.remote(&cluster)?, detach, json).await;
        }
        Restart(it) => return launch::restart(kept.at(&it.target.place).await?, it, registry, json).await,
        Replay(it) => return launch::replay(kept.at(&it.target.place).await?, it, registry, json).await,
        Watch(target) => return follow::watch(kept.at(&target.place).await?, target.id, json).await,
        Schedule(it) => schedule::run(it, kept, json).await,
        Limit(it) => limit::run(&kept.at(&it.place).await?.link, it, json).await,
        Workers(place) => workers::run(&kept.at(&place).await?.link, json).await,
        List { job, status, limit, before, place } => {
            let link = &kept.at(&place).await?.link;
            let request = ListRequest { job, status: status.map(|status| status.to_string()), limit, before };
            let found =
                link.jobs(PATIENCE, async |mut client| client.list(request.clone()).await).await?.executions;
            print(&if json { json::list(&found) } else { show::list(&found) })
        }
        Rejects { target, step, format } => {
            rejects::print(&kept.at(&target.place).await?.link, target.id, step, format, json).await
        }
        Status { target, job_text: true } => {
            print(&launch::job_of(&kept.at(&target.place).await?.link, target.id).await?.text)
        }
        Status { target, .. } => {
            show_after(kept.at(&target.place).await?, target.id, json, async |mut it, id| it.get(id).await)
                .await
        }
        Stop(target) => {
            show_after(kept.at(&target.place).await?, target.id, json, async |mut it, id| it.stop(id).await)
                .await
        }
        Abandon { target, work } => {
            let session = kept.at(&target.place).await?;
            let mut file = launch::job_of(&session.link, target.id).await?;
            // The workers are only for the clean-up, and a job whose resources are gone can still be given up.
            if let Err(failure) = session.prepare_to_work(&mut file, &work, registry).await {
                tell(&format!("warning: what its steps left in their targets stays there: {failure}"));
            }
            show_after(session, target.id, json, async |mut it, id| it.abandon(id).await).await
        }
    };
    printed.map(|()| Exit::Success)
}

/// Makes a call about one execution, and prints the execution.
async fn show_after<F: Future<Output = Result<Response<Execution>, tonic::Status>>>(
    session: &Session,
    execution: i64,
    json: bool,
    call: impl Fn(JobsClient<Transport>, ExecutionId) -> F,
) -> Result<()> {
    let execution = session.link.jobs(PATIENCE, |client| call(client, ExecutionId { execution })).await?;
    print(&if json {
        json::execution(&execution)
    } else {
        show::summary(&execution) + &show::trouble(&execution, &session.flags)
    })
}

/// Says why a command could not be carried out.
pub fn refuse(failure: &Failure, json: bool) -> Exit {
    tell(&format!("error: {failure}"));
    if json {
        let _ = print(&json::refusal(failure));
    }
    Exit::of_failure(failure)
}

/// To standard output. A reader that has seen enough, as `head` has, is no failure.
pub fn print(text: &str) -> Result<()> {
    ignore_closed_pipe(std::io::stdout().lock().write_all(text.as_bytes()))
}

fn ignore_closed_pipe(written: std::io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Failure::fatal(format!("cannot print: {error}")))
        }
        _ => Ok(()),
    }
}

/// A line on standard error, whose loss must not end a run.
pub fn tell(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

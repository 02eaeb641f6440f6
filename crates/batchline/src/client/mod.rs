//! The commands that start, follow and inspect jobs.

mod corrections;
mod follow;
mod json;
mod launch;
mod progress;
mod rejects;
mod session;
mod show;

use std::{io::Write, process};

use batchline_model::{Failure, Result};
use batchline_proto::{ExecutionId, ListRequest};

use self::session::{PATIENCE, Session};
use crate::{
    args::{ClientCommand, RepositoryArgs},
    exit::Exit,
};

pub async fn run(command: ClientCommand, json: bool) -> Result<Exit> {
    use ClientCommand::*;
    // A wrong job file is refused before a private Postgres is made for it.
    let submission = match &command {
        Run { launch, .. } | Submit { launch, .. } => Some(launch::Submission::read(launch)?),
        _ => None,
    };
    let mut session = match &command {
        Db { repository, psql } => return open_psql(repository, psql).await,
        Run { repository, .. } => Session::local(repository, true).await?,
        Submit { cluster, .. } => Session::remote(cluster)?,
        List { place, .. } => Session::at(place).await?,
        Status { target, .. } | Rejects { target, .. } | Watch(target) | Stop(target) | Abandon(target) => {
            Session::at(&target.place).await?
        }
        Restart(arguments) => Session::at(&arguments.target.place).await?,
        Replay(arguments) => Session::at(&arguments.target.place).await?,
    };
    let ended = match (command, submission) {
        (Run { work, .. }, Some(submission)) => submission.run(&mut session, &work, json).await,
        (Submit { detach, .. }, Some(submission)) => submission.submit(&session, detach, json).await,
        (Restart(arguments), _) => launch::restart(&mut session, arguments, json).await,
        (Replay(arguments), _) => launch::replay(&mut session, arguments, json).await,
        (Watch(target), _) => follow::watch(&session, target.id, json).await,
        (command, _) => inspect(&session, command, json).await.map(|()| Exit::Success),
    };
    session.close().await;
    ended
}

async fn inspect(session: &Session, command: ClientCommand, json: bool) -> Result<()> {
    let link = &session.link;
    let named = |id| ExecutionId { execution: id };
    let execution = match command {
        ClientCommand::List { job, status, limit, before, .. } => {
            let request = ListRequest { job, status: status.map(|status| status.to_string()), limit, before };
            let found =
                link.jobs(PATIENCE, async |mut client| client.list(request.clone()).await).await?.executions;
            return print(&if json { json::list(&found) } else { show::list(&found) });
        }
        ClientCommand::Rejects { target, step, format } => {
            return rejects::print(link, target.id, step, format, json).await;
        }
        ClientCommand::Status { target, job_text: true } => {
            return print(&launch::job_of(link, target.id).await?.text);
        }
        ClientCommand::Status { target, .. } => {
            link.jobs(PATIENCE, async |mut it| it.get(named(target.id)).await).await?
        }
        ClientCommand::Stop(target) => {
            link.jobs(PATIENCE, async |mut it| it.stop(named(target.id)).await).await?
        }
        ClientCommand::Abandon(target) => {
            link.jobs(PATIENCE, async |mut it| it.abandon(named(target.id)).await).await?
        }
        _ => return Ok(()),
    };
    print(&if json {
        json::execution(&execution)
    } else {
        show::summary(&execution) + &show::trouble(&execution, &session.flags)
    })
}

async fn open_psql(repository: &RepositoryArgs, arguments: &[String]) -> Result<Exit> {
    let private = repository.database_url.is_none().then(|| session::private_postgres(true)).transpose()?;
    let mut psql = private.as_ref().map_or_else(|| process::Command::new("psql"), |private| private.psql());
    psql.args(repository.database_url.iter().map(|url| format!("--dbname={url}"))).args(arguments);
    // Ctrl-C is for psql, and this process must live to stop the server.
    let _interrupts = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::interrupt());
    let status = psql.status().map_err(|error| Failure::fatal(format!("cannot run psql: {error}")))?;
    Ok(status.code().map_or(Exit::Failed, |code| Exit::Passed(code as u8)))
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
fn print(text: &str) -> Result<()> {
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
fn tell(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

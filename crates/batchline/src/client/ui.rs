//! The `ui` command: the dashboard of a repository that has no cluster.

use std::net::SocketAddr;

use batchline_api::Registry;
use batchline_coordinator::web::{self, Restart};
use batchline_model::{Failure, Result};
use batchline_proto::launch::Outcome;
use clap::Args;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    follow, launch, print,
    session::{Kept, Session},
    tell,
};
use crate::{
    args::{RepositoryArgs, WorkArgs},
    exit::Exit,
    signals,
    trust::{Trust, TrustArgs},
};

#[derive(Args)]
pub struct UiArgs {
    /// Where to serve the dashboard
    #[arg(long, env = "BATCHLINE_HTTP", value_name = "ADDR", default_value = "127.0.0.1:7780")]
    http: SocketAddr,
    #[command(flatten)]
    repository: RepositoryArgs,
    #[command(flatten)]
    work: WorkArgs,
    #[command(flatten)]
    trust: TrustArgs,
}

/// A signal stops the runs that were restarted from the page, as it would stop `batchline restart`.
pub async fn run(arguments: UiArgs, kept: &mut Kept, registry: Registry, json: bool) -> Result<Exit> {
    let UiArgs { http, repository, work, trust } = arguments;
    let trust = Trust::read(&trust, http).await?;
    let (listener, access) = trust.listen(http).await?;
    let url = format!("{}://{}/", if listener.has_tls() { "https" } else { "http" }, listener.address());
    let session = kept.local(&repository, false).await?;
    let (coordinator, database_url) =
        session.repository().ok_or_else(|| Failure::fatal("no repository is open"))?;
    let repository = RepositoryArgs { database_url: Some(database_url.to_owned()) };
    let (restarts, mut asked) = mpsc::channel(1);
    let server = tokio::spawn(web::serve(coordinator.clone(), listener, access, Some(restarts)));
    let shutdown = signals::shutdown()?;
    trust.warn_if_exposed([http]);
    tell(&format!("the dashboard of {} is at {url}", session.description));
    if json {
        print(&format!("{}\n", serde_json::json!({ "url": url })))?;
    }
    let mut working = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(restart) = asked.recv() => {
                working.push(carry_out(restart, session, &repository, &work, registry.clone(), shutdown.clone()));
            }
            Some(()) = working.next() => {}
            () = shutdown.cancelled() => break,
        }
    }
    drop(asked);
    while working.next().await.is_some() {}
    server.abort();
    Ok(Exit::Success)
}

/// Each has a session of its own, since each job has its own folder and resources.
async fn carry_out(
    Restart { execution, skip_limit, answer }: Restart,
    shown: &Session,
    repository: &RepositoryArgs,
    work: &WorkArgs,
    registry: Registry,
    shutdown: CancellationToken,
) {
    let mut session = match Session::local(repository, false).await {
        Ok(session) => session,
        Err(failure) => return drop(answer.send(Err(failure))),
    };
    (session.description, session.flags) = (shown.description.clone(), shown.flags.clone());
    let request = batchline_proto::RestartRequest {
        execution,
        skip_limit: skip_limit.map(|limit| limit.0),
        ..Default::default()
    };
    let launched = launch::relaunch(&mut session, request, work, registry).await;
    let _ = answer.send(launched.clone().map(|launch| launch.execution));
    if let Ok(launch) = launched
        && launch.outcome() == Outcome::Resumed
        && let Err(failure) = follow::follow(&session, launch.execution, true, shutdown, false).await
    {
        tell(&format!("error: {failure}"));
    }
    session.close().await;
}

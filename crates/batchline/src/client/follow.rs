//! Follows an execution to its end, on whichever coordinator answers.

use std::time::Duration;

use batchline_model::Result;
use batchline_proto::{Execution, ExecutionId, Failure, is_passing};
use tokio_util::sync::CancellationToken;

use super::{
    json, print,
    progress::Progress,
    session::{PATIENCE, Session},
    show, tell,
};
use crate::{exit::Exit, signals};

const RECONNECT_AFTER: Duration = Duration::from_millis(200);

pub async fn watch(session: &Session, id: i64, json: bool) -> Result<Exit> {
    // Only an execution that was once reached is waited for.
    session.link.jobs(PATIENCE, async |mut client| client.get(ExecutionId { execution: id }).await).await?;
    follow(session, id, false, signals::shutdown()?, json).await
}

/// A signal stops an execution that this process runs, and only detaches from any other.
pub async fn follow(
    session: &Session,
    id: i64,
    is_ours: bool,
    shutdown: CancellationToken,
    json: bool,
) -> Result<Exit> {
    let progress = Progress::new(&session.description);
    let mut ended = std::pin::pin!(until_ended(session, id, &progress));
    let execution = match shutdown.run_until_cancelled(&mut ended).await {
        Some(ended) => ended?,
        None if is_ours => {
            progress.say("stopping once the work in hand is done; a second signal ends this at once");
            let stop = session
                .link
                .jobs(Duration::MAX, async |mut client| client.stop(ExecutionId { execution: id }).await);
            tokio::try_join!(stop, ended)?.1
        }
        None => {
            progress.clear();
            tell(&format!("detached; execution {id} goes on: batchline watch {id}{}", session.flags));
            return Ok(Exit::Interrupted);
        }
    };
    progress.clear();
    print(&if json { json::execution(&execution) } else { show::summary(&execution) })?;
    let trouble = show::trouble(&execution, &session.flags);
    if !trouble.is_empty() {
        tell(trouble.trim_end());
    }
    Ok(Exit::of_execution(&execution))
}

pub async fn until_ended(session: &Session, execution: i64, progress: &Progress) -> Result<Execution> {
    let (link, mut is_lost) = (&session.link, false);
    loop {
        let mut views = link
            .jobs(Duration::MAX, async |mut client| client.watch(ExecutionId { execution }).await)
            .await?;
        loop {
            match views.message().await {
                Ok(Some(view)) => {
                    is_lost = false;
                    progress.show(&view);
                    if view.ended_at.is_some() {
                        return Ok(view);
                    }
                }
                Err(status) if !is_passing(&status) => return Err(Failure::from_status(&status)),
                Ok(None) | Err(_) => break,
            }
        }
        link.give_up_on_current();
        if !std::mem::replace(&mut is_lost, true) {
            progress.say(&format!("lost touch with {}; waiting for it", session.description));
        }
        tokio::time::sleep(RECONNECT_AFTER).await;
    }
}

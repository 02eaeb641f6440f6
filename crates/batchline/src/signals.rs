use batchline_model::{Failure, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::exit::Exit;

/// The first SIGINT or SIGTERM cancels the token. The second ends the process at once.
pub fn shutdown() -> Result<CancellationToken> {
    let listen =
        |kind| signal(kind).map_err(|error| Failure::fatal(format!("cannot listen for signals: {error}")));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let token = CancellationToken::new();
    let asked = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if asked.is_cancelled() {
                std::process::exit(Exit::Interrupted.code().into());
            }
            asked.cancel();
        }
    });
    Ok(token)
}

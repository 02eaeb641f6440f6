//! Stop and restart.

use axum::{
    Form,
    extract::{Path, State},
    response::{IntoResponse, Redirect},
};
use batchline_model::{Failure, SkipLimit};
use batchline_proto::RestartRequest;
use serde::Deserialize;
use tokio::sync::oneshot;

use super::{Web, pages::Page};
use crate::{change::Change, launch, store::apart};

/// A restart for the process that serves the dashboard to carry out.
pub struct Restart {
    pub execution: i64,
    pub skip_limit: Option<SkipLimit>,
    /// Takes the execution to show, as soon as there is one.
    pub answer: oneshot::Sender<Result<i64, Failure>>,
}

#[derive(Deserialize)]
pub struct Options {
    #[serde(default)]
    skip_limit: String,
}

pub async fn stop(State(web): State<Web>, Path(id): Path<i64>) -> Page {
    apart(async move { Change::apply(&web.coordinator, id, |it| Box::pin(it.stop())).await }).await?;
    Ok(Redirect::to(&format!("/runs/{id}")).into_response())
}

pub async fn restart(
    State(web): State<Web>,
    Path(execution): Path<i64>,
    Form(options): Form<Options>,
) -> Page {
    let written = Some(options.skip_limit.trim()).filter(|text| !text.is_empty());
    let skip_limit = written.map(str::parse::<SkipLimit>).transpose();
    let skip_limit = skip_limit.map_err(|problem| Failure::invalid(format!("the skip limit: {problem}")))?;
    let id = match web.restarts {
        Some(restarts) => {
            let (answer, answered) = oneshot::channel();
            let _ = restarts.send(Restart { execution, skip_limit, answer }).await;
            answered.await.map_err(|_| Failure::transient("the dashboard is shutting down"))??
        }
        None => {
            let request =
                RestartRequest { execution, skip_limit: skip_limit.map(|it| it.0), ..Default::default() };
            apart(async move { launch::restart(&web.coordinator, request).await }).await?.execution
        }
    };
    Ok(Redirect::to(&format!("/runs/{id}")).into_response())
}

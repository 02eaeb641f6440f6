//! What Prometheus and autoscalers read. Names and labels are a documented interface.

mod counters;
mod gauges;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Path, State},
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use batchline_model::Failure;
pub use counters::{Committed, Counters};
use prometheus::{TEXT_FORMAT, TextEncoder};
use serde_json::json;

use crate::{
    Coordinator, cluster,
    error::{Error, Result},
    store::apart,
};

/// How many jobs, steps and resources get series of their own.
const NAMES_MAX: usize = 1000;

/// The caller guards them.
pub fn routes() -> Router<Arc<Coordinator>> {
    Router::new().route("/metrics", get(metrics)).route("/backlog/{pool}", get(backlog))
}

async fn metrics(State(coordinator): State<Arc<Coordinator>>) -> Response {
    let text = async {
        let families = [gauges::gather(coordinator.clone()).await?, coordinator.counters.gather()].concat();
        Ok(TextEncoder::new().encode_to_string(&families)?)
    };
    reply(TEXT_FORMAT, text.await)
}

/// A pool that nothing names has no backlog. An outage is an error, lest it scale the pool in.
async fn backlog(State(coordinator): State<Arc<Coordinator>>, Path(pool): Path<String>) -> Response {
    let found = apart(async move { cluster::get(&coordinator).await }).await;
    let tasks = found.map(|found| found.pools.iter().find(|it| it.name == pool).map_or(0, |it| it.backlog));
    reply("application/json", tasks.map(|tasks| json!({ "tasks": tasks }).to_string()))
}

fn reply(format: &'static str, body: Result<String>) -> Response {
    match body {
        Ok(body) => ([(CONTENT_TYPE, format)], body).into_response(),
        Err(Error(failure)) => (StatusCode::SERVICE_UNAVAILABLE, format!("{failure}\n")).into_response(),
    }
}

impl From<prometheus::Error> for Error {
    fn from(error: prometheus::Error) -> Error {
        Error(Failure::fatal(format!("cannot make the metrics: {error}")))
    }
}

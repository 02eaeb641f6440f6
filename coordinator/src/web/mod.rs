//! The HTTP server: the probes, the metrics and the dashboard.

mod actions;
mod cause;
mod graph;
mod guard;
mod map;
mod pages;
mod plot;
mod sign_in;
mod text;

use std::{io, sync::Arc, time::Duration};

pub use actions::Restart;
use axum::{
    Router,
    extract::{DefaultBodyLimit, State},
    http::{StatusCode, header::CONTENT_TYPE},
    middleware::{from_fn, from_fn_with_state},
    routing::{MethodRouter, get, post},
};
use sqlx::Connection;
use tokio::sync::mpsc;

use crate::{Coordinator, access::Access, tls::Listener};

const BODY_BYTES_MAX: usize = 16 << 10;

#[derive(Clone)]
struct Web {
    coordinator: Arc<Coordinator>,
    access: Access,
    has_tls: bool,
    restarts: Option<mpsc::Sender<Restart>>,
}

/// Serves until it is dropped. With `restarts`, its receiver does their work, and not the cluster.
pub async fn serve(
    coordinator: Arc<Coordinator>,
    listener: Listener,
    access: Access,
    restarts: Option<mpsc::Sender<Restart>>,
) -> io::Result<()> {
    let web = Web { coordinator, access, has_tls: listener.has_tls(), restarts };
    let routes = Router::new()
        .route("/", get(pages::runs::show))
        .route("/runs/{id}", get(pages::run::show))
        .route("/runs/{id}/rejects", get(pages::rejects::show))
        .route("/runs/{id}/stop", post(actions::stop))
        .route("/runs/{id}/restart", post(actions::restart))
        .route("/workers", get(pages::cluster::workers))
        .route("/limits", get(pages::cluster::limits))
        .route("/schedules", get(pages::cluster::schedules))
        .merge(crate::metrics::routes().with_state(web.coordinator.clone()))
        .fallback(pages::not_found)
        // Every route above this line needs a token.
        .layer(from_fn_with_state(web.clone(), guard::rights))
        .route("/sign-in", post(sign_in::begin))
        .route("/sign-out", post(sign_in::end))
        .route("/style.css", asset("text/css; charset=utf-8", include_str!("assets/style.css")))
        .route("/live.js", asset("text/javascript; charset=utf-8", include_str!("assets/live.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .layer(from_fn_with_state(web.clone(), guard::other_sites))
        .route("/livez", get(async || "live\n"))
        .route("/readyz", get(ready))
        .layer(DefaultBodyLimit::max(BODY_BYTES_MAX))
        .layer(from_fn(guard::headers));
    axum::serve(listener, routes.with_state(web)).await
}

fn asset(kind: &'static str, content: &'static str) -> MethodRouter<Web> {
    get(move || async move { ([(CONTENT_TYPE, kind)], content) })
}

/// Readiness leaves the broker out: while it is down, reports and `status` must still be answered.
async fn ready(State(Web { coordinator, .. }): State<Web>) -> (StatusCode, &'static str) {
    let ping = async { coordinator.repository.connection().await.ok()?.ping().await.ok() };
    match tokio::time::timeout(Duration::from_secs(2), ping).await {
        _ if coordinator.stopping.is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
        Ok(Some(())) => (StatusCode::OK, "ready\n"),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "the repository does not answer\n"),
    }
}

//! A worker's HTTP server.

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use batchline_coordinator::tls::Listener;
use batchline_worker::Monitor;

pub async fn serve(monitor: Arc<Monitor>, listener: Listener) -> std::io::Result<()> {
    let routes = Router::new().route("/livez", get(async || "live\n")).route("/readyz", get(ready));
    axum::serve(listener, routes.route("/metrics", get(metrics)).with_state(monitor)).await
}

async fn ready(State(monitor): State<Arc<Monitor>>) -> impl IntoResponse {
    match monitor.is_ready() {
        true => (StatusCode::OK, "ready\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "stopping, or no coordinator answers\n"),
    }
}

async fn metrics(State(monitor): State<Arc<Monitor>>) -> impl IntoResponse {
    let text = monitor.metrics().map_err(|failure| (StatusCode::INTERNAL_SERVER_ERROR, failure.to_string()));
    text.map(|text| ([(CONTENT_TYPE, Monitor::FORMAT)], text))
}

//! The gRPC services, and the probes.

/// The body of a call, with the coordinator and the request's message in scope.
macro_rules! call {
    ($self:ident, $coordinator:ident, $request:ident, $body:block) => {{
        let (owned, $request) = ($self.0.clone(), $request.into_inner());
        answer(async move {
            let $coordinator: &Coordinator = &owned;
            $body
        })
        .await
    }};
}

mod admin;
mod assignment;
mod heartbeat;
mod jobs;
mod work;

use std::{io, sync::Arc, time::Duration};

use axum::{Router, extract::State, http::StatusCode, routing::get};
use batchline_model::{Failure, resume::digest};
use batchline_proto::{
    DESCRIPTORS, MESSAGE_BYTES_MAX, admin_server::AdminServer, jobs_server::JobsServer,
    work_server::WorkServer,
};
use futures::Stream;
use sqlx::Connection;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};
use tonic::{
    Request, Status,
    service::interceptor::InterceptedService,
    transport::{Server, server::Connected},
};

use crate::{Coordinator, store::apart};

/// Room for the corrected rows of a replay.
const CLIENT_REQUEST_BYTES_MAX: usize = 32 << 20;
const PING_EVERY: Duration = Duration::from_secs(10);

type Reply<T> = Result<tonic::Response<T>, Status>;

#[derive(Clone)]
struct Service(Arc<Coordinator>);

/// Serves until [`Coordinator::stop`]. With a `token`, every call but health and reflection must bear it.
pub async fn serve<Io>(
    coordinator: Arc<Coordinator>,
    connections: impl Stream<Item = io::Result<Io>>,
    token: Option<&str>,
) -> Result<(), Failure>
where
    Io: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
{
    let failed = |error: &dyn std::error::Error| Failure::fatal(format!("the gRPC server failed: {error}"));
    // Digests are compared, so that the time taken says nothing of the token.
    let expected = token.map(|token| digest(&format!("Bearer {token}")));
    let guard = move |request: Request<()>| {
        let given =
            || request.metadata().get("authorization").and_then(|value| value.to_str().ok()).map(digest);
        if expected.is_none() || expected == given() {
            return Ok(request);
        }
        Err(Status::unauthenticated(
            "the coordinator refused the token; set BATCHLINE_TOKEN to the one it was given",
        ))
    };
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<JobsServer<Service>>().await;
    reporter.set_serving::<WorkServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let service = Service(coordinator.clone());
    let jobs = JobsServer::new(service.clone()).max_decoding_message_size(CLIENT_REQUEST_BYTES_MAX);
    let admin = AdminServer::new(service.clone());
    let work = WorkServer::new(service).max_decoding_message_size(MESSAGE_BYTES_MAX);
    Server::builder()
        .http2_keepalive_interval(Some(PING_EVERY))
        .add_service(health)
        .add_service(reflection().build_v1().map_err(|error| failed(&error))?)
        .add_service(reflection().build_v1alpha().map_err(|error| failed(&error))?)
        .add_service(InterceptedService::new(jobs, guard.clone()))
        .add_service(InterceptedService::new(admin, guard.clone()))
        .add_service(InterceptedService::new(work, guard))
        .serve_with_incoming_shutdown(connections, coordinator.stopping.cancelled())
        .await
        .map_err(|error| failed(&error))
}

/// Readiness leaves the broker out: while it is down, reports and `status` must still be answered.
pub async fn serve_probes(coordinator: Arc<Coordinator>, listener: TcpListener) -> io::Result<()> {
    async fn ready(State(coordinator): State<Arc<Coordinator>>) -> (StatusCode, &'static str) {
        let ping = async { coordinator.repository.connection().await.ok()?.ping().await.ok() };
        match tokio::time::timeout(Duration::from_secs(2), ping).await {
            _ if coordinator.stopping.is_cancelled() => (StatusCode::SERVICE_UNAVAILABLE, "stopping\n"),
            Ok(Some(())) => (StatusCode::OK, "ready\n"),
            _ => (StatusCode::SERVICE_UNAVAILABLE, "the repository does not answer\n"),
        }
    }
    let routes = Router::new().route("/livez", get(async || "live\n")).route("/readyz", get(ready));
    axum::serve(listener, routes.with_state(coordinator)).await
}

async fn answer<T: Send + 'static>(
    call: impl Future<Output = crate::error::Result<T>> + Send + 'static,
) -> Reply<T> {
    Ok(tonic::Response::new(apart(call).await?))
}

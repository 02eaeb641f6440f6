//! The gRPC services.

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
mod guard;
mod heartbeat;
mod jobs;
mod sizes;
mod work;

use std::{io, sync::Arc, time::Duration};

use batchline_model::Failure;
use batchline_proto::{
    DESCRIPTORS, MESSAGE_BYTES_MAX, admin_server::AdminServer, jobs_server::JobsServer,
    work_server::WorkServer,
};
use futures::Stream;
use tokio::io::{AsyncRead, AsyncWrite};
use tonic::{
    Status,
    service::Routes,
    transport::{Server, server::Connected},
};

use crate::{Coordinator, access::Access, store::apart};

/// Room for the corrected rows of a replay.
const CLIENT_REQUEST_BYTES_MAX: usize = 32 << 20;
const PING_EVERY: Duration = Duration::from_secs(10);

type Reply<T> = Result<tonic::Response<T>, Status>;

#[derive(Clone)]
struct Service(Arc<Coordinator>);

/// Serves until [`Coordinator::stop`]. Every call but health and reflection needs its right.
pub async fn serve<Io>(
    coordinator: Arc<Coordinator>,
    connections: impl Stream<Item = io::Result<Io>>,
    access: Access,
) -> Result<(), Failure>
where
    Io: AsyncRead + AsyncWrite + Connected + Unpin + Send + 'static,
{
    let failed = |error: &dyn std::error::Error| Failure::fatal(format!("the gRPC server failed: {error}"));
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
    let routes = Routes::new(health)
        .add_service(reflection().build_v1().map_err(|error| failed(&error))?)
        .add_service(reflection().build_v1alpha().map_err(|error| failed(&error))?)
        .add_service(jobs)
        .add_service(admin)
        .add_service(work)
        .into_axum_router()
        .layer(axum::middleware::from_fn_with_state(access, guard::guard));
    Server::builder()
        .http2_keepalive_interval(Some(PING_EVERY))
        // Above the stated limit, which the guard refuses in words.
        .http2_max_header_list_size(4 * guard::METADATA_BYTES_MAX as u32)
        .add_routes(routes.into())
        .serve_with_incoming_shutdown(connections, coordinator.stopping.cancelled())
        .await
        .map_err(|error| failed(&error))
}

async fn answer<T: Send + 'static>(
    call: impl Future<Output = crate::error::Result<T>> + Send + 'static,
) -> Reply<T> {
    Ok(tonic::Response::new(apart(call).await?))
}

//! Decides on each call from its headers, before any of its body is read.

use axum::{
    extract::{Request, State},
    http::header::AUTHORIZATION,
    middleware::Next,
    response::Response,
};
use tonic::Status;

use crate::{
    access::{Access, Refusal, Right, bearer},
    tls::Manner,
};

pub const METADATA_BYTES_MAX: usize = 16 << 10;

/// They tell only that the server is up, and what the published .proto files say.
const OPEN_SERVICES: [&str; 3] = [
    "grpc.health.v1.Health",
    "grpc.reflection.v1.ServerReflection",
    "grpc.reflection.v1alpha.ServerReflection",
];

/// A call that is not here is refused.
fn right_for(service: &str, method: &str) -> Option<Right> {
    Some(match (service.strip_prefix("batchline.v1.")?, method) {
        ("Jobs", "Get" | "GetJob" | "List" | "Watch" | "ListRejects") => Right::View,
        ("Jobs", "Submit" | "Restart" | "Replay" | "Stop" | "Abandon") => Right::Submit,
        ("Admin", "ListLimits" | "GetCluster" | "ListSchedules") => Right::View,
        ("Admin", "SetLimit") => Right::Submit,
        ("Admin", "AddSchedule" | "PauseSchedule" | "ResumeSchedule" | "RemoveSchedule") => Right::Submit,
        ("Work", _) => Right::Work,
        _ => return None,
    })
}

pub async fn guard(State(access): State<Access>, request: Request, next: Next) -> Response {
    match admit(&access, &request) {
        Ok(()) => next.run(request).await,
        Err(status) => status.into_http(),
    }
}

fn admit(access: &Access, request: &Request) -> Result<(), Status> {
    let (service, method) = request.uri().path().trim_start_matches('/').split_once('/').unwrap_or_default();
    if request.extensions().get() == Some(&Manner::LacksTls) {
        return Err(Status::failed_precondition(
            "this coordinator serves TLS; write its address with https://",
        ));
    }
    let headers = request.headers();
    let metadata_bytes: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
    if metadata_bytes > METADATA_BYTES_MAX {
        return Err(Status::invalid_argument(format!(
            "the call's metadata is larger than {METADATA_BYTES_MAX} bytes"
        )));
    }
    if access.is_open() || OPEN_SERVICES.contains(&service) {
        return Ok(());
    }
    let right = right_for(service, method).ok_or_else(|| {
        Status::unimplemented("this coordinator has no such call; is it older than its client?")
    })?;
    let token = headers.get(AUTHORIZATION).and_then(|header| bearer(header.to_str().ok()?));
    access.check(token, right).map_err(|refusal| {
        let message = format!("{refusal}; set BATCHLINE_TOKEN to {}", refusal.wanted());
        match refusal {
            Refusal::Insufficient(..) => Status::permission_denied(message),
            _ => Status::unauthenticated(message),
        }
    })
}

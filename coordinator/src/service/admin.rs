//! The calls that operators make.

use batchline_proto::{self as proto, admin_server::Admin};
use tonic::Request;

use super::{Reply, Service, answer};
use crate::{Coordinator, limits};

#[tonic::async_trait]
impl Admin for Service {
    async fn list_limits(&self, request: Request<proto::ListLimitsRequest>) -> Reply<proto::Limits> {
        call!(self, coordinator, request, { limits::show(coordinator, request.resource).await })
    }

    async fn set_limit(&self, request: Request<proto::SetLimitRequest>) -> Reply<proto::Limits> {
        call!(self, coordinator, request, { limits::set(coordinator, request).await })
    }
}

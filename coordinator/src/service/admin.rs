//! The calls that operators make.

use batchline_proto::{self as proto, admin_server::Admin};
use tonic::Request;

use super::{Reply, Service, answer};
use crate::{Coordinator, limits, schedules};

#[tonic::async_trait]
impl Admin for Service {
    async fn get_cluster(&self, request: Request<proto::GetClusterRequest>) -> Reply<proto::Cluster> {
        call!(self, coordinator, request, {
            let proto::GetClusterRequest {} = request;
            crate::cluster::get(coordinator).await
        })
    }

    async fn list_limits(&self, request: Request<proto::ListLimitsRequest>) -> Reply<proto::Limits> {
        call!(self, coordinator, request, { limits::show(coordinator, request.resource).await })
    }

    async fn set_limit(&self, request: Request<proto::SetLimitRequest>) -> Reply<proto::Limits> {
        call!(self, coordinator, request, { limits::set(coordinator, request).await })
    }

    async fn list_schedules(&self, request: Request<proto::ListSchedulesRequest>) -> Reply<proto::Schedules> {
        call!(self, coordinator, request, {
            let proto::ListSchedulesRequest {} = request;
            schedules::list(coordinator).await
        })
    }

    async fn add_schedule(&self, request: Request<proto::AddScheduleRequest>) -> Reply<proto::Schedules> {
        call!(self, coordinator, request, { schedules::add(coordinator, request).await })
    }

    async fn pause_schedule(&self, request: Request<proto::ScheduleName>) -> Reply<proto::Schedules> {
        call!(self, coordinator, request, { schedules::pause(coordinator, &request.job).await })
    }

    async fn resume_schedule(&self, request: Request<proto::ScheduleName>) -> Reply<proto::Schedules> {
        call!(self, coordinator, request, { schedules::resume(coordinator, &request.job).await })
    }

    async fn remove_schedule(&self, request: Request<proto::ScheduleName>) -> Reply<proto::Schedules> {
        call!(self, coordinator, request, { schedules::remove(coordinator, &request.job).await })
    }
}

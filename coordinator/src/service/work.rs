//! The calls that workers make.

use std::time::Instant;

use batchline_model::Failure;
use batchline_proto::{self as proto, Empty, report_request::Outcome, work_server::Work};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};
use uuid::Uuid;

use super::{Reply, Service, answer, assignment, heartbeat};
use crate::{
    Coordinator,
    change::Change,
    error::{Error, Result},
    limits::{self, pace::pace},
    store::{
        attempts::{self, Attempt},
        executions, plan, steps,
    },
    turn,
};

pub fn parse_id(text: &str) -> Result<Uuid> {
    Ok(text.parse().map_err(|_| Failure::invalid("a claim or a worker is named by a UUID"))?)
}

pub fn parse_attempt(attempt: Option<&proto::Attempt>) -> Result<Attempt> {
    let attempt = attempt.ok_or_else(|| Failure::invalid("`attempt` is missing"))?;
    Ok(Attempt { task: attempt.task, claim: parse_id(&attempt.claim)? })
}

#[tonic::async_trait]
impl Work for Service {
    type HeartbeatStream = ReceiverStream<Result<proto::Orders, Status>>;

    async fn claim(&self, request: Request<proto::ClaimRequest>) -> Reply<proto::Assignment> {
        call!(self, coordinator, request, {
            let (attempt, worker) = (parse_attempt(request.attempt.as_ref())?, parse_id(&request.worker)?);
            assignment::claim(coordinator, attempt, worker, &request.worker_name).await
        })
    }

    async fn get_step(&self, request: Request<proto::GetStepRequest>) -> Reply<proto::StepDefinition> {
        call!(self, coordinator, request, {
            assignment::define_step(coordinator, request.step_execution).await
        })
    }

    async fn heartbeat(&self, request: Request<Streaming<proto::Beat>>) -> Reply<Self::HeartbeatStream> {
        let (orders, stream) = mpsc::channel(1);
        tokio::spawn(heartbeat::attend(self.0.clone(), request.into_inner(), orders));
        Ok(Response::new(ReceiverStream::new(stream)))
    }

    async fn add_cuts(&self, request: Request<proto::AddCutsRequest>) -> Reply<proto::AddCutsReply> {
        call!(self, coordinator, request, {
            let (attempt, db) =
                (parse_attempt(request.attempt.as_ref())?, coordinator.repository.begin().await?);
            let (mut change, step, task) = Change::for_attempt(coordinator, db, attempt).await?;
            let go_on = change.add_cuts(step, task, request).await?;
            change.commit().await.map(|()| proto::AddCutsReply { go_on })
        })
    }

    async fn get_plan(&self, request: Request<proto::GetPlanRequest>) -> Reply<proto::GetPlanReply> {
        call!(self, coordinator, request, {
            let mut db = coordinator.repository.connection().await?;
            let run = attempts::owned(&mut db, parse_attempt(request.attempt.as_ref())?).await?.step.run();
            let Some(partition) = plan::partition_after(&mut db, run, request.after_partition).await? else {
                return Ok(proto::GetPlanReply::default());
            };
            let chunks = plan::chunks_of(&mut db, run, &partition).await?;
            Ok(proto::GetPlanReply { partition: Some(partition.id), spec_json: partition.spec, chunks })
        })
    }

    async fn revise(&self, request: Request<proto::ReviseRequest>) -> Reply<Empty> {
        call!(self, coordinator, request, {
            let (attempt, db) =
                (parse_attempt(request.attempt.as_ref())?, coordinator.repository.begin().await?);
            let (mut change, step, _) = Change::for_attempt(coordinator, db, attempt).await?;
            change.revise(&step, request).await?;
            change.commit().await.map(|()| Empty {})
        })
    }

    async fn await_turn(&self, request: Request<proto::AwaitTurnRequest>) -> Reply<proto::AwaitTurnReply> {
        call!(self, coordinator, request, {
            let (attempt, span) =
                (parse_attempt(request.attempt.as_ref())?, request.span.map(|it| (it.low, it.high)));
            Ok(proto::AwaitTurnReply { granted: turn::await_turn(coordinator, attempt, span).await? })
        })
    }

    async fn pace(&self, request: Request<proto::PaceRequest>) -> Reply<proto::PaceReply> {
        let request = request.into_inner();
        let (resource, began) = (request.resource.clone(), Instant::now());
        let granted = pace(&self.0, parse_attempt(request.attempt.as_ref())?, request).await?;
        self.0.counters.count_throttled(&resource, began.elapsed());
        Ok(Response::new(proto::PaceReply { granted }))
    }

    async fn hold(&self, request: Request<proto::HoldRequest>) -> Reply<proto::HoldReply> {
        call!(self, coordinator, request, {
            limits::calls::hold(coordinator, parse_attempt(request.attempt.as_ref())?, request).await
        })
    }

    async fn reserve_skips(
        &self,
        request: Request<proto::ReserveSkipsRequest>,
    ) -> Reply<proto::ReserveSkipsReply> {
        call!(self, coordinator, request, {
            let (attempt, db) =
                (parse_attempt(request.attempt.as_ref())?, coordinator.repository.begin().await?);
            let (mut change, step, task) = Change::for_attempt(coordinator, db, attempt).await?;
            // A late copy of a claim can give a task back to an attempt that had lost it. Another may have
            // committed meanwhile, and its rows must not be replaced.
            if task.attempt != request.attempt_number {
                return Err(Error::stale());
            }
            let room = change.reserve_skips(&step, (attempt, task), request).await?;
            change.commit().await.map(|()| proto::ReserveSkipsReply { room })
        })
    }

    async fn report(&self, request: Request<proto::ReportRequest>) -> Reply<Empty> {
        call!(self, coordinator, request, {
            let outcome = request.outcome.ok_or_else(|| Failure::invalid("the outcome is missing"))?;
            if let Outcome::Opened(opened) = &outcome {
                for reading in &opened.readings {
                    limits::hear(coordinator, reading).await?;
                }
            }
            let (attempt, db) =
                (parse_attempt(request.attempt.as_ref())?, coordinator.repository.begin_redoable().await?);
            let (mut change, step, task) = Change::for_attempt(coordinator, db, attempt).await?;
            change.report(step, task, request.committed, outcome).await?;
            change.commit().await.map(|()| Empty {})
        })
    }

    async fn find_dead(&self, request: Request<proto::Claims>) -> Reply<proto::Claims> {
        call!(self, coordinator, request, {
            let claims: Vec<_> = request.claims.iter().map(|claim| parse_id(claim)).collect::<Result<_>>()?;
            let dead =
                attempts::dead_among(&mut *coordinator.repository.connection().await?, &claims).await?;
            Ok(proto::Claims { claims: dead.iter().map(Uuid::to_string).collect() })
        })
    }

    async fn list_committed(
        &self,
        request: Request<proto::ListCommittedRequest>,
    ) -> Reply<proto::ListCommittedReply> {
        call!(self, coordinator, request, {
            let mut db = coordinator.repository.connection().await?;
            let run = attempts::owned(&mut db, parse_attempt(request.attempt.as_ref())?).await?.step.run();
            let chunk = |(key, claim): (i64, Uuid)| proto::list_committed_reply::Chunk {
                key,
                claim: claim.to_string(),
            };
            let chunks = plan::committed(&mut db, run, request.after).await?.into_iter().map(chunk).collect();
            Ok(proto::ListCommittedReply { chunks })
        })
    }

    async fn list_staged(&self, request: Request<proto::ListStagedRequest>) -> Reply<proto::ListStagedReply> {
        call!(self, coordinator, request, {
            let mut db = coordinator.repository.connection().await?;
            let reader = steps::get(&mut db, request.step_execution).await?;
            let execution = executions::get(&mut db, reader.execution).await?;
            let job = coordinator.definitions.of(&mut db, &execution).await?.job;
            let writer = job.steps.iter().find(|step| step.stage_written() == Some(&request.stage));
            let writer = writer
                .ok_or_else(|| Failure::invalid(format!("no step writes the stage `{}`", request.stage)))?;
            Ok(proto::ListStagedReply {
                pieces: plan::staged(&mut db, execution.instance, &writer.name, request.after).await?,
            })
        })
    }

    async fn get_staged(&self, request: Request<proto::GetStagedRequest>) -> Reply<proto::StagedBytes> {
        call!(self, coordinator, request, {
            let bytes = plan::output(&mut *coordinator.repository.connection().await?, request.piece).await?;
            let gone = || {
                Failure::fatal("the staged rows are gone").advise("restart --from the step that wrote them")
            };
            Ok(proto::StagedBytes { bytes: bytes.ok_or_else(gone)? })
        })
    }
}

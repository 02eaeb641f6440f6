//! The calls that clients make.

use std::{sync::Arc, time::Duration};

use batchline_model::Failure;
use batchline_proto::{self as proto, ExecutionId, Field, jobs_server::Jobs};
use tokio::{
    sync::{broadcast, mpsc},
    time::Instant,
};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::{Reply, Service, answer, sizes};
use crate::{
    Changed, Coordinator,
    change::Change,
    error::Result,
    launch, replay,
    store::{executions, rejects::Walk, steps, unless_silent},
    view,
};

/// For counts, and for changes made through another coordinator.
const WATCH_POLL: Duration = Duration::from_millis(400);

/// A view costs in proportion to its steps, and each step changes it several times.
const REST_PER_STEP: Duration = Duration::from_millis(2);

type Sender<T> = mpsc::Sender<Result<T, Status>>;

#[tonic::async_trait]
impl Jobs for Service {
    type WatchStream = ReceiverStream<Result<proto::Execution, Status>>;
    type ListRejectsStream = ReceiverStream<Result<proto::Reject, Status>>;

    async fn submit(&self, request: Request<proto::SubmitRequest>) -> Reply<proto::Launch> {
        call!(self, coordinator, request, {
            sizes::submit(&request)?;
            launch::submit(coordinator, request).await
        })
    }

    async fn restart(&self, request: Request<proto::RestartRequest>) -> Reply<proto::Launch> {
        call!(self, coordinator, request, {
            sizes::restart(&request)?;
            launch::restart(coordinator, request).await
        })
    }

    async fn replay(&self, request: Request<proto::ReplayRequest>) -> Reply<proto::Launch> {
        call!(self, coordinator, request, {
            sizes::replay(&request)?;
            replay::replay(coordinator, request).await
        })
    }

    async fn stop(&self, request: Request<ExecutionId>) -> Reply<proto::Execution> {
        call!(self, coordinator, request, {
            Change::apply(coordinator, request.execution, |it| Box::pin(it.stop())).await?;
            view::get(coordinator, request.execution).await
        })
    }

    async fn abandon(&self, request: Request<ExecutionId>) -> Reply<proto::Execution> {
        call!(self, coordinator, request, {
            Change::apply(coordinator, request.execution, |it| Box::pin(it.abandon())).await?;
            view::get(coordinator, request.execution).await
        })
    }

    async fn get(&self, request: Request<ExecutionId>) -> Reply<proto::Execution> {
        call!(self, coordinator, request, { view::get(coordinator, request.execution).await })
    }

    async fn get_job(&self, request: Request<ExecutionId>) -> Reply<proto::JobFile> {
        call!(self, coordinator, request, {
            let mut db = coordinator.repository.connection().await?;
            let execution = executions::get(&mut db, request.execution).await?;
            Ok(proto::JobFile {
                text: executions::definition(&mut db, &execution.definition).await?,
                path: execution.file,
                config: execution.config,
            })
        })
    }

    async fn list(&self, request: Request<proto::ListRequest>) -> Reply<proto::ListReply> {
        call!(self, coordinator, request, {
            Ok(proto::ListReply { executions: view::list(coordinator, request).await? })
        })
    }

    async fn watch(&self, request: Request<ExecutionId>) -> Reply<Self::WatchStream> {
        Ok(stream(&self.0, |coordinator, out| watch(coordinator, request.into_inner().execution, out)))
    }

    async fn list_rejects(
        &self,
        request: Request<proto::ListRejectsRequest>,
    ) -> Reply<Self::ListRejectsStream> {
        Ok(stream(&self.0, |coordinator, out| list_rejects(coordinator, request.into_inner(), out)))
    }
}

fn stream<T: Send + 'static, F: Future<Output = Result<()>> + Send + 'static>(
    coordinator: &Arc<Coordinator>,
    fill: impl FnOnce(Arc<Coordinator>, Sender<T>) -> F,
) -> Response<ReceiverStream<Result<T, Status>>> {
    let (out, items) = mpsc::channel(16);
    let filled =
        coordinator.stopping.clone().run_until_cancelled_owned(fill(coordinator.clone(), out.clone()));
    tokio::spawn(async move {
        let stopping = || Err(Failure::transient("the coordinator is shutting down").into());
        if let Err(error) = filled.await.unwrap_or_else(stopping) {
            let _ = out.send(Err(error.into())).await;
        }
    });
    Response::new(ReceiverStream::new(items))
}

async fn watch(coordinator: Arc<Coordinator>, id: i64, out: Sender<proto::Execution>) -> Result<()> {
    let mut shown = None;
    while !out.is_closed() {
        let mut changes = coordinator.executions_changed.subscribe();
        let view = unless_silent(view::get(&coordinator, id)).await?;
        let (has_ended, rest) = (view.ended_at.is_some(), REST_PER_STEP * view.steps.len() as u32);
        if shown.as_ref() != Some(&view) {
            let _ = out.send(Ok(shown.insert(view).clone())).await;
        }
        if has_ended {
            break;
        }
        let watchers = u32::try_from(coordinator.executions_changed.receiver_count()).unwrap_or(u32::MAX);
        let changed = await_change(&mut changes, id, Instant::now() + rest);
        let _ = tokio::time::timeout(WATCH_POLL.max(view::PACE * watchers), changed).await;
    }
    Ok(())
}

/// Returns at once when the execution ends, and for any other change no sooner than `rested`.
async fn await_change(changes: &mut broadcast::Receiver<Changed>, id: i64, rested: Instant) {
    let mut next = async || loop {
        match changes.recv().await {
            Ok(changed) if changed.execution != id => {}
            Ok(changed) => return changed.has_ended,
            // Some were missed.
            Err(_) => return true,
        }
    };
    if !next().await {
        let _ = tokio::time::timeout_at(rested, async { while !next().await {} }).await;
    }
}

/// Takes a connection for each page, so that a slow reader holds none.
async fn list_rejects(
    coordinator: Arc<Coordinator>,
    request: proto::ListRejectsRequest,
    out: Sender<proto::Reject>,
) -> Result<()> {
    let connection = || coordinator.repository.connection();
    let execution = executions::get(&mut *connection().await?, request.execution).await?;
    let job = coordinator.definitions.of(&mut *connection().await?, &execution).await?.job;
    let wanted = request.step.map(|name| job.step_index(&name)).transpose()?;
    let steps = steps::of_executions(&mut *connection().await?, &[execution.id]).await?;
    for (_, written) in
        job.steps.iter().enumerate().filter(|(index, _)| wanted.is_none_or(|wanted| wanted == *index))
    {
        let Some(step) = steps.iter().find(|step| step.step.as_ref() == Some(&written.name)) else {
            continue;
        };
        let mut walk = Walk::start(&mut *connection().await?, step.run()).await?;
        loop {
            let Some((_, page)) = walk.next(&mut *connection().await?).await? else { break };
            for reject in page {
                let reject = proto::Reject {
                    id: reject.id,
                    step: written.name.clone(),
                    state: reject.state,
                    place: reject.place,
                    reason: reject.reason,
                    fields: Field::list(&reject.record.fields),
                    unreadable: reject.record.unreadable,
                };
                if out.send(Ok(reject)).await.is_err() {
                    return Ok(());
                }
            }
        }
    }
    Ok(())
}

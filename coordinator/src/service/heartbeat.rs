//! One worker's stream of beats. Its end is the quickest sign that the worker has died.

use std::{collections::BTreeMap, sync::Arc};

use batchline_model::Failure;
use batchline_proto::{Beat, Orders, to_document};
use tokio::sync::mpsc;
use tonic::{Status, Streaming};
use uuid::Uuid;

use super::work::{parse_attempt, parse_id};
use crate::{
    CLUSTER_SCOPE, Coordinator,
    error::{Error, Result},
    limits,
    log::Event,
    store::{self, attempts, limits::take_probes, unless_silent, workers},
};

pub async fn attend(
    coordinator: Arc<Coordinator>,
    mut beats: Streaming<Beat>,
    orders: mpsc::Sender<Result<Orders, Status>>,
) {
    let (stream, mut last) = (Uuid::new_v4(), None::<Beat>);
    let log = |name, message: String, beat: &Beat| {
        if coordinator.scope == CLUSTER_SCOPE {
            Event { worker: Some(beat.worker_name.clone()), ..Event::info(name, message) }.emit();
        }
    };
    loop {
        let answer = match coordinator.stopping.run_until_cancelled(beats.message()).await {
            None => Err(Error(Failure::transient("the coordinator is shutting down"))),
            Some(Ok(Some(beat))) => {
                let answer = unless_silent(hear(&coordinator, &beat, stream, last.is_none())).await;
                if last.is_none() && answer.is_ok() {
                    log(
                        "worker.joined",
                        format!("joined pool `{}` with {} slots", beat.pool, beat.slots),
                        &beat,
                    );
                    coordinator.tasks_changed.notify_one();
                }
                last = Some(beat);
                answer
            }
            Some(Ok(None) | Err(_)) => break,
        };
        // When the fault is ours, the worker's leases stand.
        let has_failed = answer.is_err();
        let _ = orders.send(answer.map_err(Status::from)).await;
        if has_failed {
            return;
        }
    }
    if let Some(beat) = last
        && let Ok(true) = hang_up(&coordinator, &beat, stream).await
    {
        coordinator.tasks_changed.notify_one();
        log(
            "worker.left",
            if beat.slots == 0 { "shut down" } else { "hung up without warning" }.to_owned(),
            &beat,
        );
    }
}

async fn hear(coordinator: &Coordinator, beat: &Beat, stream: Uuid, is_first: bool) -> Result<Orders> {
    let held =
        beat.held.iter().map(|held| Ok((parse_attempt(held.attempt.as_ref())?, held.waiting_for.clone())));
    let held: Vec<_> = held.collect::<Result<_>>()?;
    let mut db = coordinator.repository.begin_redoable().await?;
    workers::see(&mut db, parse_id(&beat.worker)?, beat, coordinator.scope, stream).await?;
    let renewed = if held.is_empty() { Vec::new() } else { attempts::renew(&mut db, &held).await? };
    let probe = if beat.probed.is_empty() { Vec::new() } else { take_probes(&mut db, &beat.probed).await? };
    db.commit().await?;
    // A worker takes no task until it has this answer, so its limits hold from its first row.
    if is_first {
        limits::gather_declared(coordinator).await?;
    }
    for reading in &beat.readings {
        limits::hear(coordinator, reading).await?;
    }
    let limited = store::limits::list(&mut *coordinator.repository.connection().await?, None).await?;
    let throttles: BTreeMap<_, _> = limited
        .iter()
        .map(|it| (&it.resource, it.throttle()))
        .filter(|(_, throttle)| throttle.binds())
        .collect();
    let claims = |wanted: fn(&attempts::Order) -> bool| {
        renewed.iter().filter(|it| wanted(it)).map(|it| it.claim.to_string()).collect()
    };
    Ok(Orders {
        wind_down: claims(|order| order.wind_down),
        abort: claims(|order| order.abort),
        throttles_json: to_document(&throttles),
        probe,
    })
}

async fn hang_up(coordinator: &Coordinator, beat: &Beat, stream: Uuid) -> Result<bool> {
    workers::hang_up(&mut *coordinator.repository.connection().await?, parse_id(&beat.worker)?, stream).await
}

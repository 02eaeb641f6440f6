//! Keeps the worker's leases alive, and passes on the coordinator's orders.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use batchline_api::{Kind, Result};
use batchline_proto::{Attempt, Beat, Failure, Orders, beat, is_passing, to_document};
use tokio::{sync::mpsc, time::timeout};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;

use crate::{Worker, locked};

const EVERY: Duration = Duration::from_secs(1);
/// Short enough to reach another coordinator well before the leases run out.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
const RETRY_AFTER: Duration = Duration::from_millis(100);
const FAREWELL_WITHIN: Duration = Duration::from_millis(200);

/// An attempt in hand.
pub struct Lease {
    pub attempt: Attempt,
    pub wind_down: CancellationToken,
    pub abort: CancellationToken,
    pub waiting_for: Mutex<Option<String>>,
}

#[derive(Default)]
pub struct Held(Mutex<HashMap<String, Arc<Lease>>>);

impl Held {
    pub fn add(&self, lease: Arc<Lease>) {
        locked(&self.0).insert(lease.attempt.claim.clone(), lease);
    }

    pub fn remove(&self, lease: &Lease) {
        locked(&self.0).remove(&lease.attempt.claim);
    }

    fn obey(&self, orders: &Orders) {
        let held = locked(&self.0);
        orders
            .wind_down
            .iter()
            .filter_map(|claim| held.get(claim))
            .for_each(|lease| lease.wind_down.cancel());
        orders.abort.iter().filter_map(|claim| held.get(claim)).for_each(|lease| lease.abort.cancel());
    }
}

fn current(worker: &Worker) -> Beat {
    let show = |lease: &Arc<Lease>| beat::Held {
        attempt: Some(lease.attempt.clone()),
        waiting_for: locked(&lease.waiting_for).clone(),
    };
    let (resources, declared) = (&worker.options.resources, worker.options.resources.limits());
    Beat {
        limits_json: to_document(&declared),
        probed: declared.into_keys().filter(|name| !resources.probes(name).is_empty()).collect(),
        readings: worker.limits.take_readings(),
        worker: worker.id.to_string(),
        worker_name: worker.options.name.clone(),
        pool: worker.options.pool.clone(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        slots: if worker.draining.is_cancelled() { 0 } else { worker.options.slots.into() },
        held: locked(&worker.held.0).values().map(show).collect(),
    }
}

/// Beats until `ended`, on whichever coordinator answers.
pub async fn beat(worker: &Worker, ended: &CancellationToken) -> Result<()> {
    let mut is_lost = false;
    while !ended.is_cancelled() {
        let attended = attend(worker, ended, &mut is_lost);
        let cut_off = async {
            ended.cancelled().await;
            tokio::time::sleep(FAREWELL_WITHIN).await;
        };
        let failure = tokio::select! {
            attended = attended => attended.err(),
            () = cut_off => None,
        };
        worker.show_ready(false);
        let Some(failure) = failure.filter(|_| !ended.is_cancelled()) else { break };
        if failure.kind != Kind::Transient {
            return Err(failure);
        }
        if !std::mem::replace(&mut is_lost, true) {
            tracing::warn!(event = "coordinator.lost", "{failure}; waiting for one");
        } else {
            ended.run_until_cancelled(tokio::time::sleep(RETRY_AFTER)).await;
        }
    }
    Ok(())
}

async fn attend(worker: &Worker, ended: &CancellationToken, is_lost: &mut bool) -> Result<()> {
    let Worker { options, .. } = worker;
    let sender = Mutex::new(None);
    let opened = options.link.work(Duration::ZERO, |mut client| {
        let (beats, stream) = mpsc::channel(1);
        *locked(&sender) = Some(beats);
        async move { client.heartbeat(ReceiverStream::new(stream)).await }
    });
    let mut orders = opened.await?;
    let Some(beats) = locked(&sender).take() else { return Ok(()) };
    loop {
        let is_last = ended.is_cancelled();
        let _ = beats.send(current(worker)).await;
        match timeout(ANSWER_WITHIN, orders.message()).await {
            Ok(Ok(Some(orders))) => {
                worker.held.obey(&orders);
                worker.limits.obey(&orders)?;
            }
            Ok(Err(status)) if !is_passing(&status) => return Err(Failure::from_status(&status)),
            _ => return Err(options.link.give_up_on_current()),
        }
        worker.joined.cancel();
        worker.show_ready(true);
        if std::mem::take(is_lost) {
            tracing::info!(event = "coordinator.back", "a coordinator answers");
        }
        if is_last {
            return Ok(());
        }
        // A broken stream is seen at once, since the coordinator soon takes it for this worker's death.
        tokio::select! {
            () = tokio::time::sleep(EVERY) => {}
            () = ended.cancelled() => {}
            () = worker.limits.reading_taken.notified() => {}
            _ = orders.message() => return Err(options.link.give_up_on_current()),
        }
    }
}

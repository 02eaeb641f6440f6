//! The worker's part in a resource's limits: it waits to be let through, spares connections and reads probes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use batchline_api::{Probe, Resources, Result};
use batchline_model::{Limit, Throttle};
use batchline_proto::{Orders, PaceRequest, beat::Reading, from_document};
use tokio::{sync::Notify, time::timeout};

use crate::{PATIENCE, attempt::Task, locked, used::Used};

/// Where each row costs a call, a chunk holds this many seconds of them.
const CALLS_SECONDS: f64 = 5.0;
const PROBE_TIME_MAX: Duration = Duration::from_secs(5);

pub struct Limits {
    resources: Arc<Resources>,
    /// As of the last heartbeat.
    throttles: Mutex<BTreeMap<String, Throttle>>,
    readings: Mutex<Vec<Reading>>,
    pub reading_taken: Notify,
}

impl Limits {
    pub fn new(resources: Arc<Resources>) -> Limits {
        let (throttles, readings, reading_taken) = Default::default();
        Limits { resources, throttles, readings, reading_taken }
    }

    pub fn obey(self: &Arc<Self>, orders: &Orders) -> Result<()> {
        let throttles: BTreeMap<String, Throttle> = from_document(&orders.throttles_json)?;
        let before = std::mem::replace(&mut *locked(&self.throttles), throttles.clone());
        let is_new = |name: &String| before.get(name).is_none_or(|it| it.limit.concurrency.is_none());
        let (limits, newly_capped) = (self.clone(), throttles.into_keys().filter(is_new).collect());
        tokio::spawn(async move { limits.rest(&newly_capped).await });
        for resource in orders.probe.iter().cloned() {
            let limits = self.clone();
            tokio::spawn(async move {
                let reading = limits.read(resource).await;
                locked(&limits.readings).push(reading);
                limits.reading_taken.notify_one();
            });
        }
        Ok(())
    }

    pub async fn read_now(&self, resources: &BTreeSet<String>) -> Vec<Reading> {
        let probed = resources.iter().filter(|name| !self.resources.probes(name).is_empty());
        futures::future::join_all(probed.map(|name| self.read(name.clone()))).await
    }

    async fn read(&self, resource: String) -> Reading {
        Reading { objection: objection(self.resources.probes(&resource)).await, resource }
    }

    pub fn take_readings(&self) -> Vec<Reading> {
        std::mem::take(&mut locked(&self.readings))
    }

    /// What binds a chunk that uses all these resources.
    pub fn strictest(&self, resources: &BTreeSet<String>) -> Limit {
        let on_chunks = |(name, Throttle { limit, .. }): (String, Throttle)| Limit {
            requests: limit.requests.filter(|_| !self.resources.counting_calls().contains(&name)),
            ..limit
        };
        self.binding(resources, |_| true).into_iter().map(on_chunks).fold(Limit::default(), Limit::stricter)
    }

    pub fn chunk_rows(&self, uses: &Used) -> usize {
        let called =
            uses.processors.intersection(&uses.called).filter_map(|name| self.calls_per_second(name));
        called
            .map(|rate| (rate * CALLS_SECONDS).ceil() as usize)
            .fold(self.strictest(&uses.all).chunk_rows(), usize::min)
    }

    pub fn calls_per_second(&self, resource: &str) -> Option<f64> {
        Some(locked(&self.throttles).get(resource)?.limit.requests?.0)
    }

    /// Closes idle connections, so that those which are open follow the limit and not the number of workers.
    pub async fn rest(&self, resources: &BTreeSet<String>) {
        for (resource, _) in self.binding(resources, |it| it.limit.concurrency.is_some()) {
            self.resources.rest(&resource).await;
        }
    }

    fn binding(
        &self,
        resources: &BTreeSet<String>,
        wanted: fn(&Throttle) -> bool,
    ) -> Vec<(String, Throttle)> {
        let throttles = locked(&self.throttles);
        resources
            .iter()
            .filter_map(|name| Some((name.clone(), throttles.get(name).copied().filter(wanted)?)))
            .collect()
    }
}

/// A probe that cannot be read objects, since a database in trouble is the likeliest cause.
async fn objection(probes: &[Arc<dyn Probe>]) -> Option<String> {
    for probe in probes {
        match timeout(PROBE_TIME_MAX, probe.objection()).await {
            Ok(Ok(None)) => {}
            Ok(Ok(objection)) => return objection,
            Ok(Err(failure)) => return Some(format!("a probe under `slow_down_when` failed: {failure}")),
            Err(_) => {
                return Some(format!("a probe under `slow_down_when` took more than {PROBE_TIME_MAX:?}"));
            }
        }
    }
    None
}

impl Task<'_> {
    /// Waits until these resources can take so many rows and requests. `false` if the wait grew long, or the
    /// task is to wind down: it should then be given back.
    pub async fn pace(&self, resources: &BTreeSet<String>, rows: u64, requests: u64) -> Result<bool> {
        for (resource, throttle) in self.limits.binding(resources, |it| it.is_paced()) {
            let times = self.prepared.uses.writers_of.get(&resource).copied().unwrap_or(1);
            let requests = if self.prepared.uses.called.contains(&resource) { 0 } else { requests * times };
            let rows = rows * times;
            let (for_rows, for_requests) = Throttle { share: 1.0, ..throttle }.seconds_for(rows, requests);
            let micros = (for_rows.max(for_requests) * 1e6).ceil() as u64;
            let (attempt, step_execution) = (self.attempt(), self.assignment.step_execution);
            let request =
                PaceRequest { attempt, step_execution, resource, rows, requests, micros, calls: false };
            let asked = self.link.work(PATIENCE, async |mut client| client.pace(request.clone()).await);
            if !self.is_granted(async { Ok(asked.await?.granted) }).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// For rows that have already moved, so that there is nothing to give back.
    pub async fn pay(&self, resources: &BTreeSet<String>, rows: u64) -> Result<()> {
        for resource in resources {
            let one = [resource.clone()].into();
            while rows > 0 && !self.pace(&one, rows, 0).await? && !self.lease.wind_down.is_cancelled() {}
        }
        Ok(())
    }
}

//! What the repository says at a scrape. Every coordinator gives the same.

use std::sync::Arc;

use batchline_model::Status;
use batchline_proto::Pool;
use prometheus::{GaugeVec, Opts, Registry, proto::MetricFamily};

use super::NAMES_MAX;
use crate::{
    Coordinator, cluster,
    error::Result,
    store::{
        apart,
        limits::{self, Limited},
        survey::{self, Standing},
    },
};

/// A name, its help, and how to read it from an item.
type Gauge<T> = (&'static str, &'static str, fn(&T) -> Option<f64>);

const OF_POOLS: [Gauge<Pool>; 5] = [
    ("batchline_workers", "Workers that take tasks.", |it| Some(it.workers.into())),
    ("batchline_slots", "Slots of the workers that take tasks.", |it| Some(it.slots.into())),
    ("batchline_busy_slots", "Chunks and calls in hand.", |it| Some(it.busy.into())),
    ("batchline_backlog", "Slots that could be used now.", |it| Some(it.backlog as f64)),
    ("batchline_oldest_wait_seconds", "The longest wait of a due task.", |it| Some(it.oldest_wait_seconds)),
];

const OF_JOBS: [Gauge<Standing>; 4] = [
    ("batchline_job_last_success_timestamp_seconds", "When it last completed.", |it| it.last_success),
    ("batchline_job_failed", "1 if its newest ended execution failed.", |it| {
        Some((it.last_status.as_deref() == Some(Status::Failed.as_str())).into())
    }),
    ("batchline_job_running", "Executions that run.", |it| Some(it.running as f64)),
    ("batchline_job_waiting", "Executions that wait behind others.", |it| Some(it.waiting as f64)),
];

const OF_RESOURCES: [Gauge<Limited>; 1] =
    [("batchline_resource_share", "The part of its limit that probes allow.", |it| {
        Some(it.throttle().share)
    })];

/// An outage of the repository does not fail the scrape, which would look like the coordinator's own.
pub async fn gather(coordinator: Arc<Coordinator>) -> Result<Vec<MetricFamily>> {
    let read = apart(async move {
        let pools = cluster::get(&coordinator).await?.pools;
        let mut db = coordinator.repository.connection().await?;
        Ok((pools, survey::jobs(&mut db, NAMES_MAX as i64 + 1).await?, limits::list(&mut db, None).await?))
    });
    let (registry, read) = (Registry::new(), read.await);
    let flag = |name: &str, help: &str, is_set: bool| -> Result<()> {
        let gauge = prometheus::Gauge::new(name, help)?;
        gauge.set(is_set.into());
        Ok(registry.register(Box::new(gauge))?)
    };
    flag("batchline_repository_up", "1 if the repository answered this scrape.", read.is_ok())?;
    if let Ok((pools, jobs, resources)) = read {
        let is_cut = [pools.len(), jobs.len(), resources.len()].iter().any(|count| *count > NAMES_MAX);
        flag("batchline_names_left_out", "1 if there are too many names to give each a gauge.", is_cut)?;
        add(&registry, &OF_POOLS, "pool", &pools, |it| &it.name)?;
        add(&registry, &OF_JOBS, "job_name", &jobs, |it| &it.job)?;
        add(&registry, &OF_RESOURCES, "resource", &resources, |it| &it.resource)?;
    }
    Ok(registry.gather())
}

fn add<T>(
    registry: &Registry,
    gauges: &[Gauge<T>],
    label: &str,
    items: &[T],
    name_of: fn(&T) -> &str,
) -> Result<()> {
    for (name, help, value_of) in gauges {
        let gauge = GaugeVec::new(Opts::new(*name, *help), &[label])?;
        for (item, value) in items.iter().take(NAMES_MAX).filter_map(|item| Some((item, value_of(item)?))) {
            gauge.with_label_values(&[name_of(item)]).set(value);
        }
        registry.register(Box::new(gauge))?;
    }
    Ok(())
}

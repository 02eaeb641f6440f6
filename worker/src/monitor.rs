//! What a worker shows to probes and to Prometheus. It holds no name of a job, step or resource, so it needs no token.

use std::time::Duration;

use batchline_api::{Failure, Result};
use batchline_proto::{assignment::Kind, report_request::Outcome};
use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGauge, Opts, Registry, TextEncoder, core::Collector,
};

const SECONDS: [f64; 10] = [0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0];

pub struct Monitor {
    registry: Registry,
    ready: IntGauge,
    busy: IntGauge,
    tasks: IntCounterVec,
    seconds: HistogramVec,
}

impl Monitor {
    pub const FORMAT: &str = prometheus::TEXT_FORMAT;

    pub fn new(slots: u16) -> Result<Monitor> {
        Monitor::register(slots).map_err(failed)
    }

    fn register(slots: u16) -> prometheus::Result<Monitor> {
        fn add<C: Collector + Clone + 'static>(registry: &Registry, metric: C) -> prometheus::Result<C> {
            registry.register(Box::new(metric.clone())).map(|()| metric)
        }
        let registry = Registry::new();
        let gauge = |name: &str, help: &str| add(&registry, IntGauge::new(name, help)?);
        gauge("batchline_worker_slots", "Chunks and calls that it takes at once.")?.set(slots.into());
        let tasks = Opts::new("batchline_worker_tasks_total", "Attempts that have ended.");
        let seconds = HistogramOpts::new("batchline_worker_task_seconds", "How long attempts took.");
        Ok(Monitor {
            ready: gauge("batchline_worker_ready", "1 while it takes tasks from a coordinator.")?,
            busy: gauge("batchline_worker_busy_slots", "Chunks and calls in hand.")?,
            tasks: add(&registry, IntCounterVec::new(tasks, &["kind", "outcome"])?)?,
            seconds: add(&registry, HistogramVec::new(seconds.buckets(SECONDS.into()), &["kind"])?)?,
            registry,
        })
    }

    /// A coordinator answers its heartbeats, and it does not drain.
    pub fn is_ready(&self) -> bool {
        self.ready.get() == 1
    }

    pub fn metrics(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather()).map_err(failed)
    }

    pub(crate) fn set_ready(&self, is_ready: bool) {
        self.ready.set(is_ready.into());
    }

    pub(crate) fn begin(&self, kind: Kind) {
        self.busy.add(slots_of(kind));
    }

    pub(crate) fn end(&self, kind: Kind, outcome: &Outcome, took: Duration) {
        self.busy.sub(slots_of(kind));
        let outcome = match outcome {
            Outcome::Failed(_) => "failed",
            Outcome::Released(_) => "released",
            _ => "done",
        };
        self.tasks.with_label_values(&[&*name_of(kind), outcome]).inc();
        self.seconds.with_label_values(&[name_of(kind)]).observe(took.as_secs_f64());
    }
}

pub(crate) fn name_of(kind: Kind) -> String {
    kind.as_str_name().to_ascii_lowercase()
}

fn slots_of(kind: Kind) -> i64 {
    matches!(kind, Kind::Chunk | Kind::Call).into()
}

fn failed(error: prometheus::Error) -> Failure {
    Failure::fatal(format!("cannot make the metrics: {error}"))
}

//! What this coordinator has done since it started. The cluster's total is the sum over coordinators.

use std::{collections::HashSet, sync::Mutex, time::Duration};

use batchline_model::Tally;
use prometheus::{CounterVec, Opts, Registry, proto::MetricFamily};

use super::NAMES_MAX;
use crate::{error::Result, locked, log::Event};

/// Stands for every name past the limit.
const OTHER: &str = "(other)";

/// A chunk or a call that has been counted in its step's ledger.
pub struct Committed {
    step: String,
    rows: [(&'static str, u64); 3],
}

impl Committed {
    pub fn new(step: Option<&str>, tally: &Tally) -> Committed {
        let rows = [("written", tally.written), ("filtered", tally.filtered), ("skipped", tally.skipped)];
        Committed { step: step.unwrap_or_default().to_owned(), rows }
    }
}

pub struct Counters {
    registry: Registry,
    rows: CounterVec,
    chunks: CounterVec,
    retries: CounterVec,
    failures: CounterVec,
    executions: CounterVec,
    throttled: CounterVec,
    steps: Names,
    jobs: Names,
    resources: Names,
}

impl Counters {
    pub fn new() -> Result<Counters> {
        let registry = Registry::new();
        let add = |name: &str, labels: &[&str], help: &str| -> Result<CounterVec> {
            let counter = CounterVec::new(Opts::new(name, help), labels)?;
            registry.register(Box::new(counter.clone()))?;
            Ok(counter)
        };
        Ok(Counters {
            rows: add("batchline_rows_total", &["job_name", "step", "outcome"], "Rows of committed chunks.")?,
            chunks: add("batchline_chunks_total", &["job_name", "step"], "Committed chunks and calls.")?,
            retries: add("batchline_retries_total", &["job_name", "step", "cause"], "Tasks tried again.")?,
            failures: add("batchline_task_failures_total", &["job_name", "step"], "Tasks given up.")?,
            executions: add("batchline_executions_total", &["job_name", "status"], "Executions ended.")?,
            throttled: add("batchline_throttled_seconds_total", &["resource"], "Time waited for a rate.")?,
            registry,
            steps: Names::default(),
            jobs: Names::default(),
            resources: Names::default(),
        })
    }

    /// For a change that has committed.
    pub fn count(&self, job: &str, committed: &[Committed], events: &[Event]) {
        for Committed { step, rows } in committed {
            let [job, step] = self.steps.admit([job, step]);
            self.chunks.with_label_values(&[job, step]).inc();
            for (outcome, count) in rows {
                self.rows.with_label_values(&[job, step, outcome]).inc_by(*count as f64);
            }
        }
        for event in events {
            let step = || self.steps.admit([job, event.step.as_deref().unwrap_or_default()]);
            match event.name.split_once('.') {
                Some(("task", "failed")) => self.failures.with_label_values(&step()).inc(),
                Some(("task", what @ ("retrying" | "lost"))) => {
                    let ([job, step], cause) = (step(), if what == "lost" { what } else { "transient" });
                    self.retries.with_label_values(&[job, step, cause]).inc();
                }
                Some(("execution", status @ ("completed" | "failed" | "stopped"))) => {
                    let [job] = self.jobs.admit([job]);
                    self.executions.with_label_values(&[job, status]).inc();
                }
                _ => {}
            }
        }
    }

    pub fn count_throttled(&self, resource: &str, waited: Duration) {
        self.throttled.with_label_values(&self.resources.admit([resource])).inc_by(waited.as_secs_f64());
    }

    pub(super) fn gather(&self) -> Vec<MetricFamily> {
        self.registry.gather()
    }
}

/// Users choose the names, so there could be any number of them.
#[derive(Default)]
struct Names(Mutex<HashSet<String>>);

impl Names {
    fn admit<'a, const N: usize>(&self, labels: [&'a str; N]) -> [&'a str; N] {
        let (key, mut known) = (labels.join("\0"), locked(&self.0));
        if known.len() >= NAMES_MAX && !known.contains(&key) {
            return [OTHER; N];
        }
        known.insert(key);
        labels
    }
}

#[cfg(test)]
mod tests {
    use prometheus::TextEncoder;

    use super::*;

    fn text(counters: &Counters) -> String {
        TextEncoder::new().encode_to_string(&counters.gather()).unwrap()
    }

    #[test]
    fn names_past_the_limit_share_a_series_and_nothing_goes_uncounted() {
        let counters = Counters::new().unwrap();
        for number in (0..NAMES_MAX + 50).chain([0]) {
            counters.count(&format!("j{number}"), &[Committed::new(Some("s"), &Tally::default())], &[]);
        }
        let text = text(&counters);
        assert_eq!(text.matches("batchline_chunks_total{").count(), NAMES_MAX + 1);
        assert!(text.contains(r#"batchline_chunks_total{job_name="(other)",step="(other)"} 50"#));
        assert!(text.contains(r#"batchline_chunks_total{job_name="j0",step="s"} 2"#));
    }

    #[test]
    fn a_name_cannot_forge_a_series() {
        let counters = Counters::new().unwrap();
        counters.count_throttled("a\\\"} 9\nforged", Duration::from_secs(2));
        assert!(text(&counters).ends_with("{resource=\"a\\\\\\\"} 9\\nforged\"} 2\n"));
    }
}

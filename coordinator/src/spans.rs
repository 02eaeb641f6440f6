//! The coordinator's spans of a trace: submit, execution and step. Each is sent by whichever coordinator ends it.

use std::time::SystemTime;

use batchline_model::{Status, StepStatus, resume::digest};
use batchline_proto::trace::{self, Span};

use crate::{
    Coordinator,
    log::Event,
    store::{executions::Execution, steps::StepExecution},
};

/// `None` while tracing is off.
pub fn trace_of(coordinator: &Coordinator, execution: i64) -> Option<[u8; 16]> {
    let hash = || digest(&format!("{} {execution}", coordinator.repository.id));
    trace::is_on().then(hash)?.first_chunk().copied()
}

/// For a change that has committed.
pub fn send(coordinator: &Coordinator, execution: &Execution, ended: &[StepExecution], events: &[Event]) {
    if ended.is_empty() && events.is_empty() {
        return;
    }
    let Some(trace) = trace_of(coordinator, execution.id) else { return };
    let (submit_id, execution_id) = (trace::submit_id(execution.id), trace::execution_id(execution.id));
    let begin = |id, parent, name: String, began: &str| {
        let began = began.parse::<jiff::Timestamp>().ok().and_then(|it| SystemTime::try_from(it).ok());
        let began = began.unwrap_or_else(SystemTime::now);
        let mut span = Span { id, ..Span::new(trace, parent, name, began) };
        span.texts.push(("job", execution.job.clone()));
        span.numbers.push(("execution", execution.id));
        span
    };
    for step in ended {
        let name = step.step.as_ref().map_or("checks".to_owned(), |name| format!("step {name}"));
        let mut span = begin(trace::step_id(step.id), Some(execution_id), name, &step.started_at);
        span.texts.extend([("status", step.status.to_string()), ("pool", step.pool.clone())]);
        span.count(&step.ledger.tally);
        Span { has_failed: step.status == StepStatus::Failed, ..span }.send();
    }
    for event in events {
        let (job, began) = (&execution.job, &execution.created_at);
        match event.name {
            "execution.submitted" => begin(submit_id, None, format!("submit {job}"), began).send(),
            "execution.completed" | "execution.failed" | "execution.stopped" => {
                let mut span = begin(execution_id, Some(submit_id), format!("execution {job}"), began);
                span.texts.push(("status", execution.status.to_string()));
                Span { has_failed: execution.status == Status::Failed, ..span }.send();
            }
            _ => {}
        }
    }
}

//! What `--json` prints. Values are strings, so that every digit survives.

use batchline_model::Failure;
use batchline_proto::{Execution, Field, Step};
use serde_json::{Value, json};

pub fn execution(execution: &Execution) -> String {
    format!("{}\n", describe(execution))
}

pub fn list(executions: &[Execution]) -> String {
    format!("{}\n", json!({ "executions": executions.iter().map(describe).collect::<Value>() }))
}

/// A completed execution of which no more is known.
pub fn removed(execution: i64) -> String {
    format!("{}\n", json!({ "execution": execution, "status": "completed", "removed": true, "steps": [] }))
}

pub fn refusal(failure: &Failure) -> String {
    format!("{}\n", json!({ "status": "refused", "failure": failure }))
}

pub fn fields(fields: &[Field]) -> Value {
    fields.iter().map(|field| (field.name.clone(), json!(field.value))).collect()
}

fn failure(failure: &batchline_proto::Failure) -> Value {
    json!(Failure::from(failure.clone()))
}

fn describe(execution: &Execution) -> Value {
    json!({
        "job": execution.job,
        "instance": execution.instance,
        "execution": execution.execution,
        "status": execution.status,
        "steps": execution.steps.iter().map(step).collect::<Value>(),
        "params": fields(&execution.params),
        "created_at": execution.created_at,
        "started_at": execution.started_at,
        "ended_at": execution.ended_at,
        "failure": execution.failure.as_ref().map(failure),
        "failed_step": execution.failed_step,
        "waiting_for": execution.waiting_for,
        "replay_of": execution.replay_of,
    })
}

fn step(step: &Step) -> Value {
    json!({
        "name": step.name,
        "status": step.status,
        "read": step.read,
        "filtered": step.filtered,
        "written": step.written,
        "skipped": step.skipped,
        "chunks": step.chunks,
        "totals": fields(&step.totals),
        "target": step.target,
        "guarantee": step.guarantee,
        "started_at": step.started_at,
        "ended_at": step.ended_at,
        "ended_in": step.ended_in,
        "failures": step.failures.iter().map(failure).collect::<Value>(),
        "warnings": step.warnings,
        "waiting_for": step.waiting_for,
    })
}

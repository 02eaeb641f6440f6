//! Everything that a worker needs to know of a task and its step.

use batchline_model::StepStatus;
use batchline_proto::{self as proto, assignment, to_document};
use uuid::Uuid;

use crate::{
    Coordinator,
    error::Result,
    spans,
    store::{
        attempts::{self, Attempt, Owned},
        executions, plan, steps,
        tasks::Kind,
    },
};

pub async fn claim(
    coordinator: &Coordinator,
    attempt: Attempt,
    worker: Uuid,
    name: &str,
) -> Result<proto::Assignment> {
    let mut db = coordinator.repository.connection().await?;
    // While the attempt owns the task, no one else changes what is read below. If it loses the task meanwhile,
    // its report is refused, and receipts and the fence guard the target.
    let Owned { task, step } = attempts::claim(&mut db, attempt, worker, name).await?;
    let mut assignment = proto::Assignment {
        step_execution: step.id,
        step_run: step.run().to_string(),
        epoch: step.epoch(),
        attempt_number: task.attempt,
        // A clean-up comes after its execution's trace has ended.
        trace: spans::trace_of(coordinator, step.execution).filter(|_| !step.cleanup).map(Vec::from),
        chunk_rows: step.ledger.terms.as_ref().map_or(1, |terms| terms.chunk_rows),
        ordered: step.ordered,
        discard: step.cleanup,
        finish: step.ending() == Some(StepStatus::Completed),
        ..proto::Assignment::default()
    };
    assignment.set_kind(match task.kind {
        Kind::Check => assignment::Kind::Check,
        Kind::Open => assignment::Kind::Open,
        Kind::Verify => assignment::Kind::Verify,
        Kind::Split => assignment::Kind::Split,
        Kind::Chunk => assignment::Kind::Chunk,
        Kind::Call => assignment::Kind::Call,
        Kind::Close => assignment::Kind::Close,
    });
    if let Some(partition) = task.partition {
        let partition = plan::partition(&mut db, partition).await?;
        (assignment.spec_json, assignment.cursor_json) = (partition.spec, partition.cursor);
        assignment.next_cut = partition.next_cut;
    }
    if task.kind == Kind::Open {
        let replayed = executions::get(&mut db, step.execution).await?.replay.map(|replay| replay.of_run);
        if replayed.is_some() {
            let partition = plan::partition_after(&mut db, step.run(), 0).await?;
            assignment.spec_json = partition.map(|partition| partition.spec).unwrap_or_default();
        }
        let resumed = step.step_run.filter(|_| step.ledger.may_have_committed());
        assignment.continues = replayed.or(resumed).map(|run| run.to_string());
    }
    match task.kind {
        Kind::Chunk => assignment.chunks = plan::uncommitted_among(&mut db, &task.chunks).await?,
        Kind::Call => {
            assignment.keys = vec![step.ledger.next_call()];
            assignment.cursor_json = step.ledger.state.as_ref().map(to_document);
        }
        // A step has chunks or calls, never both, and a receipt that is already counted is passed over.
        Kind::Open | Kind::Close if step.ledger.unfenced && !assignment.finish => {
            assignment.keys =
                plan::pending(&mut db, step.run()).await?.iter().map(|chunk| chunk.id).collect();
            assignment.keys.push(step.ledger.next_call());
        }
        _ => {}
    }
    Ok(assignment)
}

pub async fn define_step(coordinator: &Coordinator, step_execution: i64) -> Result<proto::StepDefinition> {
    let mut db = coordinator.repository.connection().await?;
    let step = steps::get(&mut db, step_execution).await?;
    let execution = executions::get(&mut db, step.execution).await?;
    let definition = coordinator.definitions.of(&mut db, &execution).await?;
    let index = step.step.as_deref().map(|name| definition.job.step_index(name)).transpose()?;
    Ok(proto::StepDefinition {
        job_text: definition.text.to_string(),
        repository: coordinator.repository.id.to_string(),
        values_json: to_document(&steps::bound(&mut db, step.id).await?),
        now_micros: execution.now_micros,
        skip_limit: index.map_or(0, |index| execution.skip_limit_of(&definition.job.steps[index]).0),
        replay: execution.replay.is_some(),
        step: step.step,
        pool: step.pool,
    })
}

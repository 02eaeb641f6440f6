//! An execution as clients see it.

use batchline_model::{Status, StepStatus, Terms};
use batchline_proto::{self as proto, Field};

use crate::{
    Coordinator,
    error::Result,
    limits,
    store::{
        Db,
        executions::{self, Execution},
        rejects,
        steps::{self, StepExecution},
        tasks, workers,
    },
};

/// Views that are polled for are this far apart, however many executions are live.
pub const PACE: std::time::Duration = std::time::Duration::from_millis(20);

pub async fn get(coordinator: &Coordinator, id: i64) -> Result<proto::Execution> {
    let mut db = coordinator.repository.snapshot().await?;
    let execution = executions::get(&mut db, id).await?;
    let steps = steps::of_executions(&mut db, &[id]).await?;
    let mut view = describe(coordinator, &mut db, &execution, &steps).await?;
    for step in &steps {
        view.has_rejects |= step.ledger.tally.skipped > 0
            || step.status == StepStatus::Failed && rejects::any_failed(&mut db, step.run()).await?;
    }
    if execution.status == Status::Waiting {
        let ahead = executions::ahead_of(&mut db, &execution).await?;
        view.waiting_for
            .extend(ahead.last().map(|id| format!("execution {id} of this job, under `max_running`")));
    }
    for step in steps.iter().filter(|step| step.status == StepStatus::Running) {
        let mut waits = tasks::waits(&mut db, step.id).await?;
        waits.extend(limits::waits(&mut db, &step.uses).await?);
        if !workers::any_in(&mut db, execution.scope, &step.pool).await? {
            waits.push(format!("a worker in pool `{}`", step.pool));
        }
        waits.extend(coordinator.broker_trouble().as_ref().map(|trouble| format!("the broker: {trouble}")));
        waits.dedup();
        let shown = view.steps.iter_mut().find(|shown| step.step.as_ref() == Some(&shown.name));
        shown.map_or(&mut view.waiting_for, |shown| &mut shown.waiting_for).extend(waits);
    }
    db.commit().await?;
    Ok(view)
}

/// Leaves out what each waits for.
pub async fn list(coordinator: &Coordinator, request: proto::ListRequest) -> Result<Vec<proto::Execution>> {
    let status =
        request.status.map(|status| status.parse()).transpose().map_err(batchline_model::Failure::invalid)?;
    let limit = if request.limit == 0 { 20 } else { request.limit.min(1000) };
    let (job, before) =
        (request.job.as_deref().map(crate::store::storable), request.before.unwrap_or(i64::MAX));
    let mut db = coordinator.repository.snapshot().await?;
    let found = executions::list(&mut db, job.as_deref(), status, before, limit.into()).await?;
    let steps = steps::of_executions(&mut db, &found.iter().map(|it| it.id).collect::<Vec<_>>()).await?;
    let mut views = Vec::new();
    for execution in &found {
        views.push(describe(coordinator, &mut db, execution, &steps).await?);
    }
    db.commit().await?;
    Ok(views)
}

async fn describe(
    coordinator: &Coordinator,
    db: &mut Db,
    execution: &Execution,
    steps: &[StepExecution],
) -> Result<proto::Execution> {
    let job = coordinator.definitions.of(db, execution).await?.job;
    let steps: Vec<_> = steps.iter().filter(|step| step.execution == execution.id).collect();
    let shown = job.steps.iter().enumerate().filter_map(|(index, written)| {
        let step = steps.iter().find(|step| step.step.as_ref() == Some(&written.name));
        let is_idle_handler = step.is_none() && job.on_failure == Some(index);
        (!is_idle_handler)
            .then(|| describe_step(&written.name, step.copied(), execution.terms.get(&written.name)))
    });
    Ok(proto::Execution {
        execution: execution.id,
        instance: execution.instance,
        job: execution.job.clone(),
        status: execution.status.to_string(),
        params: Field::list(job.params.keys().filter_map(|name| execution.params.get_key_value(name))),
        file: execution.file.clone(),
        created_at: execution.created_at.clone(),
        started_at: execution.started_at.clone(),
        ended_at: execution.ended_at.clone(),
        steps: shown.collect(),
        failure: execution.failure.clone().map(|failure| failure.0.into()),
        failed_step: execution.failed_step.clone(),
        waiting_for: Vec::new(),
        has_rejects: false,
        restartable: job.restartable || steps.iter().all(|step| step.step.is_none()),
        replay_of: execution.replay.as_ref().map(|replay| replay.of_execution),
    })
}

fn describe_step(name: &str, step: Option<&StepExecution>, checked: Option<&Terms>) -> proto::Step {
    let terms = step.and_then(|step| step.ledger.terms.as_ref()).or(checked);
    let planned = proto::Step {
        name: name.to_owned(),
        status: StepStatus::NotStarted.to_string(),
        target: terms.map(|terms| terms.target.clone()),
        guarantee: terms.map(|terms| terms.guarantee()),
        ..proto::Step::default()
    };
    let Some(step) = step else { return planned };
    let (tally, has_started) = (&step.ledger.tally, step.status != StepStatus::NotStarted);
    proto::Step {
        status: step.status.to_string(),
        read: tally.read,
        filtered: tally.filtered,
        written: tally.written,
        skipped: tally.skipped,
        chunks: step.ledger.commits,
        totals: Field::list(tally.totals.iter().map(|(name, total)| (name, &total.value))),
        rows_estimate: step.ledger.rows_estimate,
        started_at: has_started.then(|| step.started_at.clone()),
        ended_at: step.ended_at.clone().filter(|_| has_started),
        failures: step.failures.iter().cloned().map(Into::into).collect(),
        ended_in: step.ended_in,
        warnings: step.ledger.warning().into_iter().collect(),
        ..planned
    }
}

//! The tasks that open, verify and close a step, and the one that calls a tasklet.

use std::time::Duration;

use batchline_api::{
    Chunk, Cx, Failure, Fold, Partition, Planned, Result, Rows, Survey, Tally, Target, Total,
};
use batchline_model::Located;
use batchline_proto::{
    self as proto, GetPlanRequest, ReviseRequest, from_document,
    report_request::{Opened, Outcome},
    to_document,
};

use crate::{
    PATIENCE,
    attempt::{DONE, RELEASED, Task},
    components::Components,
    faults, records,
};

/// A target that hangs must not keep a slot from real work.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(30);

/// Sends no rows down the whole pipeline, so that what cannot work is refused before any row moves.
pub async fn open(task: &mut Task<'_>) -> Result<Outcome> {
    let (cx, prepared) = (&task.cx, task.prepared);
    let (mut survey, mut schemas, mut tally) = (Survey::default(), Vec::new(), Tally::default());
    if let Components::Chunks(pipeline) = &prepared.components {
        survey = match prepared.is_replay {
            true => records::survey(cx, from_document(&task.assignment.spec_json)?)?,
            false => pipeline.source.survey(cx).await.map_err(|it| it.on_line(pipeline.source.line))?,
        };
        let mut arguments = Rows::from_columns(Vec::<u32>::new().into(), [])?;
        for schema in &survey.schemas {
            let rows = pipeline.process(cx, Rows::empty(schema.clone())).await?.rows;
            arguments = pipeline.totals.arguments(cx, &rows)?.rows;
            schemas.push(rows.batch.schema());
        }
        tally.totals = pipeline.totals.fold(cx, &arguments)?;
        let values = std::mem::take(&mut survey.values).into_iter();
        tally.totals.extend(values.map(|(name, value)| (name, Total { fold: Fold::Last, value })));
    }
    let target = prepared.components.target();
    let cx = &Cx { inputs: survey.inputs, ..cx.clone() };
    let terms = target.open(cx, &schemas).await.map_err(|it| it.on_line(target.line))?;
    if let Some(earlier) = task.assignment.continues.as_ref().and_then(|run| run.parse().ok())
        && !target.knows(cx, earlier).await.map_err(|it| it.on_line(target.line))?
    {
        return Err(Failure::fatal(format!("{} is not where this step's earlier work went", terms.target))
            .advise(
                "point the resource at the same database as before, or begin a new instance with --again",
            ));
    }
    fence(task, &target).await?;
    let with_members = |(index, partition)| proto::Partition {
        members: survey.members.remove(&index).unwrap_or_default(),
        ..wire_partition(partition)
    };
    Ok(Outcome::Opened(Opened {
        terms_json: to_document(&prepared.uses.agreed(prepared.components.fit(terms), &prepared.step)),
        partitions: survey.partitions.into_iter().enumerate().map(with_members).collect(),
        rows_estimate: survey.rows_estimate,
        tally_json: to_document(&tally),
        readings: task.limits.read_now(&prepared.uses.all).await,
    }))
}

pub async fn close(task: &mut Task<'_>) -> Result<Outcome> {
    let target = task.prepared.components.target();
    if task.assignment.discard {
        let silent = |_| Failure::fatal(format!("the target did not answer within {DISCARD_TIMEOUT:?}"));
        let discarded = tokio::time::timeout(DISCARD_TIMEOUT, target.discard(&task.cx)).await;
        return discarded.map_err(silent)?.map(|()| DONE);
    }
    fence(task, &target).await?;
    if task.assignment.finish {
        target.finish(&task.cx).await.map_err(|it| it.on_line(target.line))?;
    }
    Ok(DONE)
}

/// Shuts out earlier attempts, and collects what they committed without reporting.
async fn fence(task: &mut Task<'_>, target: &Located<&dyn Target>) -> Result<()> {
    let receipts =
        target.fence(&task.cx, &task.assignment.keys).await.map_err(|it| it.on_line(target.line))?;
    receipts.iter().for_each(|(key, receipt)| task.record(*key, receipt, None));
    Ok(())
}

pub async fn call(task: &mut Task<'_>) -> Result<Outcome> {
    let (Components::Tasklet(tasklet), &[key]) = (&task.prepared.components, task.assignment.keys.as_slice())
    else {
        return Err(Failure::fatal("a call was given to a step that is not a tasklet"));
    };
    let used = &task.prepared.uses.all;
    if !task.pace(used, 0, 1).await? {
        return Ok(RELEASED);
    }
    let state = task.assignment.cursor_json.as_deref().map(from_document).transpose()?;
    let receipt = task.timed(Duration::ZERO, tasklet.call(&task.cx, key, state)).await;
    let receipt = receipt.map_err(|it| it.on_line(tasklet.line))?;
    faults::pass(faults::Moment::AfterCommit);
    task.record(key, &receipt, None);
    task.pay(used, receipt.tally.written).await.map(|()| DONE)
}

/// At a restart, holds each partition's stored plan against the input as it is now.
pub async fn verify(task: &Task<'_>) -> Result<Outcome> {
    let source = &task.prepared.pipeline()?.source;
    let mut request = GetPlanRequest { attempt: task.attempt(), after_partition: 0 };
    loop {
        let stored =
            task.link.work(PATIENCE, async |mut client| client.get_plan(request.clone()).await).await?;
        let Some(partition) = stored.partition else { return Ok(DONE) };
        request.after_partition = partition;
        let plan = stored.chunks.iter().map(|it| {
            let chunk =
                Chunk { place: it.place.clone(), bounds: from_document(&it.bounds_json)?, rows: it.rows };
            Ok(Planned { chunk, committed: it.committed })
        });
        let plan: Vec<_> = plan.collect::<Result<_>>()?;
        let Some(revision) = source.revise(&task.cx, &from_document(&stored.spec_json)?, &plan).await? else {
            continue;
        };
        let mut keys = stored.chunks.iter().filter(|it| it.committed).map(|it| it.key);
        let chunks = revision.plan.into_iter().map(|Planned { chunk, committed }| {
            let key = if committed { keys.next().unwrap_or_default() } else { 0 };
            proto::Chunk { key, committed, ..wire_chunk(chunk) }
        });
        let revise = ReviseRequest {
            attempt: task.attempt(),
            partition,
            spec_json: to_document(&revision.spec),
            chunks: chunks.collect(),
            cursor_json: revision.cursor.as_ref().map(to_document),
        };
        task.link.work(PATIENCE, async |mut client| client.revise(revise.clone()).await).await?;
    }
}

pub fn wire_partition(Partition { label, spec }: Partition) -> proto::Partition {
    proto::Partition { label, spec_json: to_document(&spec), members: Vec::new() }
}

pub fn wire_chunk(Chunk { place, bounds, rows }: Chunk) -> proto::Chunk {
    proto::Chunk { place, bounds_json: to_document(&bounds), rows, ..proto::Chunk::default() }
}

//! A replay is an instance of its own, with one step, whose chunks carry another step run's skipped rows.

use std::collections::HashMap;

use batchline_model::{Failure, Record, Replayed, Status, quote, resume, resume::Fingerprint, suggest};
use batchline_proto::{self as proto, Correction, Field, launch::Outcome, to_document};
use uuid::Uuid;

use crate::{
    Coordinator,
    error::Result,
    launch::{Launch, answer},
    store::{
        Db, executions,
        instances::{self, NewInstance, Replay},
        plan,
        rejects::{self, Reject, Walk},
        steps,
    },
};

const ROWS_PER_CHUNK: usize = 1000;
/// A chunk travels in one message.
const BYTES_PER_CHUNK: usize = 4 << 20;
/// So does the list of the rows' columns, with each.
const KINDS_LISTED_MAX: usize = 100;

pub async fn replay(coordinator: &Coordinator, request: proto::ReplayRequest) -> Result<proto::Launch> {
    let (of, definition, step) = {
        let mut db = coordinator.repository.connection().await?;
        let mut of = executions::get(&mut db, request.execution).await?;
        if let Some(replay) = &of.replay {
            of = executions::get(&mut db, replay.of_execution).await?;
        }
        // A restart may have skipped more rows since, or done the step afresh.
        of = executions::last_of(&mut db, &of).await?;
        let definition = coordinator.definitions.of(&mut db, &of).await?.replaying(&request.step)?;
        let steps = steps::of_executions(&mut db, &[of.id]).await?;
        let step = steps
            .into_iter()
            .find(|it| it.step.as_ref() == Some(&request.step) && it.ledger.tally.skipped > 0);
        (of, definition, step)
    };
    let refuse = |why: String, advice: String| {
        Err(Failure::invalid(format!("cannot replay: {why}")).advise(advice).into())
    };
    let Some(step) = step else {
        return refuse(
            format!("step `{}` skipped no rows", request.step),
            format!("see `batchline status {}`", of.id),
        );
    };
    let job = definition.job.clone();
    if of.status.is_live() {
        return refuse(format!("execution {} is still {}", of.id, of.status), "wait for its end".to_owned());
    } else if !step.settled
        && of.status != Status::Abandoned
        && step.ledger.terms.as_ref().is_some_and(|terms| terms.publishes)
    {
        return refuse(
            format!(
                "step `{}` has not published its output, and a replay would take its place",
                request.step
            ),
            format!("first `batchline restart {0}`, or `batchline abandon {0}`", of.id),
        );
    } else if job.steps[0].stage_written().is_some() {
        return refuse(
            "no step would read the stage again".to_owned(),
            "run the job on those rows instead".to_owned(),
        );
    }
    let mut launch = Launch::begin(coordinator, &request.request_id, definition, of.file, of.given.0).await?;
    launch.config = of.config;
    if let Some(answer) = launch.answered().await? {
        return Ok(answer);
    }
    // Retention may have come between, but cannot now.
    executions::get(&mut launch.db, of.id).await?;
    let identity = resume::digest(&format!("replay {}", step.run()));
    let earlier = instances::newest(&mut launch.db, &job.name, &identity).await?;
    if let Some(last) = earlier.as_ref().map(|instance| instance.last_execution) {
        match executions::get(&mut launch.db, last).await?.status {
            Status::Completed | Status::Abandoned => {}
            _ if request.corrections.is_empty() => {
                return launch.resume(last, &resume::Request::default()).await;
            }
            _ => {
                return refuse(
                    format!("replay {last} has not completed"),
                    format!("finish it first, with `batchline restart {last}`"),
                );
            }
        }
    }
    let replay = Replay {
        of_execution: of.id,
        of_run: step.run(),
        step: request.step,
        bound: steps::bound(&mut launch.db, step.id).await?,
    };
    let new = NewInstance {
        job: &job.name,
        identity: &identity,
        serial: earlier.as_ref().map_or(1, |instance| instance.serial + 1),
        now_micros: Some(of.now_micros),
        inherited: &of.inherited,
        open_ended: None,
        replay: Some(&replay),
    };
    let instance = instances::insert(&mut launch.db, new).await?;
    let fingerprint = Fingerprint::of(&job, &job.steps[0], &of.params);
    let run = steps::insert_run(&mut launch.db, instance, &replay.step, &fingerprint).await?;
    if store_plan(&mut launch.db, step.run(), run, Corrections::new(request.corrections)?).await? == 0 {
        return Ok(answer(
            Outcome::AlreadyCompleted,
            earlier.map_or(of.id, |instance| instance.last_execution),
        ));
    }
    launch.start(instance, &of.params, None).await
}

/// Gives the number of chunks. Each holds rows of one partition that have the same columns, and the plan's spec
/// lists those.
async fn store_plan(db: &mut Db, from: Uuid, run: Uuid, mut corrections: Corrections) -> Result<i64> {
    let label =
        proto::Partition { label: "skipped rows".into(), spec_json: "null".into(), members: Vec::new() };
    let mut partition = plan::add_partitions(db, run, vec![(vec![0], label)]).await?.remove(0);
    let (mut walk, mut batch) = (Walk::start(db, from).await?, Batch::default());
    let mut kinds = Vec::new();
    while let Some((source, page)) = walk.next(db).await? {
        for reject in page {
            let id = reject.id;
            let Some(row) = corrections.apply(reject)? else { continue };
            let is_like = |other: &Record| other.has_columns_of(&row.record);
            let is_alike = batch.source == source && batch.rows.first().is_some_and(|it| is_like(&it.record));
            if !is_alike && kinds.len() < KINDS_LISTED_MAX && !kinds.iter().any(is_like) {
                kinds.push(row.record.blank());
            }
            if !is_alike || batch.rows.len() >= ROWS_PER_CHUNK || batch.bytes >= BYTES_PER_CHUNK {
                std::mem::take(&mut batch).store(db, run, &mut partition).await?;
            }
            (batch.source, batch.bytes) = (source, batch.bytes + to_document(&row).len());
            batch.ids.push(id);
            batch.rows.push(row);
        }
    }
    batch.store(db, run, &mut partition).await?;
    corrections.finish()?;
    partition.spec = to_document(&kinds);
    plan::save_partition(db, &partition, true).await?;
    Ok(partition.next_cut)
}

/// The rows of the next chunk.
#[derive(Default)]
struct Batch {
    /// The partition that skipped them.
    source: i64,
    ids: Vec<i64>,
    rows: Vec<Replayed>,
    bytes: usize,
}

impl Batch {
    async fn store(self, db: &mut Db, run: Uuid, partition: &mut plan::Partition) -> Result<()> {
        let Some(first) = self.rows.first() else { return Ok(()) };
        let chunk = proto::Chunk {
            place: format!("skipped rows from {}", first.place),
            bounds_json: to_document(&self.rows),
            rows: self.rows.len() as u64,
            ..Default::default()
        };
        let new = vec![(partition.position_of(partition.next_cut), chunk)];
        let chunk = plan::add_chunks(db, run, partition.id, new).await?.remove(0);
        partition.next_cut += 1;
        rejects::take_for_replay(db, self.source, &self.ids, chunk.id).await
    }
}

enum Corrections {
    None,
    ById(HashMap<i64, Vec<Field>>),
    InOrder { rows: Vec<Vec<Field>>, asked: usize },
}

impl Corrections {
    fn new(corrections: Vec<Correction>) -> Result<Corrections, Failure> {
        if corrections.is_empty() {
            return Ok(Corrections::None);
        } else if corrections.iter().all(|correction| correction.reject.is_none()) {
            return Ok(Corrections::InOrder {
                rows: corrections.into_iter().map(|it| it.fields).collect(),
                asked: 0,
            });
        }
        let mut by_id = HashMap::new();
        for (number, Correction { reject, fields }) in (1..).zip(corrections) {
            if reject.is_none_or(|id| by_id.insert(id, fields).is_some()) {
                return Err(Failure::invalid(format!("corrected row {number} has no `_id`, or repeats one"))
                    .advise("keep each row's `_id` as `batchline rejects` printed it"));
            }
        }
        Ok(Corrections::ById(by_id))
    }

    /// The row to send, if this one is to be sent.
    fn apply(&mut self, reject: Reject) -> Result<Option<Replayed>, Failure> {
        let is_outstanding = reject.state == "skipped";
        let fields = match self {
            Corrections::None => Some(Vec::new()),
            Corrections::ById(by_id) => by_id.remove(&reject.id),
            Corrections::InOrder { .. } if !is_outstanding => None,
            Corrections::InOrder { rows, asked } => {
                *asked += 1;
                rows.get_mut(*asked - 1).map(std::mem::take)
            }
        };
        let Some(fields) = fields.filter(|_| is_outstanding) else { return Ok(None) };
        Ok(Some(Replayed {
            record: correct(reject.record, fields)?,
            place: reject.place,
            reason: reject.reason,
        }))
    }

    fn finish(self) -> Result<(), Failure> {
        let advice = "correct the output of `batchline rejects ID --step NAME`, keeping its `_id` column";
        let message = match &self {
            Corrections::ById(by_id) if let Some(id) = by_id.keys().min() => {
                format!("this step has no rejected row {id}")
            }
            Corrections::InOrder { rows, asked } if *asked > 0 && *asked != rows.len() => {
                let given = rows.len();
                format!(
                    "rows with no `_id` must stand for all the skipped ones: the file has {given}, and {asked} are waiting"
                )
            }
            _ => return Ok(()),
        };
        Err(Failure::invalid(message).advise(advice))
    }
}

fn correct(mut record: Record, fields: Vec<Field>) -> Result<Record, Failure> {
    for Field { name, value } in fields {
        if value.is_some() {
            record.unreadable = None;
        }
        match record.fields.get_mut(&name) {
            Some(field) => field.text = value,
            None if value.is_none() => {}
            None => {
                let failure = Failure::invalid(format!("the skipped rows have no column {}", quote(&name)));
                return Err(failure.advise(suggest(&name, record.fields.keys())));
            }
        }
    }
    Ok(record)
}

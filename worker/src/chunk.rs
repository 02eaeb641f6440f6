//! One chunk: read, process, await its turn, write, reserve its skips, commit.

use std::time::{Duration, Instant};

use batchline_api::{
    BadRow, Begun, Failure, Json, Key, Kind, Progress, Read, Receipt, Result, Rows, Sifted, Tally,
};
use batchline_proto::{
    AwaitTurnRequest, Chunk, ReserveSkipsRequest, await_turn_request::KeySpan, from_document,
    report_request::Outcome,
};

use crate::{
    PATIENCE,
    attempt::{DONE, RELEASED, Task},
    faults::{self, Moment},
    records,
};

/// A run of neighbours is given back after this, so that its counts show and other jobs get the slot.
const SLICE: Duration = Duration::from_secs(1);
/// How many bad rows past the limit are kept for `rejects` to show.
const FAILED_ROWS_KEPT: u64 = 100;

/// A chunk that is ready to be written.
struct Processed {
    read: Read,
    rows: Rows,
    /// What each row adds to the totals.
    arguments: Rows,
    bad: Vec<BadRow>,
}

pub async fn run_all(task: &mut Task<'_>) -> Result<Outcome> {
    let (assignment, mut slice_began) = (task.assignment, Instant::now());
    let spec = from_document(&assignment.spec_json)?;
    for (index, chunk) in assignment.chunks.iter().enumerate() {
        if index > 0 && (task.lease.wind_down.is_cancelled() || slice_began.elapsed() > SLICE) {
            return Ok(RELEASED);
        }
        let needs_turn = assignment.ordered && index == 0;
        let placed =
            |failure: Failure| if failure.kind == Kind::Invalid { failure } else { failure.at(&chunk.place) };
        match run(task, &spec, chunk, needs_turn, &mut slice_began).await.map_err(placed)? {
            Some((receipt, output)) => task.record(chunk.key, &receipt, output),
            None => return Ok(RELEASED),
        }
    }
    Ok(DONE)
}

/// `None` if its turn did not come.
async fn run(
    task: &Task<'_>,
    spec: &Json,
    chunk: &Chunk,
    needs_turn: bool,
    slice_began: &mut Instant,
) -> Result<Option<(Receipt, Option<Vec<u8>>)>> {
    faults::pass(Moment::BeforeRead { place: &chunk.place });
    let began = Instant::now();
    let processed = task.timed(Duration::ZERO, process(task, spec, chunk)).await?;
    let spent = began.elapsed();
    if needs_turn && !await_turn(task, &processed.rows).await? {
        return Ok(None);
    }
    // If the wait counted, each turn would commit one chunk and send every waiter back to the queue.
    *slice_began += began.elapsed() - spent;
    task.timed(spent, write(task, chunk.key, processed)).await.map(Some)
}

async fn process(task: &Task<'_>, spec: &Json, chunk: &Chunk) -> Result<Processed> {
    let (cx, pipeline) = (&task.cx, task.prepared.pipeline()?);
    let read = match task.prepared.is_replay {
        true => records::restore(cx, from_document(&chunk.bounds_json)?)?,
        false => pipeline.source.read(cx, spec, &from_document(&chunk.bounds_json)?).await?,
    };
    let Sifted { rows, mut bad } = pipeline.process(cx, read.rows.clone()).await?;
    let arguments = pipeline.totals.arguments(cx, &rows)?;
    let mut rows = rows.without(&arguments.bad)?;
    bad.extend(arguments.bad);
    bad.extend(read.unreadable.iter().map(|record| record.row.clone()));
    bad.sort_by_key(|row| row.origin);
    // The chunk will fail. What comes before is still written, in case the target refuses an earlier row.
    if let Some(fatal) = usize::try_from(cx.skip_limit).ok().and_then(|limit| bad.get(limit)) {
        rows = rows.slice(0, rows.origin.values().partition_point(|origin| *origin < fatal.origin));
    }
    Ok(Processed { read, rows, arguments: arguments.rows, bad })
}

async fn await_turn(task: &Task<'_>, rows: &Rows) -> Result<bool> {
    // A span speaks for its whole task, and lets it pass others, which `ordered: true` forbids.
    let span = match (task.assignment.chunks.len(), task.prepared.step.ordered) {
        (1, None) => task.prepared.pipeline()?.sink.key_span(&task.cx, rows).await?,
        _ => None,
    };
    let request =
        AwaitTurnRequest { attempt: task.attempt(), span: span.map(|(low, high)| KeySpan { low, high }) };
    let asked = task.link.work(PATIENCE, async |mut client| client.await_turn(request.clone()).await);
    Ok(task.lease.wind_down.run_until_cancelled(asked).await.transpose()?.is_some_and(|reply| reply.granted))
}

async fn write(task: &Task<'_>, key: Key, chunk: Processed) -> Result<(Receipt, Option<Vec<u8>>)> {
    let (cx, pipeline) = (&task.cx, task.prepared.pipeline()?);
    let Processed { read, rows, arguments, mut bad } = chunk;
    faults::pass(Moment::BeforeBegin);
    let mut write = match pipeline.sink.begin(cx, key).await? {
        Begun::Fresh(write) => write,
        Begun::Committed(receipt) => return Ok((*receipt, None)),
    };
    let refused = write.write(cx, &rows).await?;
    let (read_count, written) = (read.rows.len() + read.unreadable.len(), rows.len() - refused.len());
    let arguments = arguments.without(&refused)?;
    bad.extend(refused);
    let tally = Tally {
        read: read_count as u64,
        filtered: (read_count - written - bad.len()) as u64,
        written: written as u64,
        skipped: bad.len() as u64,
        totals: pipeline.totals.fold(cx, &arguments)?,
    };
    if !bad.is_empty() {
        reserve_skips(task, key, &read, bad).await?;
    }
    let receipt = Receipt { claim: cx.claim, tally, progress: Progress::Done };
    faults::pass(Moment::BeforeCommit);
    let output = write.commit(cx, &receipt).await?;
    faults::pass(Moment::AfterCommit);
    Ok((receipt, output))
}

/// Fails with the first row for which the step's limit has no room.
async fn reserve_skips(task: &Task<'_>, key: Key, read: &Read, mut bad: Vec<BadRow>) -> Result<()> {
    let limit = task.cx.skip_limit;
    bad.sort_by_key(|row| row.origin);
    bad.truncate(usize::try_from(limit + FAILED_ROWS_KEPT).unwrap_or(usize::MAX));
    let (attempt_number, rows) = (task.assignment.attempt_number, records::keep(read, bad)?);
    let request = ReserveSkipsRequest { attempt: task.attempt(), key, rows, attempt_number };
    let room =
        task.link.work(PATIENCE, async |mut client| client.reserve_skips(request.clone()).await).await?.room;
    let Some(row) = usize::try_from(room).ok().and_then(|room| request.rows.get(room)) else { return Ok(()) };
    let advice = match limit {
        0 => {
            "correct the row, or allow some with `skip: { limit: N }` or `restart --skip-limit N`".to_owned()
        }
        _ => format!(
            "the skip limit of {limit} is used up: correct the row, or raise it with `restart --skip-limit N`"
        ),
    };
    Err(Failure::row(&row.reason).at(&row.place).advise(advice))
}

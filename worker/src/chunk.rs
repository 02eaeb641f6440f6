//! One chunk: read, process, await its turn, write, reserve its skips, commit.

use std::{
    collections::HashMap,
    ops::ControlFlow,
    time::{Duration, Instant},
};

use batchline_api::{
    BadRow, Begun, Cx, Failure, Json, Key, Kind, Progress, Read, Receipt, Result, Rows, Sifted, Sink, Tally,
};
use batchline_proto::{
    AwaitTurnRequest, Chunk, ReserveSkipsRequest,
    await_turn_request::KeySpan,
    from_document,
    report_request::{Divided, Outcome},
};

use crate::{
    PATIENCE,
    attempt::{DONE, RELEASED, Task},
    faults::{self, Moment},
    pieces, records,
};

/// A run of neighbours is given back after this, so that its counts show and other jobs get the slot.
const SLICE: Duration = Duration::from_secs(1);
/// How many bad rows past the limit are kept for `rejects` to show.
const FAILED_ROWS_KEPT: u64 = 100;

/// A chunk that is ready to be written.
struct Processed {
    rows: Rows,
    /// What each row adds to the totals.
    arguments: Rows,
    bad: Vec<BadRow>,
}

/// With the bytes that the repository is to keep.
type Committed = (Receipt, Option<Vec<u8>>);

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
            ControlFlow::Continue((receipt, output)) => task.record(chunk.key, &receipt, output),
            ControlFlow::Break(outcome) => return Ok(outcome),
        }
    }
    Ok(DONE)
}

/// Breaks off if its turn did not come, or if it is too large for a limit.
async fn run(
    task: &mut Task<'_>,
    spec: &Json,
    chunk: &Chunk,
    needs_turn: bool,
    slice_began: &mut Instant,
) -> Result<ControlFlow<Outcome, Committed>> {
    let uses = &task.prepared.uses;
    faults::pass(Moment::BeforeRead { place: &chunk.place });
    (task.cx.chunk, task.cx.identity) = (chunk.whole.unwrap_or(chunk.key), None);
    if !task
        .pace(if chunk.carried.is_some() { &uses.at_unpack } else { &uses.at_read }, chunk.rows, 1)
        .await?
    {
        return Ok(ControlFlow::Break(RELEASED));
    }
    let began = Instant::now();
    let read = task.timed(Duration::ZERO, read(task, spec, chunk)).await?;
    task.cx.identity = read.identity.clone();
    if let Some(divided) = divide(task, chunk, &read)? {
        return Ok(ControlFlow::Break(divided));
    }
    let processed = task.timed(began.elapsed(), process(task, &read)).await?;
    let spent = began.elapsed();
    if needs_turn && !await_turn(task, &processed.rows).await? {
        return Ok(ControlFlow::Break(RELEASED));
    }
    // If the wait counted, each turn would commit one chunk and send every waiter back to the queue.
    *slice_began += began.elapsed() - spent;
    // The limit may have been lowered meanwhile.
    if let Some(divided) = divide(task, chunk, &read)? {
        return Ok(ControlFlow::Break(divided));
    }
    // A resource that is also read has carried the rows that were filtered out, too.
    let rows = if uses.reader.is_disjoint(&uses.at_write) { processed.rows.len() } else { read.rows.len() };
    if !task.pace(&uses.at_write, rows as u64, 1).await? {
        return Ok(ControlFlow::Break(RELEASED));
    }
    task.timed(spent, write(task, chunk.key, &read, processed)).await.map(ControlFlow::Continue)
}

async fn read(task: &Task<'_>, spec: &Json, chunk: &Chunk) -> Result<Read> {
    let (cx, source) = (&task.cx, &task.prepared.pipeline()?.source);
    if task.prepared.is_replay {
        return records::restore(cx, from_document(&chunk.bounds_json)?);
    }
    let bounds = from_document(&chunk.bounds_json)?;
    match chunk.carried.as_deref().map(pieces::decompress).transpose()? {
        Some(bytes) if chunk.whole.is_some() => pieces::unpack(&bytes),
        Some(bytes) => source.unpack(cx, spec, &bounds, bytes),
        None => source.read(cx, spec, &bounds).await,
    }
}

/// Only a chunk of which nothing can have been committed may be replaced. A replay's is tied to its rejects.
fn divide(task: &Task<'_>, chunk: &Chunk, read: &Read) -> Result<Option<Outcome>> {
    let limit = task.limits.strictest(&task.prepared.uses.at_write);
    if !limit.is_oversize(read.rows.len())
        || task.assignment.in_doubt
        || chunk.committed
        || task.prepared.is_replay
    {
        return Ok(None);
    }
    Ok(Some(Outcome::Divided(Divided { key: chunk.key, pieces: pieces::divide(read, limit.chunk_rows())? })))
}

async fn process(task: &Task<'_>, read: &Read) -> Result<Processed> {
    let (cx, pipeline) = (&task.cx, task.prepared.pipeline()?);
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
    Ok(Processed { rows, arguments: arguments.rows, bad })
}

async fn await_turn(task: &Task<'_>, rows: &Rows) -> Result<bool> {
    // A span speaks for its whole task, and lets it pass others, which `ordered: true` forbids.
    let span = match (task.assignment.chunks.len(), task.prepared.step.ordered) {
        (1, None) => task.prepared.pipeline()?.writers.key_span(&task.cx, rows).await?,
        _ => None,
    };
    let request =
        AwaitTurnRequest { attempt: task.attempt(), span: span.map(|(low, high)| KeySpan { low, high }) };
    let asked = task.link.work(PATIENCE, async |mut client| client.await_turn(request.clone()).await);
    Ok(task.lease.wind_down.run_until_cancelled(asked).await.transpose()?.is_some_and(|reply| reply.granted))
}

async fn write(task: &Task<'_>, key: Key, read: &Read, mut chunk: Processed) -> Result<Committed> {
    let (cx, pipeline) = (&task.cx, task.prepared.pipeline()?);
    for (sink, own) in pipeline.writers.earlier(cx) {
        let onward = |_: &Processed, refused: &[BadRow]| {
            let refused = refused.iter().map(|row| (cx.row_id(row.origin), row.reason.clone())).collect();
            Ok((Tally::default(), Progress::Onward { refused }))
        };
        let (receipt, _) = commit(task, (&*sink.value, &own), key, read, &chunk, onward).await?;
        // Taken from the receipt, which may be another attempt's.
        if let Progress::Onward { refused } = receipt.progress {
            let refused: HashMap<_, _> = refused.into_iter().collect();
            let again = |origin: &u32| {
                Some(BadRow { origin: *origin, reason: refused.get(&cx.row_id(*origin))?.clone() })
            };
            if !refused.is_empty() {
                chunk.refuse(&chunk.rows.origin.values().iter().filter_map(again).collect::<Vec<_>>())?;
            }
        }
    }
    let done = |chunk: &Processed, refused: &[BadRow]| {
        let (read, written) = (read.rows.len() + read.unreadable.len(), chunk.rows.len() - refused.len());
        let skipped = chunk.bad.len() + refused.len();
        let tally = Tally {
            read: read as u64,
            filtered: (read - written - skipped) as u64,
            written: written as u64,
            skipped: skipped as u64,
            totals: pipeline.totals.fold(cx, &chunk.arguments.without(refused)?)?,
        };
        Ok((tally, Progress::Done))
    };
    commit(task, (&*pipeline.writers.last.value, cx), key, read, &chunk, done).await
}

impl Processed {
    fn refuse(&mut self, refused: &[BadRow]) -> Result<()> {
        (self.rows, self.arguments) = (self.rows.without(refused)?, self.arguments.without(refused)?);
        self.bad.extend_from_slice(refused);
        Ok(())
    }
}

/// One writer's transaction. `account` makes the receipt from the rows that the writer refused.
async fn commit(
    task: &Task<'_>,
    (sink, cx): (&dyn Sink, &Cx),
    key: Key,
    read: &Read,
    chunk: &Processed,
    account: impl FnOnce(&Processed, &[BadRow]) -> Result<(Tally, Progress)>,
) -> Result<Committed> {
    faults::pass(Moment::BeforeBegin);
    let mut write = match sink.begin(cx, key).await? {
        Begun::Fresh(write) => write,
        Begun::Committed(receipt) => return Ok((*receipt, None)),
    };
    let refused = write.write(cx, &chunk.rows).await?;
    let (tally, progress) = account(chunk, &refused)?;
    let bad = [chunk.bad.clone(), refused].concat();
    if !bad.is_empty() {
        reserve_skips(task, key, read, bad).await?;
    }
    let receipt = Receipt { claim: cx.claim, tally, progress };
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

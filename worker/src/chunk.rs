//! One chunk: read, process, and await its turn and its limits.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use batchline_api::{Cx, Failure, Json, Kind, Progress, Read, Receipt, Result, Rows, Sifted, Target};
use batchline_proto::{
    AwaitTurnRequest, Chunk,
    await_turn_request::KeySpan,
    from_document,
    report_request::{Divided, Outcome},
};

use crate::{
    PATIENCE,
    attempt::{DONE, RELEASED, Task, chunk_rows},
    commit::{self, Committed, Processed},
    control::wire_chunk,
    faults::{self, Moment},
    pieces, records, spans,
};

/// A run of neighbours is given back after this, so that its counts show and other jobs get the slot.
const SLICE: Duration = Duration::from_secs(1);
/// Or sooner, if its chunks take this long each: they are then worth a message of their own.
const SLOW_CHUNK: Duration = Duration::from_millis(100);

pub async fn run_all(task: &mut Task<'_>) -> Result<Outcome> {
    let (assignment, mut slice_began) = (task.assignment, Instant::now());
    let spec = from_document(&assignment.spec_json)?;
    for (index, chunk) in assignment.chunks.iter().enumerate() {
        // The first may have had to connect.
        let is_slow = slice_began.elapsed() > SLICE.min(SLOW_CHUNK * index.max(2) as u32);
        if index > 0 && (task.lease.wind_down.is_cancelled() || is_slow) {
            return Ok(RELEASED);
        }
        let needs_turn = assignment.ordered && index == 0;
        let placed =
            |failure: Failure| if failure.kind == Kind::Invalid { failure } else { failure.at(&chunk.place) };
        let span = spans::begin(assignment);
        let ended = run(task, &spec, chunk, needs_turn, &mut slice_began).await;
        if let Some(mut span) = span {
            span.numbers.push(("chunk", chunk.key));
            if let Ok(ControlFlow::Continue((receipt, _))) = &ended {
                span.count(&receipt.tally);
            }
            span.has_failed = ended.is_err();
            span.send();
        }
        match ended.map_err(placed)? {
            ControlFlow::Continue((receipt, output)) => task.record(chunk.key, &receipt, output),
            ControlFlow::Break(outcome) => return Ok(outcome),
        }
    }
    Ok(DONE)
}

/// Breaks off if its turn did not come, or if it is to be written in pieces.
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
    if let Some(pieces) = divide_unread(task, spec, chunk).await? {
        return Ok(ControlFlow::Break(divided(chunk, pieces)));
    }
    if !task
        .pace(if chunk.carried.is_some() { &uses.at_unpack } else { &uses.at_read }, chunk.rows, 1)
        .await?
    {
        return Ok(ControlFlow::Break(RELEASED));
    }
    let began = Instant::now();
    let read = task.timed(Duration::ZERO, read(task, spec, chunk)).await?;
    task.cx.identity = read.identity.clone();
    let in_pieces = |task: &Task<'_>| {
        let pieces = pieces::divide(&read, task.limits.strictest(&uses.at_write).chunk_rows())?;
        Ok(ControlFlow::Break(divided(chunk, pieces)))
    };
    if needs_pieces(task, chunk, &read)? && commit::give_up_whole(task, chunk).await? {
        return in_pieces(task);
    }
    let processed = task.timed(began.elapsed(), process(task, &read)).await?;
    let spent = began.elapsed();
    if needs_turn && !await_turn(task, &processed.rows).await? {
        return Ok(ControlFlow::Break(RELEASED));
    }
    // If the wait counted, each turn would commit one chunk and send every waiter back to the queue.
    *slice_began += began.elapsed() - spent;
    // The limit may have been lowered meanwhile.
    if needs_pieces(task, chunk, &read)? && commit::give_up_whole(task, chunk).await? {
        return in_pieces(task);
    }
    let rows = if uses.reads_where_it_writes { read.rows.len() } else { processed.rows.len() };
    if !task.pace(&uses.at_write, rows as u64, 1).await? {
        return Ok(ControlFlow::Break(RELEASED));
    }
    match task.timed(spent, commit::write(task, chunk, &read, processed)).await? {
        (Receipt { progress: Progress::Divided, .. }, _) => in_pieces(task),
        committed => Ok(ControlFlow::Continue(committed)),
    }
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

fn divided(chunk: &Chunk, pieces: Vec<Chunk>) -> Outcome {
    Outcome::Divided(Divided { key: chunk.key, pieces })
}

/// A replay's chunks are tied to their rejects.
fn may_be_divided(task: &Task<'_>, chunk: &Chunk) -> bool {
    !chunk.committed && !task.prepared.is_replay
}

/// For a chunk that was cut before its input's limit was lowered, and whose reading would be a burst.
async fn divide_unread(task: &Task<'_>, spec: &Json, chunk: &Chunk) -> Result<Option<Vec<Chunk>>> {
    let is_burst = task.limits.strictest(&task.prepared.uses.reader).is_oversize(chunk.rows as usize);
    if !is_burst || chunk.carried.is_some() || !may_be_divided(task, chunk) {
        return Ok(None);
    }
    let cx = Cx { chunk_rows: chunk_rows(task.assignment, task.limits, task.prepared), ..task.cx.clone() };
    let (source, bounds) = (&task.prepared.pipeline()?.source, from_document(&chunk.bounds_json)?);
    match source.divide(&cx, spec, &bounds, pieces::PIECES_MAX).await?.filter(|pieces| pieces.len() > 1) {
        Some(pieces) if commit::give_up_whole(task, chunk).await? => {
            Ok(Some(pieces.into_iter().map(wire_chunk).collect()))
        }
        _ => Ok(None),
    }
}

/// Its writing would be a burst; or several writers must get the same rows, from an input that changes.
fn needs_pieces(task: &Task<'_>, chunk: &Chunk, read: &Read) -> Result<bool> {
    let is_burst = task.limits.strictest(&task.prepared.uses.at_write).is_oversize(read.rows.len());
    let may_change = chunk.carried.is_none() && read.identity.is_some();
    Ok(may_be_divided(task, chunk)
        && (is_burst || may_change && task.prepared.pipeline()?.writers.are_several()))
}

async fn process(task: &Task<'_>, read: &Read) -> Result<Processed> {
    let (cx, pipeline) = (&task.cx, task.prepared.pipeline()?);
    let Sifted { rows, mut bad } = pipeline.process(cx, read.rows.clone()).await?;
    let arguments = pipeline.totals.arguments(cx, &rows)?;
    let mut rows = rows.without(&arguments.bad)?;
    bad.extend(arguments.bad);
    bad.extend(read.unreadable.iter().map(|record| record.row.clone()));
    bad.sort_by_key(|row| row.origin);
    // The chunk will fail. What comes before is still written, in case the target refuses an earlier row, unless
    // that could not be taken back.
    if let Some(fatal) = usize::try_from(cx.skip_limit).ok().and_then(|limit| bad.get(limit)) {
        let before = rows.origin.values().partition_point(|origin| *origin < fatal.origin);
        rows = rows.slice(0, if pipeline.writers.terms().once { before } else { 0 });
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
    task.is_granted(async { Ok(asked.await?.granted) }).await
}

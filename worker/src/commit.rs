//! A chunk's transactions: for each writer, write, reserve the skips, commit.

use std::{collections::HashMap, ops::Range};

use batchline_api::{BadRow, Begun, Cx, Failure, Progress, Read, Receipt, Result, Rows, Sink, Tally};
use batchline_proto::{Chunk, ReserveSkipsRequest};

use crate::{
    PATIENCE,
    attempt::Task,
    faults::{self, Moment},
    records,
};

/// How many bad rows past the limit are kept for `rejects` to show.
const FAILED_ROWS_KEPT: u64 = 100;

/// A chunk that is ready to be written.
pub struct Processed {
    pub rows: Rows,
    /// What each row adds to the totals.
    pub arguments: Rows,
    pub bad: Vec<BadRow>,
}

/// With the bytes that the repository is to keep.
pub type Committed = (Receipt, Option<Vec<u8>>);

/// Takes the chunk's receipt, so that no attempt can write it whole any more. `false` if one already has.
pub async fn give_up_whole(task: &Task<'_>, chunk: &Chunk) -> Result<bool> {
    // Of every writer, since one that keeps no receipts cannot speak for those after it.
    for (sink, cx) in task.prepared.pipeline()?.writers.all(&task.cx) {
        match sink.begin(&cx, chunk.key).await? {
            Begun::Committed(receipt) if receipt.progress == Progress::Divided => {}
            Begun::Committed(_) => return Ok(false),
            Begun::Fresh(write) => {
                let receipt =
                    Receipt { claim: cx.claim, tally: Tally::default(), progress: Progress::Divided };
                write.commit(&cx, &receipt).await?;
            }
        }
    }
    Ok(true)
}

pub async fn write(
    task: &Task<'_>,
    chunk: &Chunk,
    read: &Read,
    mut processed: Processed,
) -> Result<Committed> {
    let (cx, pipeline) = (&task.cx, task.prepared.pipeline()?);
    for (sink, own) in pipeline.writers.earlier(cx) {
        let onward = |taken: &Processed| Ok((Tally::default(), taken.onward()));
        match commit(task, (&*sink.value, &own), chunk, read, &processed, onward).await? {
            (Receipt { progress: Progress::Onward { taken, bad }, .. }, _) => {
                processed = processed.after(&taken, bad)?
            }
            divided => return Ok(divided),
        }
    }
    let done = |Processed { rows, arguments, bad }: &Processed| {
        let read = read.rows.len() + read.unreadable.len();
        let tally = Tally {
            read: read as u64,
            filtered: (read - rows.len() - bad.len()) as u64,
            written: rows.len() as u64,
            skipped: bad.len() as u64,
            totals: pipeline.totals.fold(cx, arguments)?,
        };
        Ok((tally, Progress::Done))
    };
    commit(task, (&*pipeline.writers.last.value, cx), chunk, read, &processed, done).await
}

impl Processed {
    fn without(&self, refused: Vec<BadRow>) -> Result<Processed> {
        let (rows, arguments) = (self.rows.without(&refused)?, self.arguments.without(&refused)?);
        Ok(Processed { rows, arguments, bad: [self.bad.clone(), refused].concat() })
    }

    fn onward(&self) -> Progress {
        let runs = self.rows.origin.values().chunk_by(|a, b| a + 1 == *b);
        Progress::Onward {
            taken: runs.map(|run| run[0]..run[0] + run.len() as u32).collect(),
            bad: self.bad.iter().map(|row| (row.origin, row.reason.clone())).collect(),
        }
    }

    /// Keeps to what the writer before was given, perhaps by another attempt, whose lookups gave other answers.
    fn after(self, taken: &[Range<u32>], bad: Vec<(u32, String)>) -> Result<Processed> {
        let is_taken = |origin: &u32| {
            taken
                .get(taken.partition_point(|range| range.end <= *origin))
                .is_some_and(|it| it.contains(origin))
        };
        let keep =
            |rows: &Rows| rows.filter(&rows.origin.values().iter().map(is_taken).collect::<Vec<_>>().into());
        let (rows, arguments) = (keep(&self.rows)?, keep(&self.arguments)?);
        let mut reasons: HashMap<_, _> = self.bad.into_iter().map(|row| (row.origin, row.reason)).collect();
        let gone =
            taken.iter().cloned().flatten().filter(|origin| rows.index_of(*origin).is_none()).map(|origin| {
                let filtered =
                    || "an earlier writer has taken it, but the processors now filter it out".to_owned();
                (origin, reasons.remove(&origin).unwrap_or_else(filtered))
            });
        let bad = bad.into_iter().chain(gone).map(|(origin, reason)| BadRow { origin, reason }).collect();
        Ok(Processed { rows, arguments, bad })
    }
}

/// One writer's transaction. `account` makes the receipt from what the writer took.
async fn commit(
    task: &Task<'_>,
    (sink, cx): (&dyn Sink, &Cx),
    chunk: &Chunk,
    read: &Read,
    processed: &Processed,
    account: impl FnOnce(&Processed) -> Result<(Tally, Progress)>,
) -> Result<Committed> {
    faults::pass(Moment::BeforeBegin);
    let mut write = match sink.begin(cx, chunk.key).await? {
        Begun::Fresh(write) => write,
        Begun::Committed(receipt) => return Ok((*receipt, None)),
    };
    let taken = processed.without(write.write(cx, &processed.rows).await?)?;
    let (tally, progress) = account(&taken)?;
    if !taken.bad.is_empty() {
        reserve_skips(task, chunk, read, taken.bad).await?;
    }
    let receipt = Receipt { claim: cx.claim, tally, progress };
    faults::pass(Moment::BeforeCommit);
    let output = write.commit(cx, &receipt).await?;
    faults::pass(Moment::AfterCommit);
    Ok((receipt, output))
}

/// Fails with the first row for which the step's limit has no room.
async fn reserve_skips(task: &Task<'_>, chunk: &Chunk, read: &Read, mut bad: Vec<BadRow>) -> Result<()> {
    let limit = task.cx.skip_limit;
    bad.sort_by_key(|row| row.origin);
    bad.truncate(usize::try_from(limit + FAILED_ROWS_KEPT).unwrap_or(usize::MAX));
    let request = ReserveSkipsRequest {
        attempt: task.attempt(),
        key: chunk.key,
        pages: records::keep(read, &bad)?,
        attempt_number: task.assignment.attempt_number,
        replayed: if task.prepared.is_replay {
            bad.iter().map(|row| row.origin).collect()
        } else {
            Vec::new()
        },
    };
    let room =
        task.link.work(PATIENCE, async |mut client| client.reserve_skips(request.clone()).await).await?.room;
    let Some(row) = usize::try_from(room).ok().and_then(|room| bad.get(room)) else { return Ok(()) };
    let advice = match limit {
        _ if chunk.carried.is_some() || chunk.committed => {
            "the row is kept as it was read, so let it be skipped with \
            `restart --skip-limit N`, and send it again, corrected, with `replay`"
                .to_owned()
        }
        0 => {
            "correct the row, or allow some with `skip: { limit: N }` or `restart --skip-limit N`".to_owned()
        }
        _ => format!(
            "the skip limit of {limit} is used up: correct the row, or raise it with `restart --skip-limit N`"
        ),
    };
    Err(Failure::row(&row.reason).at((read.place)(row.origin)).advise(advice))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn processed(origins: &[u32], bad: &[u32]) -> Processed {
        let rows = Rows::from_columns(origins.to_vec().into(), []).unwrap();
        let bad = bad.iter().map(|origin| BadRow { origin: *origin, reason: format!("bad {origin}") });
        Processed { arguments: rows.clone(), rows, bad: bad.collect() }
    }

    #[test]
    fn a_later_writer_gets_only_what_the_one_before_it_took() {
        let Progress::Onward { taken, bad } = processed(&[0, 1, 2, 5, 6], &[3]).onward() else { panic!() };
        let next = processed(&[0, 3, 4, 5, 6], &[1, 7]).after(&taken, bad).unwrap();
        assert_eq!(next.rows.origin.values(), &[0, 5, 6]);
        assert_eq!(next.arguments.origin, next.rows.origin);
        let reasons: Vec<_> = next.bad.iter().map(|row| (row.origin, &row.reason[..5])).collect();
        assert_eq!(reasons, [(3, "bad 3"), (1, "bad 1"), (2, "an ea")]);
    }
}

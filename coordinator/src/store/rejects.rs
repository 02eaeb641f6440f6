//! Bad rows, in pages, and those among them that replays have taken.

use std::collections::VecDeque;

use batchline_model::Record;
use batchline_proto::{ReserveSkipsRequest, pages};
use sqlx::{FromRow, query, query_as, query_scalar};
use uuid::Uuid;

use super::{Db, storable};
use crate::error::Result;

pub struct Reject {
    /// A row keeps its id when a replay skips it again.
    pub id: i64,
    /// `skipped`, `replaying`, `replayed` or `failed`.
    pub state: String,
    pub place: String,
    pub reason: String,
    pub record: Record,
}

/// The first places and reasons of a page, fit to be stored as text.
pub fn faults(packed: &[u8], limit: usize) -> Result<Vec<(String, String)>> {
    Ok(pages::faults(packed, limit)?
        .iter()
        .map(|(place, reason)| (storable(place), storable(reason)))
        .collect())
}

pub async fn reserved_elsewhere(db: &mut Db, run: Uuid, chunk: i64) -> Result<u64> {
    let sql = "SELECT coalesce(sum(rows), 0) FROM rejects WHERE step_run = $1 AND state = 'reserved' AND chunk <> $2";
    Ok(query_scalar::<_, i64>(sql).bind(run).bind(chunk).fetch_one(db).await? as u64)
}

pub async fn any_failed(db: &mut Db, run: Uuid) -> Result<bool> {
    let sql = "SELECT EXISTS (SELECT FROM rejects WHERE step_run = $1 AND state = 'failed')";
    Ok(query_scalar(sql).bind(run).fetch_one(db).await?)
}

pub async fn drop_of_chunk(db: &mut Db, chunk: i64) -> Result<()> {
    query("DELETE FROM rejects WHERE chunk = $1 AND state <> 'skipped'").bind(chunk).execute(db).await?;
    Ok(())
}

/// Whoever calls this holds the chunk's receipt, so no earlier attempt's rows can count any more.
pub async fn replace(
    db: &mut Db,
    run: Uuid,
    claim: Uuid,
    reserved: bool,
    new: ReserveSkipsRequest,
) -> Result<()> {
    drop_of_chunk(db, new.key).await?;
    let sql = "INSERT INTO rejects (step_run, chunk, claim, state, before, rows, faults, records, ids)
        SELECT $1, $2, $3, $4, page.*, ARRAY(
            SELECT coalesce(
                CASE WHEN $9[n] IS NOT NULL THEN (SELECT id FROM replayed WHERE chunk = $2 AND origin = $9[n]) END,
                nextval('reject_ids'))
            FROM generate_series(before + 1, before + rows) AS n)
        FROM unnest($5::int[], $6::int[], $7::bytea[], $8::bytea[]) AS page (before, rows, faults, records)";
    let (rows, faults, records): (Vec<_>, Vec<_>, Vec<_>) =
        new.pages.into_iter().map(|page| (page.rows as i32, page.faults, page.records)).collect();
    let before: Vec<_> = rows
        .iter()
        .scan(0_i32, |sum, rows| Some(std::mem::replace(sum, sum.saturating_add(*rows))))
        .collect();
    let replayed: Vec<_> = new.replayed.into_iter().map(i64::from).collect();
    let query =
        query(sql).bind(run).bind(new.key).bind(claim).bind(if reserved { "reserved" } else { "failed" });
    query.bind(before).bind(rows).bind(faults).bind(records).bind(replayed).execute(db).await?;
    Ok(())
}

/// After the fence, a reservation with no receipt is void. At a restart, so is a row that failed the step.
pub async fn drop_unsettled(db: &mut Db, run: Uuid, failed_too: bool) -> Result<()> {
    let states: &[&str] = if failed_too { &["reserved", "failed"] } else { &["reserved"] };
    query("DELETE FROM rejects WHERE step_run = $1 AND state = ANY($2)")
        .bind(run)
        .bind(states)
        .execute(db)
        .await?;
    Ok(())
}

/// `partition` is the one that skipped them.
pub async fn take_for_replay(db: &mut Db, partition: i64, ids: &[i64], replay_chunk: i64) -> Result<()> {
    let sql = "INSERT INTO replayed (id, step_run, chunk, origin)
        SELECT id, (SELECT step_run FROM partitions WHERE id = $1), $3, number - 1
        FROM unnest($2::bigint[]) WITH ORDINALITY AS taken (id, number)";
    query(sql).bind(partition).bind(ids).bind(replay_chunk).execute(db).await?;
    Ok(())
}

/// Lets a later replay have the rows that this one skipped again, or never came to; or else `all`.
pub async fn give_back(db: &mut Db, replay_run: Uuid, all: bool) -> Result<()> {
    let sql = "DELETE FROM replayed r USING chunks c WHERE c.step_run = $1 AND r.chunk = c.id
        AND ($2 OR c.written IS NULL OR EXISTS (SELECT FROM rejects WHERE chunk = c.id AND r.id = ANY(ids)))";
    query(sql).bind(replay_run).bind(all).execute(db).await?;
    Ok(())
}

#[derive(FromRow)]
struct Page {
    before: i32,
    is_last: bool,
    ids: Vec<i64>,
    states: Vec<String>,
    faults: Vec<u8>,
    records: Vec<u8>,
}

/// Reads a step run's rejects in input order, a page at a time.
pub struct Walk {
    /// Each with its partition.
    chunks: VecDeque<(i64, i64)>,
    /// The `before` of the last page read from the first chunk.
    after: i32,
}

impl Walk {
    pub async fn start(db: &mut Db, run: Uuid) -> Result<Walk> {
        let sql = "SELECT id, partition FROM chunks c
            WHERE step_run = $1 AND EXISTS (SELECT FROM rejects WHERE chunk = c.id) ORDER BY position";
        Ok(Walk { chunks: query_as(sql).bind(run).fetch_all(db).await?.into(), after: -1 })
    }

    /// The partition that the page comes from, and the page.
    pub async fn next(&mut self, db: &mut Db) -> Result<Option<(i64, Vec<Reject>)>> {
        let Some(&(chunk, partition)) = self.chunks.front() else { return Ok(None) };
        let sql = "SELECT before, ids, faults, records,
                NOT EXISTS (SELECT FROM rejects WHERE chunk = $1 AND before > r.before) AS is_last,
                ARRAY(SELECT coalesce((SELECT CASE
                        WHEN (SELECT written IS NULL FROM chunks WHERE id = taken.chunk)
                            OR EXISTS (SELECT FROM rejects WHERE chunk = taken.chunk AND taken.id = ANY(ids))
                        THEN 'replaying' ELSE 'replayed' END
                    FROM replayed taken WHERE taken.id = reject AND taken.chunk <> $1), r.state)
                    FROM unnest(r.ids) AS reject) AS states
            FROM rejects r WHERE chunk = $1 AND before > $2 AND state <> 'reserved' ORDER BY before LIMIT 1";
        let page: Option<Page> = query_as(sql).bind(chunk).bind(self.after).fetch_optional(db).await?;
        self.after = page.as_ref().filter(|page| !page.is_last).map_or(-1, |page| page.before);
        if self.after < 0 {
            self.chunks.pop_front();
        }
        let Some(page) = page else { return Ok(Some((partition, Vec::new()))) };
        let kept = faults(&page.faults, page.ids.len())?.into_iter().zip(pages::records(&page.records)?);
        let reject = |((id, state), ((place, reason), record))| Reject { id, state, place, reason, record };
        Ok(Some((partition, page.ids.into_iter().zip(page.states).zip(kept).map(reject).collect())))
    }
}

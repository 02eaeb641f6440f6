use std::collections::VecDeque;

use batchline_model::Record;
use batchline_proto::reserve_skips_request::Row;
use sqlx::{FromRow, query, query_as, query_scalar};
use uuid::Uuid;

use super::{Db, Doc, storable};
use crate::error::Result;

const ROWS_PER_PAGE: i64 = 500;

#[derive(FromRow)]
pub struct Reject {
    /// A row keeps its id when a replay skips it again.
    pub id: i64,
    origin: i64,
    /// `skipped`, `replaying`, `replayed` or `failed`.
    pub state: String,
    pub place: String,
    pub reason: String,
    pub record: Doc<Record>,
}

pub async fn reserved_elsewhere(db: &mut Db, run: Uuid, chunk: i64) -> Result<u64> {
    let sql = "SELECT count(*) FROM rejects WHERE step_run = $1 AND state = 'reserved' AND chunk <> $2";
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
    chunk: i64,
    claim: Uuid,
    reserved: bool,
    rows: Vec<Row>,
) -> Result<()> {
    drop_of_chunk(db, chunk).await?;
    let sql = "INSERT INTO rejects (step_run, chunk, claim, state, origin, place, reason, record, repeats)
        SELECT $1, $2, $3, $4, new.*, (SELECT id FROM rejects WHERE replay_chunk = $2 AND replay_origin = new.origin)
        FROM unnest($5::bigint[], $6::text[], $7::text[], $8::text[]) AS new (origin, place, reason, record)";
    let (origins, places, reasons, records): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = (rows.into_iter())
        .map(|row| (i64::from(row.origin), storable(&row.place), storable(&row.reason), row.record_json))
        .collect();
    let query =
        query(sql).bind(run).bind(chunk).bind(claim).bind(if reserved { "reserved" } else { "failed" });
    query.bind(origins).bind(places).bind(reasons).bind(records).execute(db).await?;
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

pub async fn take_for_replay(db: &mut Db, ids: &[i64], replay_chunk: i64) -> Result<()> {
    let sql = "UPDATE rejects r SET replay_chunk = $2, replay_origin = taken.number - 1
        FROM unnest($1::bigint[]) WITH ORDINALITY AS taken (id, number) WHERE r.id = taken.id";
    query(sql).bind(ids).bind(replay_chunk).execute(db).await?;
    Ok(())
}

/// Lets a later replay have the rows that this one skipped again, or never came to.
pub async fn give_back(db: &mut Db, replay_run: Uuid) -> Result<()> {
    let sql = "UPDATE rejects r SET replay_chunk = NULL, replay_origin = NULL FROM chunks c
        WHERE c.step_run = $1 AND r.replay_chunk = c.id
            AND (c.written IS NULL OR EXISTS (SELECT FROM rejects WHERE chunk = c.id AND origin = r.replay_origin))";
    query(sql).bind(replay_run).execute(db).await?;
    Ok(())
}

/// Reads a step run's rejects in input order, a page at a time.
pub struct Walk {
    /// Each with its partition.
    chunks: VecDeque<(i64, i64)>,
    after_origin: i64,
}

impl Walk {
    pub async fn start(db: &mut Db, run: Uuid) -> Result<Walk> {
        let sql = "SELECT id, partition FROM chunks c
            WHERE step_run = $1 AND EXISTS (SELECT FROM rejects WHERE chunk = c.id) ORDER BY position";
        Ok(Walk { chunks: query_as(sql).bind(run).fetch_all(db).await?.into(), after_origin: -1 })
    }

    /// The partition that the page comes from, and the page.
    pub async fn next(&mut self, db: &mut Db) -> Result<Option<(i64, Vec<Reject>)>> {
        let Some(&(chunk, partition)) = self.chunks.front() else { return Ok(None) };
        let sql = "SELECT first.id, r.origin, r.place, r.reason, r.record, CASE
                WHEN first.replay_chunk IS NULL OR first.replay_chunk = r.chunk THEN r.state
                WHEN (SELECT written IS NULL FROM chunks WHERE id = first.replay_chunk)
                    OR EXISTS (SELECT FROM rejects WHERE chunk = first.replay_chunk AND origin = first.replay_origin)
                    THEN 'replaying'
                ELSE 'replayed' END AS state
            FROM rejects r JOIN rejects first ON first.id = coalesce(r.repeats, r.id)
            WHERE r.chunk = $1 AND r.origin > $2 AND r.state <> 'reserved' ORDER BY r.origin LIMIT $3";
        let page: Vec<Reject> =
            query_as(sql).bind(chunk).bind(self.after_origin).bind(ROWS_PER_PAGE).fetch_all(db).await?;
        self.after_origin = page.get(ROWS_PER_PAGE as usize - 1).map_or(-1, |last| last.origin);
        if self.after_origin < 0 {
            self.chunks.pop_front();
        }
        Ok(Some((partition, page)))
    }
}

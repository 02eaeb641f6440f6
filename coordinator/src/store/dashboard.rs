//! What only the dashboard needs. Each query has a bound that does not depend on the size of a step.

use batchline_model::Record;
use batchline_proto::{pages, to_document};
use sqlx::{FromRow, query_as, query_scalar, types::Json};
use uuid::Uuid;

use super::{Db, Position, rejects};
use crate::error::Result;

/// Compressed.
const FAULT_BYTES_READ_MAX: i64 = 4 << 20;
const RECORD_BYTES_SHOWN_MAX: i32 = 16 << 10;

/// Job names in order, with one step through the index for each.
pub async fn jobs(db: &mut Db, limit: i64) -> Result<Vec<String>> {
    let sql = "WITH RECURSIVE names (job) AS (
            SELECT min(job) FROM executions
            UNION ALL SELECT (SELECT min(job) FROM executions WHERE job > names.job) FROM names WHERE job IS NOT NULL)
        SELECT job FROM names WHERE job IS NOT NULL LIMIT $1";
    Ok(query_scalar(sql).bind(limit).fetch_all(db).await?)
}

/// An instance's last executions with their statuses, newest first.
pub async fn tries(db: &mut Db, instance: i64, limit: i64) -> Result<Vec<(i64, String)>> {
    // With a plain equality, the plan may be to walk the whole history by id.
    let sql = "SELECT id, status FROM executions WHERE instance BETWEEN $1 AND $1 ORDER BY instance DESC, id DESC LIMIT $2";
    Ok(query_as(sql).bind(instance).bind(limit).fetch_all(db).await?)
}

#[derive(FromRow)]
pub struct Chunk {
    pub position: Position,
    pub place: String,
    pub is_done: bool,
    pub has_skips: bool,
}

/// The first `each` chunks at or after each of `starts`, without those that were divided into pieces.
pub async fn chunks_from(db: &mut Db, run: Uuid, starts: &[Position], each: i64) -> Result<Vec<Chunk>> {
    let sql = "SELECT c.* FROM jsonb_array_elements_text($2) AS start, LATERAL (
            SELECT position, left(place, 200) AS place, written IS NOT NULL AS is_done,
                EXISTS (SELECT FROM rejects WHERE chunk = chunks.id AND (state = 'skipped') IS TRUE) AS has_skips
            FROM chunks
            WHERE step_run = $1 AND position >= translate(start, '[]', '{}')::bigint[]
                AND (written IS NULL OR claim IS NOT NULL)
            ORDER BY position LIMIT $3) c
        ORDER BY position";
    Ok(query_as(sql).bind(run).bind(Json(starts)).bind(each).fetch_all(db).await?)
}

/// The first partitions in input order, each with the number of its cuts.
pub async fn partitions(db: &mut Db, run: Uuid, limit: i64) -> Result<Vec<(Position, i64)>> {
    let sql = "SELECT * FROM (SELECT position, next_cut FROM partitions WHERE step_run = $1 ORDER BY id LIMIT $2) first
        ORDER BY position";
    Ok(query_as(sql).bind(run).bind(limit).fetch_all(db).await?)
}

/// Chunks that are `running`, `retrying` or `failed`. Once a step has ended, only a bad row marks one.
pub async fn eventful(db: &mut Db, step: i64, run: Uuid, limit: i64) -> Result<Vec<(Position, String)>> {
    let sql = "WITH tasks AS (
            (SELECT chunks, CASE WHEN failures + losses > 0 THEN 'retrying' ELSE state END AS state FROM tasks
                WHERE step_execution = $1 AND published_at IS NOT NULL AND (state = 'running' OR failures + losses > 0) LIMIT $3)
            UNION ALL (SELECT chunks[:1], state FROM tasks WHERE step_execution = $1 AND state = 'failed' LIMIT $3)
            UNION ALL (SELECT ARRAY[chunk], state FROM rejects WHERE step_run = $2 AND state = 'failed' LIMIT $3))
        SELECT c.position, t.state FROM tasks t, unnest(t.chunks) AS key,
            LATERAL (SELECT position, written FROM chunks WHERE id = key LIMIT 1) c
        WHERE c.written IS NULL LIMIT 3 * $3";
    Ok(query_as(sql).bind(step).bind(run).bind(limit).fetch_all(db).await?)
}

/// A reject's page, and its index there.
pub type Spot = (i64, usize);

/// The reasons of a step run's first rejects in one state.
pub async fn reasons(db: &mut Db, run: Uuid, state: &str, limit: usize) -> Result<Vec<(Spot, String)>> {
    let sql = "SELECT id, faults FROM (
            SELECT id, faults, sum(rows) OVER so_far - rows AS rows_before,
                sum(octet_length(faults)) OVER so_far - octet_length(faults) AS bytes_before
            FROM rejects WHERE step_run = $1 AND state = $2 WINDOW so_far AS (ROWS UNBOUNDED PRECEDING) LIMIT $3) first
        WHERE rows_before < $3 AND bytes_before < $4";
    let query = query_as::<_, (i64, Vec<u8>)>(sql).bind(run).bind(state).bind(limit as i64);
    let mut reasons = Vec::new();
    for (page, faults) in query.bind(FAULT_BYTES_READ_MAX).fetch_all(db).await? {
        let faults = rejects::faults(&faults, limit - reasons.len())?.into_iter().enumerate();
        reasons.extend(faults.map(|(index, (_, reason))| ((page, index), left(&reason, 400))));
    }
    Ok(reasons)
}

pub struct Example {
    pub spot: Spot,
    pub place: String,
    pub reason: String,
    /// `None` if it is too large to show.
    pub record: Option<Record>,
}

pub async fn examples(db: &mut Db, spots: &[Spot]) -> Result<Vec<Example>> {
    // A page of several rows is never large.
    let sql = "SELECT id, faults, CASE WHEN rows > 1 OR octet_length(records) <= $2 THEN records END
        FROM rejects WHERE id = ANY($1) ORDER BY id";
    let ids: Vec<_> = spots.iter().map(|(page, _)| *page).collect();
    let query = query_as::<_, (i64, Vec<u8>, Option<Vec<u8>>)>(sql).bind(ids).bind(RECORD_BYTES_SHOWN_MAX);
    let mut examples = Vec::new();
    for (page, faults, records) in query.fetch_all(db).await? {
        let records = records.as_deref().map(pages::records).transpose()?.unwrap_or_default();
        let faults = rejects::faults(&faults, usize::MAX)?.into_iter().enumerate();
        for (index, (place, reason)) in faults.filter(|(index, _)| spots.contains(&(page, *index))) {
            let record =
                records.get(index).filter(|it| to_document(it).len() <= RECORD_BYTES_SHOWN_MAX as usize);
            let (place, reason) = (left(&place, 400), left(&reason, 1000));
            examples.push(Example { spot: (page, index), place, reason, record: record.cloned() });
        }
    }
    Ok(examples)
}

fn left(text: &str, chars: usize) -> String {
    text.chars().take(chars).collect()
}

//! What only the dashboard needs. Each query has a bound that does not depend on the size of a step.

use std::time::Duration;

use batchline_model::Record;
use sqlx::{FromRow, query, query_as, query_scalar, types::Json};
use uuid::Uuid;

use super::{Db, Doc, Position};
use crate::error::Result;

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

/// The ids and reasons of a step run's first rejects in one state.
pub async fn reasons(db: &mut Db, run: Uuid, state: &str, limit: i64) -> Result<Vec<(i64, String)>> {
    let sql = "SELECT id, left(reason, 400) FROM rejects WHERE step_run = $1 AND state = $2 LIMIT $3";
    Ok(query_as(sql).bind(run).bind(state).bind(limit).fetch_all(db).await?)
}

#[derive(FromRow)]
pub struct Example {
    pub id: i64,
    pub place: String,
    pub reason: String,
    /// `None` if it is too large to show.
    pub record: Option<Doc<Record>>,
}

pub async fn examples(db: &mut Db, ids: &[i64]) -> Result<Vec<Example>> {
    let sql = "SELECT id, left(place, 400) AS place, left(reason, 1000) AS reason,
            CASE WHEN octet_length(record) <= 16384 THEN record END AS record
        FROM rejects WHERE id = ANY($1) ORDER BY id";
    Ok(query_as(sql).bind(ids).fetch_all(db).await?)
}

/// Also forgets those that have expired.
pub async fn sign_in(db: &mut Db, key: &[u8], hidden: &[u8], lasts: Duration) -> Result<()> {
    let sql = "WITH expired AS (DELETE FROM sign_ins WHERE expires_at < now())
        INSERT INTO sign_ins VALUES ($1, $2, now() + make_interval(secs => $3))";
    query(sql).bind(key).bind(hidden).bind(lasts.as_secs_f64()).execute(db).await?;
    Ok(())
}

pub async fn signed_in(db: &mut Db, key: &[u8]) -> Result<Option<Vec<u8>>> {
    let sql = "SELECT hidden FROM sign_ins WHERE key = $1 AND (expires_at > now()) IS TRUE";
    Ok(query_scalar(sql).bind(key).fetch_optional(db).await?)
}

pub async fn sign_out(db: &mut Db, key: &[u8]) -> Result<()> {
    query("DELETE FROM sign_ins WHERE key = $1").bind(key).execute(db).await?;
    Ok(())
}

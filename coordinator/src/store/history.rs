//! The removal of old history. An instance's own row stays, and so does a note of each of its executions.

use std::time::Duration;

use sqlx::{FromRow, query, query_as, query_scalar};
use uuid::Uuid;

use super::Db;
use crate::error::Result;

const EXECUTIONS_PER_BATCH: i64 = 100;
const RUNS_PER_BATCH: i64 = 100;
const ROWS_PER_BATCH: i64 = 2000;
const BYTES_PER_BATCH: i64 = 16 << 20;

#[derive(FromRow)]
pub struct Listed {
    pub id: i64,
    pub job: String,
    pub instance: i64,
    pub began_long_ago: bool,
}

pub async fn oldest_after(db: &mut Db, after: i64, age: Duration) -> Result<Vec<Listed>> {
    let sql = "SELECT id, job, instance, created_at < now() - make_interval(secs => $2) AS began_long_ago
        FROM executions WHERE id > $1 ORDER BY id LIMIT $3";
    Ok(query_as(sql).bind(after).bind(age.as_secs_f64()).bind(EXECUTIONS_PER_BATCH).fetch_all(db).await?)
}

/// An instance with its replays, which tell what became of its rejects. They go together, once all are closed
/// and old.
pub async fn expired_families(db: &mut Db, instances: &[i64], age: Duration) -> Result<Vec<Vec<i64>>> {
    let sql = "SELECT family.members FROM instances i CROSS JOIN LATERAL (
            SELECT array_agg(member) AS members, bool_and(is_closed(member) AND coalesce(
                (SELECT max(ended_at) FROM executions WHERE instance = member) < now() - make_interval(secs => $2),
                false)) AS has_expired
            FROM unnest(i.id || ARRAY(SELECT id FROM instances WHERE replay_of = i.id)) AS member) family
        WHERE i.id = ANY($1) AND i.replay_of IS NULL AND has_expired";
    Ok(query_scalar(sql).bind(instances).bind(age.as_secs_f64()).fetch_all(db).await?)
}

/// Takes the instances out of every view at once, and leaves their plans to [`remove_some_plans`]. The caller
/// holds their job's lock, under which alone a definition gains a user. Gives the number of executions.
pub async fn remove(db: &mut Db, instances: &[i64]) -> Result<usize> {
    let sql = "WITH runs AS (UPDATE step_runs SET removed = true WHERE instance = ANY($1)),
        trimmed AS (UPDATE instances SET inherited = '{}', replay = NULL WHERE id = ANY($1))
        DELETE FROM step_executions WHERE execution = ANY(ARRAY(SELECT id FROM executions WHERE instance = ANY($1)))";
    query(sql).bind(instances).execute(&mut *db).await?;
    let sql = "WITH gone AS (DELETE FROM executions WHERE instance = ANY($1) RETURNING *),
        noted AS (INSERT INTO removed_executions SELECT id, instance, status, ended_at FROM gone)
        SELECT definition FROM gone";
    let digests: Vec<Vec<u8>> = query_scalar(sql).bind(instances).fetch_all(&mut *db).await?;
    let sql = "DELETE FROM definitions d
        WHERE digest = ANY($1) AND NOT EXISTS (SELECT FROM executions WHERE definition = d.digest)";
    query(sql).bind(&digests).execute(db).await?;
    Ok(digests.len())
}

/// Deletes the first few rows that the step runs own in a table, up to a number and a size.
macro_rules! delete_some {
    ($table:literal, $bytes:literal) => {
        concat!(
            "WITH few AS (SELECT id, ",
            $bytes,
            " AS bytes FROM ",
            $table,
            " WHERE step_run = ANY($1) LIMIT $2),
            summed AS (SELECT id, sum(bytes) OVER (ORDER BY id) - bytes AS before FROM few)
            DELETE FROM ",
            $table,
            " WHERE id = ANY(ARRAY(SELECT id FROM summed WHERE before < $3))"
        )
    };
}

/// One batch of what removed instances' step runs own. `false` if there is nothing left that is not in other hands.
pub async fn remove_some_plans(db: &mut Db) -> Result<bool> {
    let sql = "SELECT id FROM step_runs WHERE removed LIMIT $1 FOR UPDATE SKIP LOCKED";
    let runs: Vec<Uuid> = query_scalar(sql).bind(RUNS_PER_BATCH).fetch_all(&mut *db).await?;
    if runs.is_empty() {
        return Ok(false);
    }
    for sql in [
        delete_some!("rejects", "octet_length(faults) + octet_length(records) + 8 * rows"),
        delete_some!("replayed", "0"),
        delete_some!(
            "chunks",
            "octet_length(bounds) + coalesce(octet_length(carried), 0) + coalesce(octet_length(output), 0)"
        ),
        delete_some!("partitions", "octet_length(spec)"),
    ] {
        query(sql).bind(&runs).bind(ROWS_PER_BATCH).bind(BYTES_PER_BATCH).execute(&mut *db).await?;
    }
    let sql = "DELETE FROM step_runs r WHERE id = ANY($1) AND coalesce(
        (SELECT true FROM rejects WHERE step_run = r.id LIMIT 1), (SELECT true FROM chunks WHERE step_run = r.id LIMIT 1),
        (SELECT true FROM partitions WHERE step_run = r.id LIMIT 1), (SELECT true FROM replayed WHERE step_run = r.id LIMIT 1))
        IS NULL";
    query(sql).bind(&runs).execute(db).await?;
    Ok(true)
}

#[derive(FromRow)]
pub struct Removed {
    pub job: String,
    #[sqlx(try_from = "String")]
    pub status: batchline_model::Status,
    pub ended_at: String,
}

pub async fn removed(db: &mut Db, execution: i64) -> Result<Option<Removed>> {
    let sql = "SELECT job, status, rfc3339(ended_at) AS ended_at
        FROM removed_executions e JOIN instances i ON i.id = e.instance WHERE e.id = $1";
    Ok(query_as(sql).bind(execution).fetch_optional(db).await?)
}

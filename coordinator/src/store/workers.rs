use std::{collections::BTreeMap, time::Duration};

use batchline_model::Limit;
use batchline_proto::{Beat, from_document};
use sqlx::{FromRow, query, query_as, query_scalar};
use uuid::Uuid;

use super::{Db, Doc, storable};
use crate::error::Result;

/// A worker that has not been heard from for this long no longer counts towards its pool.
pub const SILENCE_MAX: Duration = Duration::from_secs(5);
/// Enough for a living worker to open a new stream.
const TIME_TO_COME_BACK: Duration = Duration::from_millis(700);

pub async fn see(db: &mut Db, worker: Uuid, beat: &Beat, scope: i64, stream: Uuid) -> Result<()> {
    let limits: BTreeMap<String, Limit> = from_document(&beat.limits_json)?;
    let sql = "INSERT INTO workers VALUES ($1, $2, $3, $4, $5, $6, now(), NULL, $7, $8)
        ON CONFLICT (id) DO UPDATE SET slots = excluded.slots, stream = excluded.stream, seen_at = excluded.seen_at,
            dead_at = NULL";
    let query =
        query(sql).bind(worker).bind(storable(&beat.worker_name)).bind(storable(&beat.pool)).bind(scope);
    let query = query.bind(i32::try_from(beat.slots).unwrap_or(0)).bind(stream).bind(Doc(limits));
    query.bind(storable(&beat.version)).execute(db).await?;
    Ok(())
}

/// `false` if the worker has already come back on another stream.
pub async fn hang_up(db: &mut Db, worker: Uuid, stream: Uuid) -> Result<bool> {
    // Its tasks stand by no more, and others must take their places before their leases are judged.
    let sql = "WITH unparked AS (
            UPDATE tasks SET parked = false WHERE id IN (
                SELECT id FROM tasks WHERE published_at IS NOT NULL AND worker = $1 AND parked FOR NO KEY UPDATE SKIP LOCKED))
        UPDATE workers SET slots = 0, dead_at = now() + make_interval(secs => $3) WHERE id = $1 AND stream = $2";
    let updated =
        query(sql).bind(worker).bind(stream).bind(TIME_TO_COME_BACK.as_secs_f64()).execute(db).await?;
    Ok(updated.rows_affected() == 1)
}

pub async fn forget_silent(db: &mut Db) -> Result<()> {
    query("DELETE FROM workers WHERE seen_at < now() - interval '10 minutes'").execute(db).await?;
    Ok(())
}

pub async fn any_in(db: &mut Db, scope: i64, pool: &str) -> Result<bool> {
    let sql = "SELECT EXISTS (SELECT FROM workers
        WHERE scope = $1 AND pool = $2 AND slots > 0 AND seen_at > now() - make_interval(secs => $3))";
    Ok(query_scalar(sql).bind(scope).bind(pool).bind(SILENCE_MAX.as_secs_f64()).fetch_one(db).await?)
}

#[derive(FromRow)]
pub struct Seen {
    pub name: String,
    pub pool: String,
    pub slots: i32,
    pub busy: i64,
    pub version: String,
    pub seen_at: String,
    pub is_silent: bool,
}

/// Those that have not hung up, by pool and name.
pub async fn list(db: &mut Db, scope: i64) -> Result<Vec<Seen>> {
    let sql = "WITH held AS MATERIALIZED (
            SELECT worker, count(*) AS busy FROM tasks
            WHERE published_at IS NOT NULL AND state = 'running' AND kind IN ('chunk', 'call') GROUP BY worker)
        SELECT name, pool, slots, coalesce(busy, 0) AS busy, version, rfc3339(seen_at) AS seen_at,
            seen_at <= now() - make_interval(secs => $2) AS is_silent
        FROM workers LEFT JOIN held ON worker = id WHERE scope = $1 AND dead_at IS NULL ORDER BY pool, name";
    Ok(query_as(sql).bind(scope).bind(SILENCE_MAX.as_secs_f64()).fetch_all(db).await?)
}

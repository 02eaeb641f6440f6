//! Times here are whole seconds since 1970, by the repository's clock.

use batchline_model::params::Given;
use sqlx::{FromRow, query, query_as, query_scalar};

use super::{Db, Doc, storable};
use crate::error::Result;

#[derive(FromRow)]
pub struct Stored {
    pub text: String,
    pub file: String,
    pub given: Doc<Given>,
    /// None while it is paused.
    pub next_at: Option<i64>,
    pub failure: Option<String>,
}

pub struct NewSchedule<'a> {
    pub job: &'a str,
    pub text: &'a str,
    pub file: &'a str,
    pub given: &'a Given,
    pub cron: &'a str,
    pub timezone: &'a str,
    pub missed: &'a str,
    pub next_at: i64,
}

#[derive(FromRow)]
pub struct Listed {
    pub job: String,
    pub cron: String,
    pub timezone: String,
    pub missed: String,
    pub given: Doc<Given>,
    pub next_at: Option<String>,
    pub last_at: Option<String>,
    pub last_outcome: Option<String>,
    pub last_execution: Option<i64>,
    pub last_status: Option<String>,
    pub failure: Option<String>,
}

pub async fn now(db: &mut Db) -> Result<i64> {
    Ok(query_scalar("SELECT floor(extract(epoch FROM clock_timestamp()))::bigint").fetch_one(db).await?)
}

/// One that is replaced stays paused, and keeps a time that is due unless its times have changed.
pub async fn put(db: &mut Db, new: NewSchedule<'_>) -> Result<()> {
    let sql = "INSERT INTO schedules AS s (job, text, file, given, cron, timezone, missed, next_at)
        VALUES ($1, $2, $3, $4, $5, $6, $7, to_timestamp($8::bigint))
        ON CONFLICT (job) DO UPDATE SET text = $2, file = $3, given = $4, cron = $5, timezone = $6, missed = $7,
            failure = NULL,
            next_at = CASE WHEN s.next_at IS NULL OR (s.cron, s.timezone) = ($5, $6) THEN s.next_at
                ELSE excluded.next_at END";
    let query = query(sql).bind(new.job).bind(new.text).bind(storable(new.file)).bind(Doc(new.given));
    query.bind(new.cron).bind(new.timezone).bind(new.missed).bind(new.next_at).execute(db).await?;
    Ok(())
}

pub async fn list(db: &mut Db, job: Option<&str>) -> Result<Vec<Listed>> {
    let sql =
        "SELECT job, cron, timezone, missed, given, rfc3339(next_at) AS next_at, rfc3339(last_at) AS last_at,
            last_outcome, last_execution, failure,
            (SELECT status FROM executions WHERE id = last_execution) AS last_status
        FROM schedules WHERE $1::text IS NULL OR job = $1 ORDER BY job";
    Ok(query_as(sql).bind(job.map(storable)).fetch_all(db).await?)
}

pub async fn due(db: &mut Db) -> Result<Vec<String>> {
    Ok(query_scalar("SELECT job FROM schedules WHERE next_at <= now() ORDER BY next_at")
        .fetch_all(db)
        .await?)
}

pub async fn lock(db: &mut Db, job: &str) -> Result<Option<Stored>> {
    let sql = "SELECT text, file, given, extract(epoch FROM next_at)::bigint AS next_at, failure
        FROM schedules WHERE job = $1 FOR UPDATE";
    Ok(query_as(sql).bind(storable(job)).fetch_optional(db).await?)
}

/// False if it is no longer due, or another coordinator has it.
pub async fn claim(db: &mut Db, job: &str) -> Result<bool> {
    let sql = "SELECT FROM schedules WHERE job = $1 AND next_at <= now() FOR UPDATE SKIP LOCKED";
    Ok(query(sql).bind(job).fetch_optional(db).await?.is_some())
}

pub async fn set_next(db: &mut Db, job: &str, next_at: Option<i64>) -> Result<()> {
    let sql = "UPDATE schedules SET next_at = to_timestamp($2::bigint) WHERE job = $1";
    query(sql).bind(job).bind(next_at).execute(db).await?;
    Ok(())
}

pub async fn note_firing(
    db: &mut Db,
    job: &str,
    at: i64,
    outcome: &str,
    execution: Option<i64>,
) -> Result<()> {
    let sql =
        "UPDATE schedules SET last_at = to_timestamp($2::bigint), last_outcome = $3, last_execution = $4
        WHERE job = $1";
    query(sql).bind(job).bind(at).bind(outcome).bind(execution).execute(db).await?;
    Ok(())
}

pub async fn set_failure(db: &mut Db, job: &str, failure: Option<&str>) -> Result<()> {
    let sql = "UPDATE schedules SET failure = $2 WHERE job = $1";
    query(sql).bind(job).bind(failure.map(storable)).execute(db).await?;
    Ok(())
}

pub async fn remove(db: &mut Db, job: &str) -> Result<()> {
    query("DELETE FROM schedules WHERE job = $1").bind(job).execute(db).await?;
    Ok(())
}

pub async fn waiting_executions(db: &mut Db, job: &str) -> Result<i64> {
    let sql = "SELECT count(*) FROM executions WHERE job = $1 AND ended_at IS NULL AND status = 'waiting'";
    Ok(query_scalar(sql).bind(job).fetch_one(db).await?)
}

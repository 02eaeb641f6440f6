use std::{collections::BTreeMap, time::Duration};

use batchline_model::{Failure, Status, Terms, Values, params::Given};
use sqlx::{FromRow, query, query_as, query_scalar};
use uuid::Uuid;

use super::{
    Db, Doc,
    history::{self, Removed},
    instances::Replay,
};
use crate::error::{Error, Result};

#[derive(Clone, FromRow)]
pub struct Execution {
    pub id: i64,
    pub instance: i64,
    pub job: String,
    pub definition: Vec<u8>,
    pub file: String,
    pub config: Option<String>,
    pub given: Doc<Given>,
    pub params: Doc<Values>,
    pub skip_limit: Option<i64>,
    pub scope: i64,
    #[sqlx(try_from = "String")]
    pub status: Status,
    /// By step, as the check found them.
    pub terms: Doc<BTreeMap<String, Terms>>,
    pub failure: Option<Doc<Failure>>,
    pub failed_step: Option<String>,
    pub created_at: String,
    pub started_at: Option<String>,
    pub ended_at: Option<String>,
    pub identity: Vec<u8>,
    pub now_micros: i64,
    pub inherited: Doc<Values>,
    pub replay: Option<Doc<Replay>>,
}

macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT e.id, e.instance, e.job, definition, file, config, given, params, skip_limit, scope, status, terms, failure,
                failed_step, rfc3339(created_at) AS created_at, rfc3339(started_at) AS started_at,
                rfc3339(ended_at) AS ended_at, identity, now_micros, inherited, replay
            FROM executions e JOIN instances i ON i.id = e.instance ",
            $rest
        )
    };
}

pub async fn last_of(db: &mut Db, execution: &Execution) -> Result<Execution> {
    let sql = "SELECT max(id) FROM executions WHERE instance = $1";
    let last: Option<i64> = query_scalar(sql).bind(execution.instance).fetch_one(&mut *db).await?;
    get(db, last.unwrap_or(execution.id)).await
}

pub async fn get(db: &mut Db, id: i64) -> Result<Execution> {
    find(db, select!("WHERE e.id = $1"), id).await
}

/// Every change to an execution, its steps or its plan is made under this lock.
pub async fn lock(db: &mut Db, id: i64) -> Result<Execution> {
    find(db, select!("WHERE e.id = $1 FOR NO KEY UPDATE OF e"), id).await
}

async fn find(db: &mut Db, sql: &'static str, id: i64) -> Result<Execution> {
    if let Some(execution) = query_as(sql).bind(id).fetch_optional(&mut *db).await? {
        return Ok(execution);
    }
    let Some(Removed { job, status, ended_at }) = history::removed(db, id).await? else {
        return Err(Error::no_execution(id));
    };
    let message =
        format!("execution {id} was removed; it was of job `{job}`, and ended {status} at {ended_at}");
    Err(Failure::invalid(message).advise("the coordinator's --retain says how long history is kept").into())
}

pub async fn lock_for_task(db: &mut Db, task: i64) -> Result<Execution> {
    let sql = select!(
        "WHERE e.id = (SELECT execution FROM tasks t JOIN step_executions s ON s.id = t.step_execution WHERE t.id = $1)
        FOR NO KEY UPDATE OF e"
    );
    query_as(sql).bind(task).fetch_optional(db).await?.ok_or_else(Error::stale)
}

pub async fn list(
    db: &mut Db,
    job: Option<&str>,
    status: Option<Status>,
    before: i64,
    limit: i64,
) -> Result<Vec<Execution>> {
    // Each order is one that only the filter's own index gives. With equalities, a plan made for a common
    // value would walk the whole history in search of a rare one.
    let sql = match (job, status) {
        (Some(_), Some(_)) => select!(
            "WHERE (e.job, status, e.id) < ($1, $2, $3) AND (e.job, status) >= ($1, $2)
            ORDER BY e.job DESC, status DESC, e.id DESC LIMIT $4"
        ),
        (Some(_), None) => {
            select!("WHERE (e.job, e.id) < ($1, $3) AND e.job >= $1 ORDER BY e.job DESC, e.id DESC LIMIT $4")
        }
        (None, Some(_)) => {
            select!(
                "WHERE (status, e.id) < ($2, $3) AND status >= $2 ORDER BY status DESC, e.id DESC LIMIT $4"
            )
        }
        (None, None) => select!("WHERE e.id < $3 ORDER BY e.id DESC LIMIT $4"),
    };
    Ok(query_as(sql)
        .bind(job)
        .bind(status.map(Status::as_str))
        .bind(before)
        .bind(limit)
        .fetch_all(db)
        .await?)
}

/// The execution that a request made, and whether it was its instance's first.
pub async fn made_by(db: &mut Db, request: Uuid) -> Result<Option<(i64, bool)>> {
    let sql = "SELECT id, NOT EXISTS (SELECT FROM executions WHERE instance = e.instance AND id < e.id)
        FROM executions e WHERE request = $1";
    Ok(query_as(sql).bind(request).fetch_optional(db).await?)
}

pub struct NewExecution<'a> {
    pub instance: i64,
    pub request: Uuid,
    pub job: &'a str,
    pub digest: &'a [u8],
    pub text: &'a str,
    pub file: &'a str,
    pub config: Option<&'a str>,
    pub given: &'a Given,
    pub params: &'a Values,
    pub skip_limit: Option<i64>,
    pub scope: i64,
}

pub async fn insert_waiting(db: &mut Db, new: NewExecution<'_>) -> Result<i64> {
    let sql = "WITH kept AS (INSERT INTO definitions VALUES ($4, $5) ON CONFLICT DO NOTHING)
        INSERT INTO executions (instance, request, job, definition, file, given, params, skip_limit, scope, config, status)
        VALUES ($1, $2, $3, $4, $6, $7, $8, $9, $10, $11, 'waiting') RETURNING id";
    let query =
        query_scalar(sql).bind(new.instance).bind(new.request).bind(new.job).bind(new.digest).bind(new.text);
    let query = query.bind(super::storable(new.file)).bind(Doc(new.given)).bind(Doc(new.params));
    Ok(query.bind(new.skip_limit).bind(new.scope).bind(new.config.map(super::storable)).fetch_one(db).await?)
}

pub async fn definition(db: &mut Db, digest: &[u8]) -> Result<String> {
    Ok(query_scalar("SELECT text FROM definitions WHERE digest = $1").bind(digest).fetch_one(db).await?)
}

/// Stores the fields that change while it lives.
pub async fn save(db: &mut Db, execution: &Execution) -> Result<()> {
    let sql = "UPDATE executions SET status = $2, params = $3, terms = $4, failure = $5, failed_step = $6,
            started_at = coalesce(started_at, CASE WHEN $2 = 'running' THEN clock_timestamp() END),
            ended_at = coalesce(ended_at, CASE WHEN NOT $7 THEN clock_timestamp() END)
        WHERE id = $1";
    let query = query(sql).bind(execution.id).bind(execution.status.as_str()).bind(&execution.params);
    let query = query.bind(&execution.terms).bind(&execution.failure).bind(&execution.failed_step);
    query.bind(execution.status.is_live()).execute(db).await?;
    Ok(())
}

pub async fn set_deadline(db: &mut Db, id: i64, from_now: Option<Duration>) -> Result<()> {
    let sql =
        "UPDATE executions SET deadline_at = clock_timestamp() + make_interval(secs => $2) WHERE id = $1";
    query(sql).bind(id).bind(from_now.map(|span| span.as_secs_f64())).execute(db).await?;
    Ok(())
}

/// `false` if it has been lifted meanwhile, as it is for `on_failure`.
pub async fn clear_passed_deadline(db: &mut Db, id: i64) -> Result<bool> {
    let sql = "UPDATE executions SET deadline_at = NULL WHERE id = $1 AND deadline_at < clock_timestamp()";
    Ok(query(sql).bind(id).execute(db).await?.rows_affected() == 1)
}

/// The executions of the same job that run, or have waited longer.
pub async fn ahead_of(db: &mut Db, execution: &Execution) -> Result<Vec<i64>> {
    let sql = "SELECT id FROM executions
        WHERE job = $1 AND ended_at IS NULL AND id <> $2 AND (status <> 'waiting' OR id < $2) ORDER BY id";
    Ok(query_scalar(sql).bind(&execution.job).bind(execution.id).fetch_all(db).await?)
}

/// The longest waiting execution of each job.
pub async fn first_waiting(db: &mut Db, scope: i64) -> Result<Vec<(String, i64)>> {
    let sql = "SELECT job, min(id) FROM executions WHERE ended_at IS NULL AND status = 'waiting' AND scope = $1 GROUP BY job";
    Ok(query_as(sql).bind(scope).fetch_all(db).await?)
}

pub async fn live(db: &mut Db, scope: i64) -> Result<Vec<i64>> {
    let sql = "SELECT id FROM executions WHERE ended_at IS NULL AND status <> 'waiting' AND scope = $1";
    Ok(query_scalar(sql).bind(scope).fetch_all(db).await?)
}

pub async fn overdue(db: &mut Db, scope: i64) -> Result<Vec<i64>> {
    let sql = "SELECT id FROM executions WHERE ended_at IS NULL AND scope = $1 AND deadline_at < now()";
    Ok(query_scalar(sql).bind(scope).fetch_all(db).await?)
}

/// Live executions of a `run` process that is gone, as its free lock shows.
pub async fn orphaned(db: &mut Db, own_scope: i64) -> Result<Vec<i64>> {
    let sql = "WITH local AS MATERIALIZED (SELECT id, scope FROM executions WHERE ended_at IS NULL AND scope NOT IN (0, $1))
        SELECT id FROM local WHERE pg_try_advisory_xact_lock_shared(scope)";
    Ok(query_scalar(sql).bind(own_scope).fetch_all(db).await?)
}

//! Who owns each task, and for how long.

use std::time::Duration;

use sqlx::{FromRow, query, query_as, query_scalar};
use uuid::Uuid;

use super::{
    Db,
    steps::{self, StepExecution},
    storable,
    tasks::Task,
};
use crate::error::{Error, Result};

/// Workers renew every second, so this is how long a frozen one keeps its tasks.
const LEASE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub task: i64,
    pub claim: Uuid,
}

#[derive(FromRow)]
pub struct Owned {
    #[sqlx(flatten)]
    pub task: Task,
    #[sqlx(flatten)]
    pub step: StepExecution,
}

/// Selects an [`Owned`] for each row of `owned`, which `$with` defines.
macro_rules! select_owned {
    ($with:literal) => {
        concat!(
            $with,
            " SELECT t.*, ",
            steps::columns!(),
            " FROM (SELECT id AS task, step_execution, kind, partition, position, chunks, place, attempt,
                failures AS task_failures, losses, worker_name FROM owned) t
            JOIN step_executions ON id = step_execution"
        )
    };
}

/// Asking again with the same claim gives the same answer, for as long as it owns the task. A task outside the
/// window is not to be had, so a late message cannot get round a backoff or a cap.
///
/// It is a transaction of its own, which does not wait for the disk. The step is as the statement first saw it,
/// so the claim fails if another attempt has had the task since.
pub async fn claim(db: &mut Db, attempt: Attempt, worker: Uuid, worker_name: &str) -> Result<Owned> {
    let sql = select_owned!(
        "WITH seen AS MATERIALIZED (SELECT attempt AS seen FROM tasks WHERE id = $1),
        owned AS (
            UPDATE tasks SET attempt = attempt + (state = 'ready')::int, state = 'running', claim = $2, worker = $3,
                worker_name = $4, lease_until = now() + make_interval(secs => $5), waiting_for = NULL
            FROM seen WHERE id = $1 AND CASE state
                WHEN 'ready' THEN published_at IS NOT NULL AND attempt = seen AND claim IS DISTINCT FROM $2
                ELSE state = 'running' AND claim = $2 END
            RETURNING tasks.*, set_config('synchronous_commit', 'off', true))"
    );
    let query = query_as(sql).bind(attempt.task).bind(attempt.claim).bind(worker).bind(storable(worker_name));
    query.bind(LEASE.as_secs_f64()).fetch_optional(db).await?.ok_or_else(Error::stale)
}

pub async fn owned(db: &mut Db, attempt: Attempt) -> Result<Owned> {
    let sql = select_owned!(
        "WITH owned AS (SELECT * FROM tasks WHERE id = $1 AND claim = $2 AND state = 'running')"
    );
    query_as(sql).bind(attempt.task).bind(attempt.claim).fetch_optional(db).await?.ok_or_else(Error::stale)
}

pub async fn announce_span(db: &mut Db, attempt: Attempt, (low, high): (i64, i64)) -> Result<()> {
    let sql =
        "UPDATE tasks SET key_low = $3, key_high = $4 WHERE id = $1 AND claim = $2 AND state = 'running'";
    query(sql).bind(attempt.task).bind(attempt.claim).bind(low).bind(high).execute(db).await?;
    Ok(())
}

pub async fn park(db: &mut Db, attempt: Attempt, parked: bool) -> Result<()> {
    let sql = "UPDATE tasks SET parked = $3 WHERE id = $1 AND claim = $2 AND state = 'running'";
    let updated = query(sql).bind(attempt.task).bind(attempt.claim).bind(parked).execute(db).await?;
    if updated.rows_affected() == 1 { Ok(()) } else { Err(Error::stale()) }
}

#[derive(FromRow)]
pub struct Order {
    pub claim: Uuid,
    pub abort: bool,
    pub wind_down: bool,
}

/// Never waits for a lock: a task that is passed over is renewed by the next beat.
pub async fn renew(db: &mut Db, held: &[(Attempt, Option<String>)]) -> Result<Vec<Order>> {
    let sql = "WITH held AS (SELECT * FROM unnest($1::bigint[], $2::uuid[], $3::text[]) AS held (id, claim, waiting_for)),
        free AS (SELECT h.* FROM held h JOIN tasks t USING (id, claim) WHERE state = 'running' FOR NO KEY UPDATE OF t SKIP LOCKED),
        renewed AS (
            UPDATE tasks t SET lease_until = now() + make_interval(secs => $4), waiting_for = free.waiting_for
            FROM free WHERE t.id = free.id)
        SELECT h.claim, t.id IS NULL OR (kind <> 'close' AND abort_at <= now()) IS TRUE AS abort,
            (kind <> 'close' AND ending IS NOT NULL) IS TRUE AS wind_down
        FROM held h LEFT JOIN tasks t ON t.id = h.id AND t.claim = h.claim AND state = 'running'
            LEFT JOIN step_executions s ON s.id = t.step_execution";
    let (tasks, claims): (Vec<_>, Vec<_>) =
        held.iter().map(|(attempt, _)| (attempt.task, attempt.claim)).unzip();
    let waits: Vec<_> = held.iter().map(|(_, wait)| wait.as_deref().map(storable)).collect();
    Ok(query_as(sql).bind(tasks).bind(claims).bind(waits).bind(LEASE.as_secs_f64()).fetch_all(db).await?)
}

macro_rules! if_expired {
    ($before:literal, $after:literal) => {
        concat!(
            $before,
            " AND t.state = 'running' AND least(lease_until, (SELECT dead_at FROM workers WHERE id = t.worker)) < now() ",
            $after
        )
    };
}

pub async fn expired(db: &mut Db, scope: i64) -> Result<Vec<Attempt>> {
    let sql = if_expired!(
        "SELECT t.id, claim FROM step_executions s JOIN tasks t ON t.step_execution = s.id
        WHERE ended_at IS NULL AND scope = $1 AND published_at IS NOT NULL",
        ""
    );
    let found: Vec<(i64, Uuid)> = query_as(sql).bind(scope).fetch_all(db).await?;
    Ok(found.into_iter().map(|(task, claim)| Attempt { task, claim }).collect())
}

pub async fn lock_if_expired(db: &mut Db, task: i64) -> Result<bool> {
    let sql = if_expired!("SELECT id FROM tasks t WHERE id = $1", "FOR UPDATE");
    Ok(query(sql).bind(task).fetch_optional(db).await?.is_some())
}

pub async fn dead_among(db: &mut Db, claims: &[Uuid]) -> Result<Vec<Uuid>> {
    let sql = "SELECT unnest($1::uuid[]) EXCEPT SELECT claim FROM tasks WHERE published_at IS NOT NULL AND state = 'running'";
    Ok(query_scalar(sql).bind(claims).fetch_all(db).await?)
}

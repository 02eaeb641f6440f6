//! Tasks, their leases, and the outbox that they double as.

use std::time::Duration;

use batchline_model::{Failure, retry::Setbacks};
use batchline_proto::Class;
use serde::Serialize;
use sqlx::{FromRow, query, query_as, query_scalar, types::Json};
use uuid::Uuid;

use super::{Db, Doc, Position, steps::StepExecution, storable};
use crate::error::{Error, Result};

/// Workers renew every second, so this is how long a frozen one keeps its tasks.
const LEASE: Duration = Duration::from_secs(15);
const FAILURES_LISTED_MAX: i64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, sqlx::Type)]
#[serde(rename_all = "snake_case")]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum Kind {
    Check,
    Open,
    Verify,
    Split,
    Chunk,
    Call,
    Close,
}

impl Kind {
    pub fn class(self) -> Class {
        if matches!(self, Kind::Chunk | Kind::Call) { Class::Work } else { Class::Control }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum State {
    Ready,
    Running,
    Failed,
}

#[derive(Clone, Copy, Debug)]
pub struct Attempt {
    pub task: i64,
    pub claim: Uuid,
}

#[derive(Clone, FromRow)]
pub struct Task {
    pub id: i64,
    pub step_execution: i64,
    pub kind: Kind,
    pub partition: Option<i64>,
    pub position: Position,
    pub chunks: Vec<i64>,
    pub place: Option<String>,
    pub attempt: i32,
    failures: i32,
    losses: i32,
    pub worker_name: Option<String>,
}

impl Task {
    pub fn setbacks(&self) -> Setbacks {
        Setbacks { failures: self.failures as u32, losses: self.losses as u32 }
    }

    pub fn set_setbacks(&mut self, setbacks: Setbacks) {
        (self.failures, self.losses) = (setbacks.failures as i32, setbacks.losses as i32);
    }
}

#[derive(Serialize)]
pub struct NewTask {
    pub kind: Kind,
    pub partition: Option<i64>,
    pub position: Position,
    pub chunks: Vec<i64>,
    pub place: Option<String>,
    pub delay_seconds: f64,
    pub waiting_for: Option<String>,
}

impl NewTask {
    pub fn new(kind: Kind) -> NewTask {
        let (partition, position, chunks, place, waiting_for) = Default::default();
        NewTask { kind, partition, position, chunks, place, delay_seconds: 0.0, waiting_for }
    }
}

pub async fn add(db: &mut Db, step_execution: i64, tasks: &[NewTask]) -> Result<()> {
    let sql = "INSERT INTO tasks (step_execution, kind, partition, position, chunks, place, waiting_for, due_at)
        SELECT $1, kind, partition, position, chunks, place, waiting_for, now() + make_interval(secs => delay_seconds)
        FROM jsonb_to_recordset($2) AS new
            (kind text, partition bigint, position bigint[], chunks bigint[], place text, waiting_for text, delay_seconds float8)";
    query(sql).bind(step_execution).bind(Json(tasks)).execute(db).await?;
    Ok(())
}

/// Asking again with the same claim gives the same answer. A task outside the window is not to be had, so
/// a late message cannot get round a backoff or a cap.
pub async fn claim(db: &mut Db, attempt: Attempt, worker: Uuid, worker_name: &str) -> Result<Task> {
    let sql = "UPDATE tasks SET attempt = attempt + (state = 'ready')::int, state = 'running', claim = $2, worker = $3,
            worker_name = $4, lease_until = now() + make_interval(secs => $5), waiting_for = NULL
        WHERE id = $1 AND CASE state WHEN 'ready' THEN published_at IS NOT NULL ELSE state = 'running' AND claim = $2 END
        RETURNING *";
    let query = query_as(sql).bind(attempt.task).bind(attempt.claim).bind(worker).bind(storable(worker_name));
    query.bind(LEASE.as_secs_f64()).fetch_optional(db).await?.ok_or_else(Error::stale)
}

pub async fn owned(db: &mut Db, attempt: Attempt) -> Result<Task> {
    let sql = "SELECT * FROM tasks WHERE id = $1 AND claim = $2 AND state = 'running'";
    query_as(sql).bind(attempt.task).bind(attempt.claim).fetch_optional(db).await?.ok_or_else(Error::stale)
}

pub async fn remove(db: &mut Db, task: i64) -> Result<()> {
    query("DELETE FROM tasks WHERE id = $1").bind(task).execute(db).await?;
    Ok(())
}

/// `cause`, if any, is shown as what the retry follows.
pub async fn make_ready(db: &mut Db, task: &Task, delay: Duration, cause: Option<String>) -> Result<()> {
    let sql = "UPDATE tasks SET state = 'ready', lease_until = NULL, published_at = NULL, failures = $2, losses = $3,
            parked = false,
            due_at = due, waiting_for = 'a retry at ' || rfc3339(due) || ', after: ' || $5
        FROM (SELECT now() + make_interval(secs => $4) AS due) retry WHERE id = $1";
    let query = query(sql).bind(task.id).bind(task.failures).bind(task.losses).bind(delay.as_secs_f64());
    query.bind(cause.as_deref().map(storable)).execute(db).await?;
    Ok(())
}

/// Also drops the ready tasks that the failure holds back.
pub async fn fail(db: &mut Db, step: &StepExecution, task: &Task, failure: &Failure) -> Result<()> {
    let sql = "WITH held_back AS (
            DELETE FROM tasks WHERE step_execution = $3 AND state = 'ready' AND position > $4
                AND position < coalesce((SELECT position FROM partitions WHERE id = $5), '{}') || 9223372036854775807)
        UPDATE tasks SET state = 'failed', lease_until = NULL, published_at = NULL, waiting_for = NULL, failure = $2
        WHERE id = $1";
    let query = query(sql).bind(task.id).bind(Doc(failure)).bind(step.id).bind(&task.position);
    query.bind(task.partition.filter(|_| !step.ordered)).execute(db).await?;
    Ok(())
}

/// Whether an earlier task has failed: in the same partition, or anywhere if commits are ordered.
pub async fn is_held_back(db: &mut Db, step: &StepExecution, task: &Task) -> Result<bool> {
    let sql = if step.ordered {
        "SELECT EXISTS (SELECT FROM tasks WHERE step_execution = $1 AND state = 'failed' AND position < $3)"
    } else {
        "SELECT EXISTS (SELECT FROM tasks WHERE step_execution = $1 AND state = 'failed' AND partition = $2 AND (position < $3) IS TRUE)"
    };
    Ok(query_scalar(sql).bind(step.id).bind(task.partition).bind(&task.position).fetch_one(db).await?)
}

pub async fn count_failed(db: &mut Db, step_execution: i64) -> Result<i64> {
    let sql = "SELECT count(*) FROM tasks WHERE step_execution = $1 AND state = 'failed'";
    Ok(query_scalar(sql).bind(step_execution).fetch_one(db).await?)
}

pub async fn drop_ready(db: &mut Db, step_execution: i64) -> Result<()> {
    query("DELETE FROM tasks WHERE step_execution = $1 AND state = 'ready'")
        .bind(step_execution)
        .execute(db)
        .await?;
    Ok(())
}

/// Looks from the far end, since the near one is littered with the index entries of finished tasks.
pub async fn any_open(db: &mut Db, step_execution: i64) -> Result<bool> {
    let sql =
        "SELECT id FROM tasks WHERE step_execution = $1 AND state <> 'failed' ORDER BY position DESC LIMIT 1";
    Ok(query(sql).bind(step_execution).fetch_optional(db).await?.is_some())
}

/// Removes every task, and gives the first failure of each partition, in input order.
pub async fn clear(db: &mut Db, step_execution: i64) -> Result<Vec<Failure>> {
    let sql = "WITH gone AS (DELETE FROM tasks WHERE step_execution = $1 RETURNING partition, position, failure)
        SELECT failure FROM (
            SELECT DISTINCT ON (partition) * FROM gone WHERE failure IS NOT NULL ORDER BY partition, position) first
        ORDER BY position LIMIT $2";
    let failures: Vec<Doc<Failure>> =
        query_scalar(sql).bind(step_execution).bind(FAILURES_LISTED_MAX).fetch_all(db).await?;
    Ok(failures.into_iter().map(|failure| failure.0).collect())
}

/// Moves a splitter past the cuts that it has made, and counts the tasks before it, up to `enough`.
pub async fn move_splitter(db: &mut Db, task: &Task, position: &Position, enough: i64) -> Result<i64> {
    let sql = "WITH moved AS (UPDATE tasks SET position = $3, failures = 0, losses = 0 WHERE id = $1)
        SELECT count(*) FROM (SELECT FROM tasks WHERE step_execution = $2 AND position < $3 AND state <> 'failed' LIMIT $4) before";
    Ok(query_scalar(sql)
        .bind(task.id)
        .bind(task.step_execution)
        .bind(position)
        .bind(enough)
        .fetch_one(db)
        .await?)
}

#[derive(Clone, Copy, Debug, FromRow)]
pub struct Earlier {
    pub state: State,
    pub key_low: Option<i64>,
    pub key_high: Option<i64>,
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

pub async fn earlier(db: &mut Db, task: &Task) -> Result<Vec<Earlier>> {
    let sql = "SELECT state, key_low, key_high FROM tasks WHERE step_execution = $1 AND position < $2";
    Ok(query_as(sql).bind(task.step_execution).bind(&task.position).fetch_all(db).await?)
}

pub async fn waits(db: &mut Db, step_execution: i64) -> Result<Vec<String>> {
    let sql = "SELECT waiting_for FROM (SELECT waiting_for FROM tasks WHERE step_execution = $1 ORDER BY position LIMIT 64) first
        WHERE waiting_for IS NOT NULL LIMIT 3";
    Ok(query_scalar(sql).bind(step_execution).fetch_all(db).await?)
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

//! The work that a step has left.

use std::time::Duration;

use batchline_model::{Failure, retry::Setbacks};
use batchline_proto::Class;
use serde::{Deserialize, Serialize};
use sqlx::{FromRow, query, query_scalar, types::Json};

use super::{Db, Doc, Position, attempts::Attempt, steps::StepExecution, storable};
use crate::error::{Error, Result};

const FAILURES_LISTED_MAX: i64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, sqlx::Encode, sqlx::Decode)]
#[serde(rename_all = "snake_case")]
#[sqlx(rename_all = "snake_case")]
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Ready,
    Running,
    Failed,
}

#[derive(Clone, FromRow)]
pub struct Task {
    #[sqlx(rename = "task")]
    pub id: i64,
    pub step_execution: i64,
    pub kind: Kind,
    pub partition: Option<i64>,
    pub position: Position,
    pub chunks: Vec<i64>,
    pub place: Option<String>,
    pub attempt: i32,
    #[sqlx(rename = "task_failures")]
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
    if tasks.is_empty() {
        return Ok(());
    }
    let sql = "INSERT INTO tasks (step_execution, kind, partition, position, chunks, place, waiting_for, due_at)
        SELECT $1, kind, partition, position, chunks, place, waiting_for, now() + make_interval(secs => delay_seconds)
        FROM jsonb_to_recordset($2) AS new
            (kind text, partition bigint, position bigint[], chunks bigint[], place text, waiting_for text, delay_seconds float8)";
    query(sql).bind(step_execution).bind(Json(tasks)).execute(db).await?;
    Ok(())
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

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Earlier {
    pub state: State,
    pub key_low: Option<i64>,
    pub key_high: Option<i64>,
}

/// `None` if the step is ending, since tasks that were never done have then been dropped.
pub async fn earlier(db: &mut Db, attempt: Attempt) -> Result<Option<Vec<Earlier>>> {
    let sql = "SELECT CASE WHEN ending IS NULL THEN array_to_json(ARRAY(
            SELECT json_build_object('state', state, 'key_low', key_low, 'key_high', key_high)
            FROM tasks WHERE step_execution = s.id AND position < own.position)) END
        FROM tasks own JOIN step_executions s ON s.id = own.step_execution
        WHERE own.id = $1 AND claim = $2 AND state = 'running'";
    let query = query_scalar::<_, Option<Json<_>>>(sql).bind(attempt.task).bind(attempt.claim);
    Ok(query.fetch_optional(db).await?.ok_or_else(Error::stale)?.map(|earlier| earlier.0))
}

pub async fn waits(db: &mut Db, step_execution: i64) -> Result<Vec<String>> {
    let sql = "SELECT waiting_for FROM (SELECT waiting_for FROM tasks WHERE step_execution = $1 ORDER BY position LIMIT 64) first
        WHERE waiting_for IS NOT NULL LIMIT 3";
    Ok(query_scalar(sql).bind(step_execution).fetch_all(db).await?)
}

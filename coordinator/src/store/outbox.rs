//! The ready tasks, as the dispatcher sees them.

use batchline_model::retry::LOSSES_TO_RUN_ALONE;
use batchline_proto::TaskMessage;
use sqlx::{FromRow, query, query_as};

use super::{Db, tasks::Kind, workers::SILENCE_MAX};
use crate::error::Result;

/// One of the first few tasks of a running step, or one that is in flight, with the facts of its step.
#[derive(Clone, Debug, FromRow)]
pub struct Candidate {
    pub step_execution: i64,
    pub pool: String,
    /// Of all the live workers in the pool.
    pub slots: i64,
    pub ordered: bool,
    pub concurrency: Option<i32>,
    /// The named resources whose limits bind it.
    pub uses: Vec<String>,
    /// Those whose limits count its calls, which it asks for itself.
    pub called: Vec<String>,
    pub id: i64,
    pub kind: Kind,
    pub parked: bool,
    pub due: bool,
    /// Published or running.
    pub in_flight: bool,
    /// How long it has been published and not claimed.
    pub unclaimed_seconds: Option<f64>,
}

/// By step, and then in input order.
pub async fn candidates(db: &mut Db, scope: i64) -> Result<Vec<Candidate>> {
    let sql = "WITH pools AS MATERIALIZED (
            SELECT pool, sum(slots) AS slots FROM workers
            WHERE scope = $1 AND seen_at > now() - make_interval(secs => $2) GROUP BY pool)
        SELECT s.id AS step_execution, s.pool, coalesce(slots, 0) AS slots, ordered, concurrency, t.id, kind,
            CASE kind WHEN 'split' THEN reader_uses ELSE uses END AS uses, called, parked,
            due_at <= clock_timestamp() AS due, published_at IS NOT NULL AS in_flight,
            CASE WHEN state = 'ready' THEN date_part('epoch', now() - published_at) END AS unclaimed_seconds
        FROM step_executions s LEFT JOIN pools USING (pool) CROSS JOIN LATERAL (
            (SELECT id, kind, position, state, due_at, published_at, parked FROM tasks
                WHERE step_execution = s.id AND state <> 'failed' AND published_at IS NULL
                ORDER BY position LIMIT 2 * coalesce(slots, 0) + 4)
            UNION ALL
            SELECT id, kind, position, state, due_at, published_at, parked FROM tasks
                WHERE step_execution = s.id AND published_at IS NOT NULL) t
        WHERE s.ended_at IS NULL AND s.scope = $1 ORDER BY s.id, position";
    Ok(query_as(sql).bind(scope).bind(SILENCE_MAX.as_secs_f64()).fetch_all(db).await?)
}

#[derive(FromRow)]
pub struct Marked {
    id: i64,
    pub kind: Kind,
    pub pool: String,
    losses: i32,
    job: String,
    step: Option<String>,
    label: Option<String>,
    place: Option<String>,
}

impl From<Marked> for TaskMessage {
    fn from(task: Marked) -> TaskMessage {
        TaskMessage {
            task: task.id,
            alone: task.losses as u32 >= LOSSES_TO_RUN_ALONE,
            job: task.job,
            step: task.step.unwrap_or_default(),
            partition: task.label.unwrap_or_default(),
            chunk: task.place.unwrap_or_default(),
        }
    }
}

/// In the order of `ids`. Never waits for a lock: a task that is passed over is found by the next pass.
pub async fn mark_published(db: &mut Db, ids: &[i64]) -> Result<Vec<Marked>> {
    let sql = "WITH free AS (
            SELECT id FROM tasks WHERE id = ANY($1) AND state = 'ready' AND due_at <= clock_timestamp()
            FOR NO KEY UPDATE SKIP LOCKED),
        marked AS (UPDATE tasks t SET published_at = now() FROM free WHERE t.id = free.id RETURNING t.*)
        SELECT t.id, kind, pool, losses, job, step, label, place
        FROM marked t JOIN step_executions s ON s.id = t.step_execution JOIN executions e ON e.id = s.execution
            LEFT JOIN partitions p ON p.id = t.partition
        ORDER BY array_position($1, t.id)";
    Ok(query_as(sql).bind(ids).fetch_all(db).await?)
}

pub async fn unmark(db: &mut Db, ids: &[i64]) -> Result<()> {
    let sql = "UPDATE tasks SET published_at = NULL
        WHERE id IN (SELECT id FROM tasks WHERE id = ANY($1) AND state = 'ready' FOR NO KEY UPDATE SKIP LOCKED)";
    query(sql).bind(ids).execute(db).await?;
    Ok(())
}

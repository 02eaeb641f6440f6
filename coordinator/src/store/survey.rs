//! What monitoring asks. No answer's cost grows with the history.

use sqlx::{FromRow, query_as};

use super::Db;
use crate::error::Result;

/// More than any pool has slots. It bounds the cost of a step with very many tasks.
const WAITING_COUNTED_MAX: i64 = 10_000;

/// The tasks of one running step.
#[derive(Clone, Debug, Default, FromRow)]
pub struct Load {
    pub pool: String,
    pub ordered: bool,
    pub concurrency: Option<i32>,
    pub uses: Vec<String>,
    pub called: Vec<String>,
    /// Chunks and calls in a worker's hands.
    pub running: i64,
    /// Those among them that only wait for their turn, or for a limit.
    pub parked: i64,
    /// Chunks and calls that could begin now.
    pub due: i64,
    /// The other kinds of task, which have slots of their own.
    pub control_running: i64,
    pub control_due: i64,
    pub oldest_wait_seconds: f64,
}

pub async fn loads(db: &mut Db, scope: i64) -> Result<Vec<Load>> {
    let sql = "SELECT pool, ordered, concurrency, uses, called, counted.* FROM step_executions s CROSS JOIN LATERAL (
            SELECT count(*) FILTER (WHERE is_work AND is_running) AS running,
                count(*) FILTER (WHERE is_work AND is_running AND parked) AS parked,
                count(*) FILTER (WHERE is_work AND NOT is_running) AS due,
                count(*) FILTER (WHERE NOT is_work AND is_running) AS control_running,
                count(*) FILTER (WHERE NOT is_work AND NOT is_running) AS control_due,
                coalesce(date_part('epoch', now() - min(greatest(due_at, s.started_at)) FILTER (WHERE NOT is_running)), 0)
                    AS oldest_wait_seconds
            FROM (SELECT kind IN ('chunk', 'call') AS is_work, state = 'running' AS is_running, parked, due_at FROM (
                (SELECT kind, state, parked, due_at FROM tasks
                    WHERE step_execution = s.id AND state = 'ready' AND published_at IS NULL AND due_at <= now()
                    ORDER BY position LIMIT $2)
                UNION ALL
                SELECT kind, state, parked, due_at FROM tasks WHERE step_execution = s.id AND published_at IS NOT NULL) found) t
        ) counted WHERE s.ended_at IS NULL AND s.scope = $1 ORDER BY s.id";
    Ok(query_as(sql).bind(scope).bind(WAITING_COUNTED_MAX).fetch_all(db).await?)
}

#[derive(FromRow)]
pub struct Standing {
    pub job: String,
    /// In Unix seconds.
    pub last_success: Option<f64>,
    /// Of its newest execution that has ended.
    pub last_status: Option<String>,
    pub running: i64,
    pub waiting: i64,
}

/// The first jobs by name. It skips through an index from one name to the next.
pub async fn jobs(db: &mut Db, limit: i64) -> Result<Vec<Standing>> {
    let sql = "WITH RECURSIVE names (job) AS (
            (SELECT job FROM instances ORDER BY job LIMIT 1)
            UNION ALL
            SELECT (SELECT job FROM instances WHERE job > names.job ORDER BY job LIMIT 1) FROM names WHERE job IS NOT NULL)
        SELECT n.job, live.*, date_part('epoch', success.completed_at) AS last_success,
            -- As a range, which only the index on both columns can serve in order.
            (SELECT CASE WHEN id < success.removed THEN 'completed' ELSE status END
                FROM executions WHERE job >= n.job AND job <= n.job AND ended_at IS NOT NULL
                ORDER BY job DESC, id DESC LIMIT 1) AS last_status
        FROM (SELECT job FROM names WHERE job IS NOT NULL LIMIT $1) n CROSS JOIN LATERAL (
            SELECT count(*) FILTER (WHERE status <> 'waiting') AS running, count(*) FILTER (WHERE status = 'waiting') AS waiting
            FROM executions WHERE job = n.job AND ended_at IS NULL) live
        -- Retention keeps an old failure, but not the success that followed it.
        LEFT JOIN LATERAL (
            SELECT completed_at, (SELECT max(id) FROM removed_executions WHERE instance = i.id) AS removed
            FROM instances i WHERE job = n.job AND outputs IS NOT NULL ORDER BY completed_at DESC LIMIT 1) success ON true";
    Ok(query_as(sql).bind(limit).fetch_all(db).await?)
}

//! A clean-up has a worker drop what a step run left in its target. It is a step execution that no view shows,
//! with one task, so it is dispatched and leased like any other. It goes when it ends.

use std::time::Duration;

use sqlx::{FromRow, query, query_as, query_scalar};
use uuid::Uuid;

use super::{
    Db, Doc,
    steps::Ledger,
    tasks::{self, Kind, NewTask},
};
use crate::error::Result;

/// Enough for a pool that is scaled to nothing to start a worker.
const TIME_MAX: Duration = Duration::from_mins(5);

/// A step run that began its work, did not complete and will never be resumed.
#[derive(FromRow)]
pub struct Leftover {
    pub instance: i64,
    pub run: Uuid,
    /// The last that worked on it.
    step_execution: i64,
    pub pool: String,
    pub is_under_way: bool,
}

/// Of these, the instances that no one else is cleaning up after or removing.
pub async fn lock_instances(db: &mut Db, instances: &[i64]) -> Result<Vec<i64>> {
    let sql = "SELECT id FROM instances WHERE id = ANY($1) FOR NO KEY UPDATE SKIP LOCKED";
    Ok(query_scalar(sql).bind(instances).fetch_all(db).await?)
}

/// The instance, and the one that it has replaced.
pub async fn with_predecessor(db: &mut Db, instance: i64) -> Result<Vec<i64>> {
    let sql = "SELECT other.id FROM instances i JOIN instances other USING (job, identity)
        WHERE i.id = $1 AND other.serial BETWEEN i.serial - 1 AND i.serial";
    Ok(query_scalar(sql).bind(instance).fetch_all(db).await?)
}

pub async fn leftovers(db: &mut Db, instances: &[i64]) -> Result<Vec<Leftover>> {
    let sql =
        "SELECT r.instance, r.id AS run, last.id AS step_execution, last.pool, last.cleanup AS is_under_way
        FROM step_runs r CROSS JOIN LATERAL (
            SELECT id, pool, status, cleanup FROM step_executions
            WHERE step_run = r.id AND phase <> 'opening' AND status <> 'not_started' AND ended_in IS NULL
            ORDER BY id DESC LIMIT 1) last
        WHERE r.instance = ANY($1) AND last.status <> 'completed'
            AND (last.cleanup OR NOT r.cleaned AND (NOT r.current OR is_closed(r.instance)))";
    Ok(query_as(sql).bind(instances).fetch_all(db).await?)
}

/// What the cluster ran is left to the cluster, whose workers have the resources.
pub async fn start(db: &mut Db, leftover: &Leftover, scope: i64) -> Result<()> {
    let sql = "INSERT INTO step_executions
            (execution, step_run, step, pool, uses, called, bound, scope, ledger, cleanup, status, phase, abort_at)
        SELECT execution, step_run, step, pool, uses, called, bound, CASE scope WHEN 0 THEN 0 ELSE $2 END, $3, true,
            'running', 'closing', now() + make_interval(secs => $4)
        FROM step_executions WHERE id = $1 RETURNING id";
    let query = query_scalar(sql).bind(leftover.step_execution).bind(scope).bind(Doc(Ledger::default()));
    let id = query.bind(TIME_MAX.as_secs_f64()).fetch_one(&mut *db).await?;
    tasks::add(db, id, &[NewTask::new(Kind::Close)]).await
}

pub async fn try_no_more(db: &mut Db, run: Uuid) -> Result<()> {
    query("UPDATE step_runs SET cleaned = true WHERE id = $1").bind(run).execute(db).await?;
    Ok(())
}

/// Gives the step's name, unless the clean-up had ended before.
pub async fn end(db: &mut Db, id: i64) -> Result<Option<String>> {
    tasks::clear(db, id).await?;
    let sql = "DELETE FROM step_executions WHERE id = $1 AND cleanup RETURNING step";
    Ok(query_scalar(sql).bind(id).fetch_optional(db).await?)
}

#[derive(FromRow)]
pub struct Cleanup {
    pub id: i64,
    pub execution: i64,
    pub pool: String,
}

pub async fn under_way(db: &mut Db, scope: i64) -> Result<Vec<Cleanup>> {
    let sql = "SELECT id, execution, pool FROM step_executions WHERE cleanup AND scope = $1";
    Ok(query_as(sql).bind(scope).fetch_all(db).await?)
}

/// Those whose time is up, or whose process is gone.
pub async fn stranded(db: &mut Db, own_scope: i64) -> Result<Vec<Cleanup>> {
    let sql = "WITH cleanups AS MATERIALIZED (SELECT id, execution, pool, scope, abort_at FROM step_executions WHERE cleanup)
        SELECT id, execution, pool FROM cleanups
        WHERE CASE WHEN abort_at < now() THEN true WHEN scope NOT IN (0, $1) THEN pg_try_advisory_xact_lock_shared(scope) END";
    Ok(query_as(sql).bind(own_scope).fetch_all(db).await?)
}

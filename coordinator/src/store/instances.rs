use batchline_model::Values;
use serde::{Deserialize, Serialize};
use sqlx::{FromRow, query, query_as, query_scalar};

use super::{Db, Doc};
use crate::error::Result;

#[derive(FromRow)]
pub struct Instance {
    pub id: i64,
    pub serial: i32,
    pub is_completed: bool,
    pub last_execution: i64,
}

/// What makes an instance a replay.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replay {
    pub of_execution: i64,
    pub of_run: uuid::Uuid,
    pub step: String,
    /// As the step had them.
    pub bound: Values,
}

pub struct NewInstance<'a> {
    pub job: &'a str,
    pub identity: &'a [u8],
    pub serial: i32,
    /// The present, if not given.
    pub now_micros: Option<i64>,
    pub inherited: &'a Values,
    pub open_ended: Option<&'a [String]>,
    pub replay: Option<&'a Replay>,
}

pub async fn newest(db: &mut Db, job: &str, identity: &[u8]) -> Result<Option<Instance>> {
    let sql = "SELECT id, serial, completed_at IS NOT NULL AS is_completed,
            coalesce((SELECT max(id) FROM executions WHERE instance = i.id),
                (SELECT max(id) FROM removed_executions WHERE instance = i.id)) AS last_execution
        FROM instances i WHERE job = $1 AND identity = $2 ORDER BY serial DESC LIMIT 1";
    Ok(query_as(sql).bind(job).bind(identity).fetch_optional(db).await?)
}

/// The identity of the job's newest instance that only these inherited parameters identify, if that can still run.
pub async fn unfinished_open_ended(db: &mut Db, job: &str, names: &[String]) -> Result<Option<Vec<u8>>> {
    let sql = "SELECT identity FROM (SELECT * FROM instances WHERE job = $1 AND open_ended = $2 ORDER BY id DESC LIMIT 1) newest
        WHERE completed_at IS NULL AND NOT is_closed(id)";
    Ok(query_scalar(sql).bind(job).bind(names).fetch_optional(db).await?)
}

pub async fn insert(db: &mut Db, new: NewInstance<'_>) -> Result<i64> {
    let sql =
        "INSERT INTO instances (job, identity, serial, now_micros, inherited, replay, replay_of, open_ended)
        VALUES ($1, $2, $3, coalesce($4, (extract(epoch FROM clock_timestamp()) * 1e6)::bigint), $5, $6,
            (SELECT instance FROM executions WHERE id = $7), $8)
        RETURNING id";
    let query = query_scalar(sql).bind(new.job).bind(new.identity).bind(new.serial).bind(new.now_micros);
    let query = query.bind(Doc(new.inherited)).bind(new.replay.map(Doc));
    Ok(query.bind(new.replay.map(|replay| replay.of_execution)).bind(new.open_ended).fetch_one(db).await?)
}

/// The parameters and step values of the job's last completed instance.
pub async fn last_outputs(db: &mut Db, job: &str) -> Result<Values> {
    let sql = "SELECT outputs FROM instances WHERE job = $1 AND outputs IS NOT NULL ORDER BY completed_at DESC LIMIT 1";
    let outputs: Option<Doc<Values>> = query_scalar(sql).bind(job).fetch_optional(db).await?;
    Ok(outputs.unwrap_or_default().0)
}

/// Refused, with `false`, once a step has begun under the earlier values.
pub async fn inherit_if_unstarted(db: &mut Db, id: i64, inherited: &Values) -> Result<bool> {
    let sql = "UPDATE instances SET inherited = $2
        WHERE id = $1 AND NOT EXISTS (SELECT FROM step_runs WHERE instance = $1)";
    Ok(query(sql).bind(id).bind(Doc(inherited)).execute(db).await?.rows_affected() == 1)
}

pub async fn complete(db: &mut Db, id: i64, outputs: &Values) -> Result<()> {
    let sql = "UPDATE instances SET outputs = $2, completed_at = clock_timestamp() WHERE id = $1";
    query(sql).bind(id).bind(Doc(outputs)).execute(db).await?;
    Ok(())
}

//! The calls that attempts may have under way.

use sqlx::{FromRow, query, query_as};
use uuid::Uuid;

use super::{Db, Position};
use crate::error::Result;

#[derive(Clone, Debug, Default, PartialEq, FromRow)]
pub struct Hold {
    pub claim: Uuid,
    pub task: i64,
    pub step_execution: i64,
    pub lane: i64,
    pub position: Position,
    pub at_once: i64,
    pub wanted: i64,
    pub held: i64,
}

/// Drops those whose attempts have ended, and gives the rest.
pub async fn on(db: &mut Db, resource: &str) -> Result<Vec<Hold>> {
    let sql = "WITH live AS (
            SELECT h.*, step_execution, position FROM holds h JOIN tasks t ON t.id = h.task AND t.claim = h.claim
            WHERE resource = $1 AND state = 'running'),
        ended AS (DELETE FROM holds WHERE resource = $1 AND claim NOT IN (SELECT claim FROM live))
        SELECT * FROM live";
    Ok(query_as(sql).bind(resource).fetch_all(db).await?)
}

pub async fn save(db: &mut Db, resource: &str, hold: &Hold) -> Result<()> {
    let sql = "WITH parked AS (
            UPDATE tasks SET parked = $8 WHERE id = $4 AND claim = $2 AND state = 'running' AND parked <> $8)
        INSERT INTO holds VALUES ($1, $2, $3, $4, $5, $6, $7)
        ON CONFLICT (resource, claim, lane) DO UPDATE SET wanted = $6, held = $7";
    let query = query(sql).bind(resource).bind(hold.claim).bind(hold.lane).bind(hold.task).bind(hold.at_once);
    query.bind(hold.wanted).bind(hold.held).bind(hold.wanted > 0 && hold.held == 0).execute(db).await?;
    Ok(())
}

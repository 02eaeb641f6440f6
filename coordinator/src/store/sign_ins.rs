//! Browsers that have signed in to the dashboard.

use std::time::Duration;

use sqlx::{query, query_scalar};

use super::Db;
use crate::error::Result;

/// Also forgets those that have expired.
pub async fn add(db: &mut Db, key: &[u8], hidden: &[u8], lasts: Duration) -> Result<()> {
    let sql = "WITH expired AS (DELETE FROM sign_ins WHERE expires_at < now())
        INSERT INTO sign_ins VALUES ($1, $2, now() + make_interval(secs => $3))";
    query(sql).bind(key).bind(hidden).bind(lasts.as_secs_f64()).execute(db).await?;
    Ok(())
}

pub async fn find(db: &mut Db, key: &[u8]) -> Result<Option<Vec<u8>>> {
    let sql = "SELECT hidden FROM sign_ins WHERE key = $1 AND (expires_at > now()) IS TRUE";
    Ok(query_scalar(sql).bind(key).fetch_optional(db).await?)
}

pub async fn remove(db: &mut Db, key: &[u8]) -> Result<()> {
    query("DELETE FROM sign_ins WHERE key = $1").bind(key).execute(db).await?;
    Ok(())
}

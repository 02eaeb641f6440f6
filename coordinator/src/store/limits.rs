//! Each resource's limit, and how much of it is spent.

use std::{collections::BTreeMap, time::Duration};

use batchline_model::{Limit, Throttle};
use sqlx::{FromRow, query, query_as, query_scalar};

use super::{Db, Doc, storable, workers::SILENCE_MAX};
use crate::error::Result;

const PROBE_EVERY: Duration = Duration::from_millis(900);
/// With no probe left to lift it, an objection lapses.
const READING_HOLDS_FOR: Duration = Duration::from_secs(15);

#[derive(Clone, Debug, FromRow)]
pub struct Limited {
    pub resource: String,
    pub by_workers: Doc<Limit>,
    by_coordinator: Doc<Limit>,
    pub by_command: Doc<Limit>,
    share: f64,
    pub objection: Option<String>,
    /// Seconds until more rows may go, and more requests. Negative if they may go now.
    pub rows_debt: f64,
    pub requests_debt: f64,
    /// Seconds that are left of a pause which the resource asked for.
    pub pause: f64,
}

impl Limited {
    pub fn throttle(&self) -> Throttle {
        let limit = self.by_command.over(self.by_workers.stricter(*self.by_coordinator)).binding();
        Throttle { limit, share: self.share }
    }

    pub fn debt(&self) -> f64 {
        self.rows_debt.max(self.requests_debt)
    }
}

/// All of them, or those in `names`.
pub async fn list(db: &mut Db, names: Option<&[String]>) -> Result<Vec<Limited>> {
    let sql = "SELECT resource, by_workers, by_coordinator, by_command, objection,
            CASE WHEN read_at > now() - make_interval(secs => $2) THEN share ELSE 1 END AS share,
            date_part('epoch', rows_paid_at) - date_part('epoch', clock_timestamp()) AS rows_debt,
            date_part('epoch', requests_paid_at) - date_part('epoch', clock_timestamp()) AS requests_debt,
            greatest(0, date_part('epoch', paused_until) - date_part('epoch', clock_timestamp())) AS pause
        FROM limits WHERE $1::text[] IS NULL OR resource = ANY($1) ORDER BY resource";
    Ok(query_as(sql).bind(names).bind(READING_HOLDS_FOR.as_secs_f64()).fetch_all(db).await?)
}

/// Time that went unused is made up for, as far back as `catch_up`. `false` if someone else has got in first.
pub async fn charge(
    db: &mut Db,
    resource: &str,
    (rows_seconds, requests_seconds): (f64, f64),
    catch_up: Duration,
) -> Result<bool> {
    let sql = "UPDATE limits SET
            rows_paid_at = CASE $2 WHEN 0 THEN rows_paid_at ELSE greatest(rows_paid_at, since) + make_interval(secs => $2) END,
            requests_paid_at =
                CASE $3 WHEN 0 THEN requests_paid_at ELSE greatest(requests_paid_at, since) + make_interval(secs => $3) END
        FROM (SELECT clock_timestamp() - make_interval(secs => $4) AS since) unused
        WHERE resource = $1 AND ($2 = 0 OR rows_paid_at <= clock_timestamp()) AND ($3 = 0 OR requests_paid_at <= clock_timestamp())";
    let query =
        query(sql).bind(resource).bind(rows_seconds).bind(requests_seconds).bind(catch_up.as_secs_f64());
    Ok(query.execute(db).await?.rows_affected() == 1)
}

pub async fn pause(db: &mut Db, resource: &str, length: Duration) -> Result<()> {
    let sql = "UPDATE limits SET paused_until = greatest(paused_until, clock_timestamp() + make_interval(secs => $2))
        WHERE resource = $1";
    query(sql).bind(resource).bind(length.as_secs_f64()).execute(db).await?;
    Ok(())
}

/// Forgives what is owed, which was reckoned at the old rate.
pub async fn set_by_command(db: &mut Db, resource: &str, limit: Limit) -> Result<()> {
    let sql =
        "UPDATE limits SET by_command = $2, rows_paid_at = least(rows_paid_at, now() + interval '50 ms'),
        requests_paid_at = least(requests_paid_at, now() + interval '50 ms') WHERE resource = $1";
    query(sql).bind(resource).bind(Doc(limit)).execute(db).await?;
    Ok(())
}

pub async fn set_by_workers(db: &mut Db, resource: &str, limit: Limit) -> Result<()> {
    let sql = "INSERT INTO limits (resource, by_workers) VALUES ($1, $2) ON CONFLICT (resource)
        DO UPDATE SET by_workers = $2, rows_paid_at = '-infinity', requests_paid_at = '-infinity'";
    query(sql).bind(storable(resource)).bind(Doc(limit)).execute(db).await?;
    Ok(())
}

pub async fn set_by_coordinator(db: &mut Db, limits: &BTreeMap<String, Limit>) -> Result<()> {
    query("UPDATE limits SET by_coordinator = '{}'").execute(&mut *db).await?;
    for (resource, limit) in limits {
        let sql = "INSERT INTO limits (resource, by_coordinator) VALUES ($1, $2)
            ON CONFLICT (resource) DO UPDATE SET by_coordinator = $2";
        query(sql).bind(storable(resource)).bind(Doc(limit)).execute(&mut *db).await?;
    }
    Ok(())
}

/// What the resources files of the living workers say, whichever scope they serve.
pub async fn declared_by_workers(db: &mut Db) -> Result<Vec<Doc<BTreeMap<String, Limit>>>> {
    let sql = "SELECT DISTINCT limits FROM workers
        WHERE limits <> '{}' AND seen_at > now() - make_interval(secs => $1) AND (dead_at IS NULL OR dead_at > now())";
    Ok(query_scalar(sql).bind(SILENCE_MAX.as_secs_f64()).fetch_all(db).await?)
}

/// Of `probed`, the resources that are in use and due for a reading. No one else is given them for now.
pub async fn take_probes(db: &mut Db, probed: &[String]) -> Result<Vec<String>> {
    let sql = "UPDATE limits SET probed_at = now() WHERE resource IN (
            SELECT resource FROM limits WHERE resource = ANY($1) AND probed_at < now() - make_interval(secs => $2)
                AND (read_at >= probed_at OR probed_at < now() - interval '6 s') AND EXISTS (SELECT FROM step_executions WHERE ended_at IS NULL AND resource = ANY(uses))
            FOR UPDATE SKIP LOCKED)
        RETURNING resource";
    Ok(query_scalar(sql).bind(probed).bind(PROBE_EVERY.as_secs_f64()).fetch_all(db).await?)
}

pub async fn set_share(db: &mut Db, resource: &str, share: f64, objection: Option<&str>) -> Result<()> {
    let sql = "UPDATE limits SET share = $2, objection = coalesce($3, objection), read_at = now() WHERE resource = $1";
    query(sql).bind(resource).bind(share).bind(objection.map(storable)).execute(db).await?;
    Ok(())
}

#[derive(Clone, Copy, Debug, Default, FromRow)]
pub struct Usage {
    /// Tasks in flight, or calls where those are counted.
    pub tasks: i64,
    /// That have a running step which uses it.
    pub scopes: i64,
}

/// By every scope but `except`.
pub async fn usage(db: &mut Db, resource: &str, except: Option<i64>) -> Result<Usage> {
    let sql = "SELECT count(DISTINCT scope) AS scopes, coalesce(sum(CASE WHEN $1 = ANY(called)
            THEN (SELECT sum(held) FROM holds WHERE resource = $1 AND claim = t.claim AND state = 'running')
            ELSE (t.id IS NOT NULL)::int END), 0)::bigint AS tasks
        FROM step_executions s LEFT JOIN tasks t ON t.step_execution = s.id AND published_at IS NOT NULL
            AND (kind <> 'split' OR $1 = ANY(reader_uses))
        WHERE ended_at IS NULL AND $1 = ANY(uses) AND scope IS DISTINCT FROM $2";
    Ok(query_as(sql).bind(resource).bind(except).fetch_one(db).await?)
}

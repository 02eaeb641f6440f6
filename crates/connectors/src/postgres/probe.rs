//! What `slow_down_when` can ask of a Postgres database.

use batchline_api::{Component, Failure, Probe, Result, Span, async_trait, quote, suggest};
use sqlx::{Connection, Row, postgres::PgRow};

use super::{Database, session::simple};

/// `state` is null for a role that may not see the figures.
const REPLICAS: &str = "SELECT state IS NULL, application_name, extract(epoch FROM replay_lag)::float8
    FROM pg_stat_replication ORDER BY replay_lag DESC NULLS LAST LIMIT 1";

enum Question {
    ReplicaLag(Span),
    Sql(String),
}

struct Prober(Database, Question);

pub fn build(database: &Database, Component { kind, options, .. }: &Component) -> Result<Box<dyn Probe>> {
    let question = match kind.as_str() {
        "replica_lag" => Question::ReplicaLag(options.read()?),
        "sql" => Question::Sql(options.read()?),
        _ => {
            return Err(Failure::invalid(format!("there is no probe `{kind}`"))
                .advise(suggest(kind, ["replica_lag", "sql"])));
        }
    };
    Ok(Box::new(Prober(database.clone(), question)))
}

impl Prober {
    /// On a connection of its own, since the next reading may fall to another worker.
    async fn first_row(&self, sql: &str) -> sqlx::Result<Option<PgRow>> {
        let mut connection = self.0.connect().await?;
        let sql = format!("BEGIN READ ONLY; SET LOCAL statement_timeout = '4s'; {sql}\n; ROLLBACK");
        let rows = simple(&mut connection, &sql).await?;
        connection.close().await?;
        Ok(rows.into_iter().next())
    }
}

#[async_trait]
impl Probe for Prober {
    async fn objection(&self) -> Result<Option<String>> {
        let failed = |error| self.0.failure(&error);
        match &self.1 {
            Question::Sql(sql) => {
                let Some(row) = self.first_row(sql).await.map_err(failed)? else { return Ok(None) };
                let holds: Option<bool> = row.try_get(0).map_err(|_| {
                    Failure::fatal(format!("{} gives no boolean", quote(sql)))
                        .advise("compare its value, as in `count(*) > 40`")
                })?;
                Ok((holds == Some(true)).then(|| format!("{} is true", quote(sql))))
            }
            Question::ReplicaLag(most) => {
                let Some(row) = self.first_row(REPLICAS).await.map_err(failed)? else { return Ok(None) };
                let (is_hidden, name, lag): (bool, String, Option<f64>) =
                    sqlx::FromRow::from_row(&row).map_err(failed)?;
                if is_hidden {
                    let grant =
                        format!("GRANT pg_read_all_stats TO {}", super::syntax::identifier(self.0.role()));
                    return Err(Failure::fatal("this role may not see the replicas' lag")
                        .advise(format!("ask for: {grant}")));
                }
                let is_behind = lag.is_some_and(|lag| lag > most.0.as_secs_f64());
                Ok(is_behind.then(|| format!("the replica {} is more than {most} behind", quote(&name))))
            }
        }
    }
}

//! Looks after a statement that takes long, from another connection. sqlx has no keepalive and no
//! cancel, and a worker that is frozen inside COPY keeps its locks through every time-out of the server.

use std::{io, pin::pin, sync::Arc, time::Duration};

use batchline_api::Host;
use serde::Deserialize;
use sqlx::{Row, postgres::PgRow};
use tokio::{
    runtime::Handle,
    time::{sleep, timeout},
};

use super::{Database, error, session::simple, syntax::literal};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const LOOK_TIME_MAX: Duration = Duration::from_secs(5);
/// The connection is given up when looks in a row add up to this much doubt.
const DOUBT_MAX: u32 = 60;
const DOUBT_IF_GONE: u32 = 15;
const DOUBT_IF_UNREACHABLE: u32 = 5;

/// Tells our backend from all others. A process id is not enough: it is reused, and behind a pooler it
/// changes with each transaction.
#[derive(Clone)]
pub enum Backend {
    /// It runs a statement that begins with this text, which is unique.
    Running(String),
    /// `since` is when the transaction began, in seconds since 1970.
    InTransaction { pid: i32, since: String },
}

impl Backend {
    /// A condition on `pg_stat_activity`.
    fn condition(&self) -> String {
        match self {
            Backend::Running(start) => format!(
                "backend_type = 'client backend' AND state <> 'idle' AND starts_with(query, {})",
                literal(start)
            ),
            Backend::InTransaction { pid, since } => {
                format!("pid = {pid} AND extract(epoch FROM xact_start) = {}", literal(since))
            }
        }
    }
}

pub struct Watch {
    pub database: Database,
    pub backend: Backend,
    host: Arc<dyn Host>,
    /// Kept, since a task may be dropped on a thread that is in no runtime.
    runtime: Handle,
    /// The server may be in the middle of a statement.
    busy: bool,
}

#[derive(Deserialize)]
struct Sight {
    present: bool,
    /// The backend waits for us while we wait for it.
    on_client: bool,
    /// Those that block it, the nearest first, and those that block them.
    blockers: Vec<Blocker>,
}

#[derive(Deserialize)]
struct Blocker {
    pid: i32,
    tag: String,
}

/// Takes back what users were told, however the wait ends.
struct Notice<'a> {
    host: &'a dyn Host,
    blocker: Option<i32>,
}

impl Notice<'_> {
    fn show(&mut self, blocker: Option<i32>) {
        if std::mem::replace(&mut self.blocker, blocker) != blocker {
            self.host.waiting_for(blocker.map(|pid| format!("a lock held by backend {pid}")));
        }
    }
}

impl Drop for Notice<'_> {
    fn drop(&mut self) {
        self.show(None);
    }
}

impl Watch {
    pub fn new(database: &Database, host: &Arc<dyn Host>, backend: Backend) -> Watch {
        Watch {
            database: database.clone(),
            backend,
            host: host.clone(),
            runtime: Handle::current(),
            busy: false,
        }
    }

    /// Awaits one exchange with the server.
    pub async fn over<T>(&mut self, exchange: impl Future<Output = sqlx::Result<T>>) -> sqlx::Result<T> {
        self.attend(exchange, 1).await
    }

    /// Awaits many exchanges, between which the server may rightly wait for us for any length of time.
    pub async fn over_users_code<T>(&mut self, code: impl Future<Output = T>) -> sqlx::Result<T> {
        self.attend(async { Ok(code.await) }, 0).await
    }

    async fn attend<T>(
        &mut self,
        exchange: impl Future<Output = sqlx::Result<T>>,
        doubt_if_on_client: u32,
    ) -> sqlx::Result<T> {
        self.busy = true;
        let mut exchange = pin!(exchange);
        let outcome = match timeout(LOOK_EVERY, &mut exchange).await {
            Ok(outcome) => outcome,
            Err(_) => tokio::select! {
                biased;
                outcome = exchange => outcome,
                silence = Box::pin(self.until_silent(doubt_if_on_client)) => Err(silence.into()),
            },
        };
        self.busy = outcome.as_ref().is_err_and(|error| error::from_server(error).is_none());
        outcome
    }

    async fn until_silent(&self, doubt_if_on_client: u32) -> io::Error {
        let (mut notice, mut doubt) = (Notice { host: &*self.host, blocker: None }, 0);
        while doubt < DOUBT_MAX {
            doubt = match self.look().await {
                Ok(Sight { present: false, .. }) => doubt + DOUBT_IF_GONE,
                Ok(Sight { on_client: true, .. }) => doubt + doubt_if_on_client,
                Ok(Sight { blockers, .. }) => {
                    let ended = self.end_dead(&blockers).await;
                    notice.show(blockers.first().map(|blocker| blocker.pid).filter(|_| !ended));
                    0
                }
                // A server that turns a second connection away is still there.
                Err(error) if error::from_server(&error).is_some() => doubt,
                Err(_) => doubt + DOUBT_IF_UNREACHABLE,
            };
            if doubt < DOUBT_MAX {
                sleep(LOOK_EVERY).await;
            }
        }
        io::Error::new(io::ErrorKind::TimedOut, "it went silent")
    }

    async fn look(&self) -> sqlx::Result<Sight> {
        let sql = format!(
            "SET LOCAL jit = off;
             WITH RECURSIVE ours AS (SELECT pid, wait_event_type FROM pg_stat_activity WHERE {}),
             blockers(pid) AS (
                 SELECT unnest(pg_blocking_pids(pid)) FROM ours WHERE wait_event_type = 'Lock'
                 UNION SELECT unnest(pg_blocking_pids(pid)) FROM blockers)
             SELECT json_build_object(
                 'present', EXISTS (SELECT FROM ours) OR NOT current_setting('track_activities')::boolean,
                 'on_client', EXISTS (SELECT FROM ours WHERE wait_event_type = 'Client'),
                 'blockers', ARRAY(
                     SELECT json_build_object('pid', pid, 'tag', coalesce(
                         (SELECT application_name FROM pg_stat_get_activity(blockers.pid)), ''))
                     FROM blockers))",
            self.backend.condition()
        );
        let rows = aside(&self.database, &sql).await?;
        Ok(rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get::<sqlx::types::Json<Sight>, _>(0)?.0)
    }

    /// Whether any blocker was ended. One that this role may not end is waited for like any other.
    async fn end_dead(&self, blockers: &[Blocker]) -> bool {
        if blockers.is_empty() {
            return false;
        }
        let tags: Vec<_> = blockers.iter().map(|blocker| blocker.tag.clone()).collect();
        let (dead, mut ended) = (self.host.dead_attempts(&tags).await.unwrap_or_default(), false);
        for Blocker { pid, tag } in blockers.iter().filter(|blocker| dead.contains(&blocker.tag)) {
            if end(&self.database, &format!("pid = {pid} AND application_name = {}", literal(tag))).await {
                tracing::warn!(event = "blocker.ended", backend = pid, attempt = %tag, "ended a dead attempt that held a lock");
                ended = true;
            }
        }
        ended
    }
}

/// Closing the socket is not enough, since the server notices that only when the statement is over.
impl Drop for Watch {
    fn drop(&mut self) {
        if self.busy {
            let (database, condition) = (self.database.clone(), self.backend.condition());
            self.runtime.spawn(async move {
                // The statement may still have been on its way at the first try.
                if !end(&database, &condition).await {
                    sleep(LOOK_EVERY).await;
                    end(&database, &condition).await;
                }
            });
        }
    }
}

async fn end(database: &Database, condition: &str) -> bool {
    let sql = format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {condition}");
    aside(database, &sql).await.is_ok_and(|rows| !rows.is_empty())
}

/// Runs a short statement on a spare connection.
async fn aside(database: &Database, sql: &str) -> sqlx::Result<Vec<PgRow>> {
    let asking = async {
        let mut connection = match database.take_idle() {
            Some(connection) => connection,
            None => database.connect().await?,
        };
        let rows = simple(&mut connection, sql).await?;
        database.keep(connection);
        Ok(rows)
    };
    let late = |_| Err(io::Error::from(io::ErrorKind::TimedOut).into());
    timeout(LOOK_TIME_MAX, asking).await.unwrap_or_else(late).inspect_err(|_| database.forget_idle())
}

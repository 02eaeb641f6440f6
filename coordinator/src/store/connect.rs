//! Connections, transactions and advisory locks.

use std::time::Duration;

use batchline_model::Failure;
use sqlx::{
    ConnectOptions, Connection, Executor, PgPool, Postgres,
    pool::PoolConnection,
    postgres::{PgConnectOptions, PgPoolOptions},
};
use uuid::Uuid;

use super::Db;
use crate::error::{Error, Result};

const CONNECTIONS_MAX: u32 = 8;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const SILENCE_MAX: Duration = Duration::from_secs(120);
const PING_AFTER_IDLE: Duration = Duration::from_secs(1);

/// The tables that matter grow and shrink faster than their statistics, so a scan, or a sort of what
/// an index gives in part, is never the plan to keep. The time-out frees what a frozen coordinator holds.
const SESSION: &str = "SET search_path = batchline; SET default_transaction_isolation = 'read committed';
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET enable_incremental_sort = off; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SET client_min_messages = warning; SET idle_in_transaction_session_timeout = '10s'";

pub type Transaction = sqlx::Transaction<'static, Postgres>;

pub struct Repository {
    pub id: Uuid,
    pool: PgPool,
}

impl Repository {
    /// Connects, and migrates.
    pub async fn open(url: &str) -> Result<Repository> {
        let options = url.parse::<PgConnectOptions>().ok().filter(|_| url.starts_with("postgres"));
        let options = options.ok_or_else(|| {
            Failure::invalid("the database URL is not valid")
                .advise("write it as postgres://user:password@host/database")
        })?;
        let options = options.application_name("batchline repository").disable_statement_logging();
        let mut db = connect(&options).await?;
        batchline_migrations::migrate(&mut db).await.map_err(|error| {
            Failure::fatal(format!("cannot set up the job repository: {error}"))
                .advise("use a role that may create the schema `batchline`, and a Batchline no older than its last user")
        })?;
        let id = sqlx::query_scalar("SELECT id FROM repository").fetch_one(&mut db).await?;
        db.close().await?;
        let pool = PgPoolOptions::new()
            .max_connections(CONNECTIONS_MAX)
            .acquire_timeout(CONNECT_TIMEOUT)
            .test_before_acquire(false)
            .before_acquire(|db, about| {
                Box::pin(async move { Ok(about.idle_for < PING_AFTER_IDLE || db.ping().await.is_ok()) })
            })
            .after_connect(|db, _| Box::pin(async move { db.execute(SESSION).await.map(drop) }))
            .connect_lazy_with(options);
        Ok(Repository { id, pool })
    }

    /// For people, so with no password.
    pub fn address(&self) -> String {
        address(&self.pool.connect_options())
    }

    pub async fn connection(&self) -> Result<PoolConnection<Postgres>> {
        Ok(self.pool.acquire().await?)
    }

    pub async fn begin(&self) -> Result<Transaction> {
        Ok(self.pool.begin().await?)
    }

    /// For a change whose loss in a crash of the repository only makes work be redone. Its commit does not
    /// wait for the disk, so changes that arrive together share a flush.
    pub async fn begin_redoable(&self) -> Result<Transaction> {
        Ok(self.pool.begin_with("BEGIN; SET LOCAL synchronous_commit = off").await?)
    }

    /// For reading several tables as of one moment.
    pub async fn snapshot(&self) -> Result<Transaction> {
        Ok(self.pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?)
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}

fn address(options: &PgConnectOptions) -> String {
    let database = options.get_database().unwrap_or(options.get_username());
    match options.get_socket() {
        Some(socket) => format!("database {database} at {}", socket.display()),
        None => format!("database {database} at {}:{}", options.get_host(), options.get_port()),
    }
}

async fn connect(options: &PgConnectOptions) -> Result<Db> {
    let timed_out = sqlx::Error::Io(std::io::ErrorKind::TimedOut.into());
    let connected = tokio::time::timeout(CONNECT_TIMEOUT, options.connect()).await.unwrap_or(Err(timed_out));
    let mut db = connected.map_err(|error| {
        let Error(failure) = error.into();
        let failure = failure.at(address(options));
        failure.of_tls("the URL's sslrootcert", "sslmode=disable").unwrap_or_else(|| {
            failure.advise(
                "check --database-url, with its sslmode and sslrootcert, and that Postgres runs there",
            )
        })
    })?;
    db.execute(SESSION).await?;
    Ok(db)
}

/// sqlx has no keepalive, so only a deadline ends the wait for a server that has vanished.
pub async fn unless_silent<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let silent =
        || Failure::transient(format!("the job repository did not answer within {SILENCE_MAX:?}")).into();
    tokio::time::timeout(SILENCE_MAX, work).await.unwrap_or_else(|_| Err(silent()))
}

/// Runs `work` on a task of its own. A caller that is dropped then never leaves a statement half sent.
pub async fn apart<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    let ended = tokio::spawn(unless_silent(work)).await;
    ended.map_err(|error| Failure::fatal(format!("the coordinator hit a bug: {error}")))?
}

/// Undoes [`Repository::begin_redoable`]. The commit then also makes every earlier one durable.
pub async fn make_durable(db: &mut Db) -> Result<()> {
    db.execute("SET LOCAL synchronous_commit TO DEFAULT").await?;
    Ok(())
}

/// Held until the transaction ends. A job's lock is taken before any execution's row.
pub enum Lock<'a> {
    Job(&'a str),
    Dispatch {
        scope: i64,
    },
    /// Taken after `Dispatch`, and before any row of `limits`.
    Limits,
    Holds(&'a str),
}

pub async fn lock(db: &mut Db, lock: Lock<'_>) -> Result<()> {
    let name = match lock {
        Lock::Job(job) => format!("batchline job {job}"),
        Lock::Dispatch { scope } => format!("batchline dispatch {scope}"),
        Lock::Holds(resource) => format!("batchline holds {resource}"),
        Lock::Limits => "batchline limits".to_owned(),
    };
    sqlx::query("SELECT pg_advisory_xact_lock(hashtextextended($1, 0))").bind(name).execute(db).await?;
    Ok(())
}

/// Shows other processes that a scope's owner lives, for as long as the connection does.
pub async fn hold_scope(repository: &Repository, scope: i64) -> Result<Db> {
    let mut db = connect(&repository.pool.connect_options()).await?;
    // So that the server also notices an owner whose machine has vanished.
    db.execute("SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3")
        .await?;
    sqlx::query("SELECT pg_advisory_lock($1)").bind(scope).execute(&mut db).await?;
    Ok(db)
}

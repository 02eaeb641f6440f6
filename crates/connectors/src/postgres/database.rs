//! The `postgres` resource and its idle connections.

use std::{
    io,
    path::Path,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak},
    time::{Duration, Instant},
};

use batchline_api::{Component, Failure, Located, Node, Probe, Resource, Result, expand_variables};
use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::Deserialize;
use sqlx::{ConnectOptions, Connection, PgConnection, postgres::PgConnectOptions};

use super::{error, probe};

const CONNECT_TIME_MAX: Duration = Duration::from_secs(15);
const IDLE_TIME_MAX: Duration = Duration::from_secs(30);
const USERS_STATEMENTS_MAX: usize = 100;

/// A database that jobs may use. It connects when first needed, and its clones share their connections.
#[derive(Clone)]
pub struct Database(Arc<Shared>);

/// Not sqlx's pool, which spends a round trip on every connection that comes back. The number of
/// connections needs no cap here, since each belongs to a task that holds a slot.
struct Shared {
    name: String,
    options: PgConnectOptions,
    is_made: bool,
    idle: Mutex<Idle>,
    for_users_code: OnceLock<Database>,
}

#[derive(Default)]
struct Idle {
    /// The longest idle first.
    connections: Vec<(Instant, PgConnection)>,
    swept: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// A `postgres://` URL. `${NAME}` comes from the environment.
    url: Located<String>,
}

impl Resource for Database {
    const KIND: &str = "postgres";

    type Options = Options;

    fn build(name: &str, options: &Node, _folder: &Path) -> Result<Database> {
        let Options { url } = options.read()?;
        Database::from_url(name, &expand_variables(&url)?).map_err(|failure| failure.on_line(url.line))
    }

    fn probe(&self, probe: &Component) -> Result<Box<dyn Probe>> {
        probe::build(self, probe)
    }

    fn rest(&self) -> BoxFuture<'_, ()> {
        let both = self.0.for_users_code.get().into_iter().chain([self]);
        let idle: Vec<_> = both.flat_map(|it| std::mem::take(&mut it.0.idle().connections)).collect();
        Box::pin(async {
            for (_, connection) in idle {
                let _ = connection.close().await;
            }
        })
    }
}

impl Database {
    pub fn from_url(name: &str, url: &str) -> Result<Database> {
        let is_postgres = ["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme));
        // The parser's own message may quote the URL, which holds the password.
        let options = url.parse::<PgConnectOptions>().ok().filter(|_| is_postgres).ok_or_else(|| {
            Failure::fatal(format!("the URL of `{name}` is not valid")).advise(
                "write postgres://USER:PASSWORD@HOST:PORT/DATABASE, with special characters percent-encoded",
            )
        })?;
        let application = options.get_application_name().unwrap_or("batchline").to_owned();
        let options = (options.application_name(&application))
            .extra_float_digits(None)
            .statement_cache_capacity(0)
            .disable_statement_logging();
        Ok(Database::new(name, options))
    }

    /// Stands in for the private database before its first run. Every use fails as `Lost`.
    pub fn unmade(name: &str) -> Database {
        let (name, options) = (name.to_owned(), PgConnectOptions::new_without_pgpass());
        let (idle, for_users_code) = Default::default();
        Database(Arc::new(Shared { name, options, is_made: false, idle, for_users_code }))
    }

    fn new(name: &str, options: PgConnectOptions) -> Database {
        let (idle, for_users_code) = Default::default();
        Database(Arc::new(Shared { name: name.to_owned(), options, is_made: true, idle, for_users_code }))
    }

    /// The same database on other connections, which keep prepared statements. Without that, sqlx loses a
    /// statement whenever it has to look up one of its types.
    pub(super) fn for_users_code(&self) -> Database {
        if !self.0.is_made {
            return self.clone();
        }
        let options = || self.0.options.clone().statement_cache_capacity(USERS_STATEMENTS_MAX);
        self.0.for_users_code.get_or_init(|| Database::new(self.name(), options())).clone()
    }

    pub(super) fn name(&self) -> &str {
        &self.0.name
    }

    pub(super) fn role(&self) -> &str {
        self.0.options.get_username()
    }

    /// Classifies an error, and says where it came from.
    pub(super) fn failure(&self, error: &sqlx::Error) -> Failure {
        let Shared { name, options, is_made, .. } = &*self.0;
        if !is_made {
            return Failure::lost(format!("{name} does not exist until the first run"));
        }
        let host = match options.get_socket() {
            Some(folder) => folder.display().to_string(),
            None => format!("{}:{}", options.get_host(), options.get_port()),
        };
        let mut failure = error::classify(error);
        failure.message = format!("{name} at {host}: {}", failure.message);
        failure
    }

    pub(super) async fn connect(&self) -> sqlx::Result<PgConnection> {
        if !self.0.is_made {
            return Err(sqlx::Error::PoolClosed);
        }
        let connecting = tokio::time::timeout(CONNECT_TIME_MAX, PgConnection::connect_with(&self.0.options));
        connecting.await.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "the server does not answer"))?
    }

    /// The server may have closed it since.
    pub(super) fn take_idle(&self) -> Option<PgConnection> {
        self.0.idle().connections.pop().map(|(_, connection)| connection)
    }

    /// One stale connection means that the others most likely are too.
    pub(super) fn forget_idle(&self) {
        self.0.idle().connections.clear();
    }

    /// Takes a connection that is in no transaction and has no session state.
    pub(super) fn keep(&self, connection: PgConnection) {
        let mut idle = self.0.idle();
        idle.connections.push((Instant::now(), connection));
        if !std::mem::replace(&mut idle.swept, true) {
            tokio::spawn(sweep(Arc::downgrade(&self.0)));
        }
    }
}

impl Shared {
    fn idle(&self) -> MutexGuard<'_, Idle> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn sweep(shared: Weak<Shared>) {
    loop {
        tokio::time::sleep(IDLE_TIME_MAX / 3).await;
        let Some(shared) = shared.upgrade() else { return };
        let expired: Vec<_> =
            shared.idle().connections.extract_if(.., |(since, _)| since.elapsed() > IDLE_TIME_MAX).collect();
        for (_, connection) in expired {
            let _ = connection.close().await;
        }
    }
}

use std::{
    fs,
    os::unix::fs::{MetadataExt, chown},
    path::Path,
    sync::{
        OnceLock,
        atomic::{AtomicU32, Ordering},
    },
};

use batchline_localpg::{Cluster, Durability, Listen};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::{Authority, free_port, watchdog::Folder};

/// Each test leaves a database, and autovacuum starts a process for every one in each nap.
const SETTINGS: &[&str] = &["max_connections=600", "jit=off", "autovacuum_naptime=10min"];

/// A Postgres server on loopback, with fsync off, that trusts its superuser.
pub struct Postgres {
    cluster: Cluster,
    databases: AtomicU32,
    _folder: Folder,
}

impl Postgres {
    /// The one server of this test binary. A test that kills its server uses [`Postgres::start`].
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Postgres> = OnceLock::new();
        SHARED.get_or_init(Self::start)
    }

    /// A server of the caller's own.
    pub fn start() -> Self {
        Self::prepared(|_| {})
    }

    /// A second shared server, which takes only TLS, with a certificate from [`Authority::shared`], and asks
    /// every role but the superuser for its password. The first stays plain, so that a [`crate::Tap`] can read.
    pub fn secured() -> &'static Self {
        static SECURED: OnceLock<Postgres> = OnceLock::new();
        SECURED.get_or_init(|| {
            Self::prepared(|data| {
                Authority::shared().issue(data);
                let owner = data.metadata().expect("the data folder").uid();
                chown(data.join("server.key"), Some(owner), None).expect("give Postgres its key");
                let rules = "hostssl all postgres all trust\nhostssl all all all password\n";
                fs::write(data.join("pg_hba.conf"), rules).expect("write pg_hba.conf");
                fs::write(data.join("postgresql.auto.conf"), "ssl = on\n").expect("turn TLS on");
            })
        })
    }

    /// `prepare` gets the data folder before the server starts.
    fn prepared(prepare: impl FnOnce(&Path)) -> Self {
        let folder = Folder::for_postgres();
        let cluster = Cluster::init(folder.path(), Listen::Loopback(free_port()), Durability::Throwaway)
            .unwrap_or_else(|error| panic!("{error}"));
        prepare(&folder.path().join("data"));
        let postgres = Self { cluster, databases: AtomicU32::new(0), _folder: folder };
        postgres.restart();
        postgres
    }

    /// The URL of a new, empty database.
    pub async fn database(&self) -> String {
        let name = format!("test_{}", self.databases.fetch_add(1, Ordering::Relaxed));
        let mut admin =
            PgConnection::connect(&self.cluster.url("postgres")).await.expect("connect to Postgres");
        let create = AssertSqlSafe(format!("CREATE DATABASE {name}"));
        sqlx::raw_sql(create).execute(&mut admin).await.expect("create a database");
        admin.close().await.expect("disconnect from Postgres");
        self.cluster.url(&name)
    }

    /// Crashes the server, and returns once all its processes are gone.
    pub fn kill(&self) {
        self.cluster.kill().unwrap_or_else(|error| panic!("{error}"));
    }

    /// Crashes the server if it is running, and starts it on the same port and data.
    pub fn restart(&self) {
        self.kill();
        self.cluster.start(SETTINGS).unwrap_or_else(|error| panic!("{error}"));
    }
}

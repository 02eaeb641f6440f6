//! A database for one test.

use std::{sync::OnceLock, thread};

use batchline_localpg::{Cluster, Durability, Listen, watchdog::Folder};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use uuid::Uuid;

use super::or_panic;

const SETTINGS: &[&str] = &["max_connections=600", "jit=off"];

pub struct Database {
    pub url: String,
    name: String,
    server_url: String,
}

impl Database {
    pub async fn private() -> Database {
        static SERVER: OnceLock<(String, Folder)> = OnceLock::new();
        let (url, _) = SERVER.get_or_init(|| {
            let folder = Folder::for_postgres();
            let started = Cluster::init(folder.path(), Listen::Socket, Durability::Throwaway)
                .and_then(|cluster| cluster.start(SETTINGS).map(|()| cluster.url("postgres")));
            (or_panic(started, "cannot start a Postgres for the test"), folder)
        });
        Database::on_server(url).await
    }

    pub async fn on_server(server_url: &str) -> Database {
        let name = format!("batchline_test_{}", Uuid::new_v4().simple());
        let created = administer(server_url, format!("CREATE DATABASE {name}")).await;
        or_panic(created, "cannot create a database for the test");
        let separator = if server_url.contains('?') { '&' } else { '?' };
        Database {
            url: format!("{server_url}{separator}dbname={name}"),
            name,
            server_url: server_url.to_owned(),
        }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let remove = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime
                .block_on(administer(&self.server_url, format!("DROP DATABASE {} WITH (FORCE)", self.name)))
        };
        // On a thread of its own, since one runtime cannot be run within another.
        if let Ok(Err(error)) = thread::scope(|scope| scope.spawn(remove).join()) {
            eprintln!("cannot drop the database {}: {error}", self.name);
        }
    }
}

async fn administer(url: &str, statement: String) -> sqlx::Result<()> {
    let mut connection = PgConnection::connect(url).await?;
    sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await?;
    connection.close().await
}

//! Runs a job within a test, on a database and in a folder of the test's own.
//!
//! ```
//! use batchline::{App, testing::Sandbox};
//!
//! # #[tokio::main]
//! # async fn main() {
//! let sandbox = Sandbox::new(App::new()).await;
//! sandbox.sql("CREATE TABLE sizes (size integer)").await;
//! sandbox.write("in.csv", "size\n1\nlarge\n3\n");
//! let job = "job: sizes\nsteps:
//!   - name: load
//!     read: { csv: { path: in.csv } }
//!     write: { postgres: { table: sizes } }
//!     skip: { limit: 1 }";
//! let run = sandbox.run_text(job, &[]).await.completed();
//! assert_eq!(run.step("load").written, 2);
//! assert_eq!(run.rejects[0].place, "in.csv line 3");
//! assert_eq!(sandbox.sql("SELECT sum(size) FROM sizes").await, ["4"]);
//! # }
//! ```
//!
//! As befits tests, whatever cannot be set up is a panic.

mod database;
mod run;

use std::{
    fmt::Display,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use batchline_localpg::watchdog::Folder;
use batchline_proto::JobFile;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row, postgres::PgRow};

use self::database::Database;
pub use self::run::{Reject, Run, Status, Step};
use crate::{App, args::RepositoryArgs, client::session::Session, engine};

const RESOURCES: &str = "batchline.yaml";
const TIME_LIMIT: Duration = Duration::from_secs(60);

/// An empty folder and a new database, both removed when it is dropped. Any number may be in use at once.
///
/// Jobs run as they would from that folder. They know only the resources in its `batchline.yaml`, so that a
/// test cannot reach those of a real installation.
pub struct Sandbox {
    app: App,
    time_limit: Duration,
    database: Database,
    folder: Folder,
}

impl Sandbox {
    /// On a private Postgres, which starts from the installed binaries at first need and ends with the process.
    pub async fn new(app: App) -> Sandbox {
        Sandbox::with(app, Database::private().await)
    }

    /// On the server at `url`, whose user must be able to create databases. The one that `url` names is not
    /// changed.
    pub async fn on_server(app: App, url: &str) -> Sandbox {
        Sandbox::with(app, Database::on_server(url).await)
    }

    fn with(app: App, database: Database) -> Sandbox {
        let sandbox = Sandbox { app, time_limit: TIME_LIMIT, database, folder: Folder::new() };
        sandbox.write(RESOURCES, "resources: {}\n");
        sandbox
    }

    /// Declares its database and its folder as resources, for jobs that name theirs with `use`.
    #[must_use]
    pub fn with_resources(self, databases: &[&str], folders: &[&str]) -> Sandbox {
        let database = serde_json::json!({ "postgres": { "url": self.url() } });
        let folder = serde_json::json!({ "files": { "root": "." } });
        let named = databases.iter().map(|name| (*name, &database));
        let named = named.chain(folders.iter().map(|name| (*name, &folder)));
        let resources: serde_json::Value = named.map(|(name, resource)| (name, resource.clone())).collect();
        self.write(RESOURCES, format!("resources: {resources}\n"));
        self
    }

    /// How long a job may run before the test panics. Otherwise a minute.
    #[must_use]
    pub fn with_time_limit(self, time_limit: Duration) -> Sandbox {
        Sandbox { time_limit, ..self }
    }

    /// The URL of its database.
    pub fn url(&self) -> &str {
        &self.database.url
    }

    /// Where a file of this name lies in its folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Makes a file in its folder, and the folders above that.
    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path(name);
        let written =
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&path, content));
        or_panic(written, format_args!("cannot write {}", path.display()));
    }

    /// A connection to its database.
    pub async fn connect(&self) -> PgConnection {
        or_panic(PgConnection::connect(self.url()).await, "cannot connect to the test's database")
    }

    /// Runs statements, and gives each row as its values with `|` between them. A null is empty.
    pub async fn sql(&self, statements: &str) -> Vec<String> {
        let rows = sqlx::raw_sql(AssertSqlSafe(statements)).fetch_all(&mut self.connect().await).await;
        let line = |row: &PgRow| {
            let cells = (0..row.len()).map(|at| row.get_unchecked::<Option<&str>, _>(at).unwrap_or_default());
            cells.collect::<Vec<_>>().join("|")
        };
        or_panic(rows, statements).iter().map(line).collect()
    }

    /// As [`Sandbox::run_text`], for the job file at `path`. Cargo runs tests in their crate's folder.
    pub async fn run(&self, path: impl AsRef<Path>, params: &[(&str, &str)]) -> Run {
        self.run_text(&or_panic(engine::read_yaml(path.as_ref()), "no job"), params).await
    }

    /// Runs a job to its end, as `batchline run` would: a second run with the same parameters resumes a failed
    /// one, and after a completed one does nothing and gives its result.
    pub async fn run_text(&self, job: &str, params: &[(&str, &str)]) -> Run {
        let [path, config] =
            ["job.yaml", RESOURCES].map(|name| self.path(name).to_string_lossy().into_owned());
        let file = JobFile { text: job.to_owned(), path, config: Some(config) };
        let repository = RepositoryArgs { database_url: Some(self.url().to_owned()) };
        let mut session = or_panic(Session::local(&repository, false).await, "cannot open the repository");
        let running = run::to_its_end(&mut session, self.app.registry.clone(), file, params);
        let ended = tokio::time::timeout(self.time_limit, running).await;
        session.close().await;
        or_panic(ended, format_args!("the job did not end within {:?}", self.time_limit))
            .unwrap_or_else(|failure| Run::refused(&failure))
    }
}

#[track_caller]
fn or_panic<T>(result: Result<T, impl Display>, what: impl Display) -> T {
    result.unwrap_or_else(|error| panic!("{what}: {error}"))
}

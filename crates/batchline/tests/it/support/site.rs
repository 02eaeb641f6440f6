use std::{fs, path::PathBuf, process::Command};

use batchline_testkit::{DEADLINE, Mongo, Postgres, Process, eventually};
use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};
use tempfile::TempDir;

/// A folder and a database of a test's own. The database is both the repository and the target.
pub struct Site {
    folder: TempDir,
    pub url: String,
}

impl Site {
    pub async fn new() -> Site {
        Site::on(Postgres::shared()).await
    }

    pub async fn on(postgres: &Postgres) -> Site {
        Site { folder: TempDir::new().unwrap(), url: postgres.database().await }
    }

    /// With a MongoDB database as the resource `archive`. `None` where there is no MongoDB.
    pub async fn with_mongo() -> Option<(Site, mongodb::Database)> {
        if Mongo::is_missing() {
            return None;
        }
        let (site, mongo) = (Site::new().await, Mongo::shared());
        let (url, name) = (mongo.url(), mongo.database());
        site.write(
            "batchline.yaml",
            format!("resources:\n  archive:\n    mongodb: {{ url: '{url}', database: {name} }}\n"),
        );
        Some((site, mongo.connect(&name).await))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub async fn connect(&self) -> PgConnection {
        PgConnection::connect(&self.url).await.unwrap()
    }

    /// Runs statements, and gives each row as psql's unaligned output would.
    pub async fn sql(&self, statements: &str) -> Vec<String> {
        let rows = sqlx::raw_sql(AssertSqlSafe(statements)).fetch_all(&mut self.connect().await).await;
        let cell =
            |row: &sqlx::postgres::PgRow, at| row.get_unchecked::<Option<String>, _>(at).unwrap_or_default();
        let line = |row| (0..Row::len(&row)).map(|at| cell(&row, at)).collect::<Vec<_>>().join("|");
        rows.unwrap_or_else(|error| panic!("{statements}: {error}")).into_iter().map(line).collect()
    }

    /// The one row of a query.
    pub async fn row(&self, query: &str) -> String {
        let [row] = self.sql(query).await.try_into().unwrap();
        row
    }

    /// Every row of every table of the repository, as text.
    pub async fn repository(&self) -> String {
        let mut lines = Vec::new();
        for table in self.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'batchline'").await {
            let rows = format!("SET bytea_output = 'escape'; SELECT it::text FROM batchline.{table} it");
            lines.extend(self.sql(&rows).await);
        }
        lines.join("\n")
    }

    /// Waits until a query gives true.
    pub async fn until(&self, query: &str) {
        eventually(query, async || (self.sql(query).await == ["t"]).then_some(())).await;
    }

    /// `batchline` in this folder, on this database. `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_batchline"));
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("BATCHLINE_")) {
            command.env_remove(name);
        }
        command.args(arguments.split_whitespace()).current_dir(self.folder.path());
        command.env("BATCHLINE_DATABASE_URL", &self.url).env("RUST_BACKTRACE", "0");
        command
    }

    pub fn spawn(&self, arguments: &str) -> Process {
        Process::spawn(self.command(arguments))
    }

    pub async fn cli(&self, arguments: &str) -> Output {
        Output::of(&self.spawn(arguments)).await
    }
}

#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub async fn of(process: &Process) -> Output {
        let code = process.wait(DEADLINE).await.code();
        Output { code, stdout: process.stdout(), stderr: process.stderr() }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Output {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Output {
        let found = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(found, "no {text:?} in:\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// One step of the `--json` object.
    #[track_caller]
    pub fn step(&self, name: &str) -> Value {
        self.json()["steps"].as_array().unwrap().iter().find(|step| step["name"] == name).unwrap().clone()
    }

    /// A step's read, filtered, written and skipped rows, which must balance.
    #[track_caller]
    pub fn counts(&self, step: &str) -> [u64; 4] {
        let step = self.step(step);
        let counts = ["read", "filtered", "written", "skipped"].map(|name| step[name].as_u64().unwrap());
        assert_eq!(counts[0], counts[1..].iter().sum::<u64>(), "{step}");
        counts
    }
}

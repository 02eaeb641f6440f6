//! A connection in the hands of one task.

use batchline_api::{Cx, Failure, Kind};
use futures::future::BoxFuture;
use sqlx::{
    AssertSqlSafe, Executor, PgConnection, Row,
    postgres::{PgArguments, PgRow},
};
use uuid::Uuid;

use super::{
    Database, error,
    syntax::literal,
    watch::{Backend, Watch},
};

/// An item of a select list. A commit that has been reported must outlive a crash of the server.
pub const DURABLE: &str = "CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'local', true) END";
/// Goes in the same message as COMMIT, after which a pooler hands the backend to someone else.
pub const CLEAN: &str = "CLOSE ALL; DEALLOCATE ALL; UNLISTEN *; DISCARD TEMP; DISCARD SEQUENCES; RESET ALL;
    SELECT pg_advisory_unlock_all()";
pub const CHECK_DEFERRED: &str = "SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED";

/// Dropping it closes the connection, which rolls back. Only [`Session::end`] lets another task have it.
pub struct Session {
    pub connection: PgConnection,
    pub watch: Watch,
}

/// Several statements in one round trip. The rows of all of them come back together.
pub fn simple<'c>(connection: &'c mut PgConnection, sql: &str) -> BoxFuture<'c, sqlx::Result<Vec<PgRow>>> {
    connection.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql)))
}

/// A select list that tags the backend and sets its time zone, for the transaction or else the session.
pub fn settings(cx: &Cx, local: bool) -> String {
    format!(
        "set_config('application_name', {}, {local}), set_config('TimeZone', {}, {local})",
        literal(&cx.tag),
        literal(cx.scope.zone.name())
    )
}

/// Undoes the settings that users' statements may have made. Deferred triggers run first, under those settings.
pub fn restore_settings(cx: &Cx) -> String {
    format!(
        "SET CONSTRAINTS ALL IMMEDIATE; RESET SESSION AUTHORIZATION; RESET ROLE; RESET ALL;
         SELECT set_config('application_name', {}, true), {DURABLE}",
        literal(&cx.tag)
    )
}

/// A comment by which a statement can be found on the server.
pub fn unique_comment() -> String {
    format!("/* {} */", Uuid::new_v4().simple())
}

impl Session {
    /// Begins a transaction and runs `first` in the same round trip. `first` must be safe to send twice.
    pub async fn begin(database: &Database, cx: &Cx, first: &str) -> sqlx::Result<(Session, Vec<PgRow>)> {
        if let Some(connection) = database.take_idle() {
            match Session::begin_on(connection, database, cx, first).await {
                Err(error) if is_stale(&error) => database.forget_idle(),
                outcome => return outcome,
            }
        }
        Session::begin_on(Box::pin(database.connect()).await?, database, cx, first).await
    }

    /// Shows whether the database can be used at all.
    pub async fn reach(database: &Database, cx: &Cx) -> sqlx::Result<()> {
        Session::begin(database, cx, "").await?.0.end("ROLLBACK").await.map(drop)
    }

    async fn begin_on(
        connection: PgConnection,
        database: &Database,
        cx: &Cx,
        first: &str,
    ) -> sqlx::Result<(Session, Vec<PgRow>)> {
        let start = format!("BEGIN ISOLATION LEVEL READ COMMITTED; SELECT {}", unique_comment());
        // sqlx reads nothing while it sends COPY data, so a trigger's notices would block both sides.
        let sql = format!(
            "{start} pg_backend_pid(), extract(epoch FROM now())::text, {},
                 set_config('client_min_messages', 'error', true), {DURABLE};
             {first}",
            settings(cx, true)
        );
        let mut session =
            Session { connection, watch: Watch::new(database, &cx.host, Backend::Running(start)) };
        let mut rows = session.run(&sql).await?.into_iter();
        let ours = rows.next().ok_or(sqlx::Error::RowNotFound)?;
        session.watch.backend = Backend::InTransaction { pid: ours.try_get(0)?, since: ours.try_get(1)? };
        Ok((session, rows.collect()))
    }

    pub async fn run(&mut self, sql: &str) -> sqlx::Result<Vec<PgRow>> {
        self.watch.over(simple(&mut self.connection, sql)).await
    }

    /// One statement with parameters. Its rows are in binary form.
    pub async fn query(&mut self, sql: &str, arguments: PgArguments) -> sqlx::Result<Vec<PgRow>> {
        let query = sqlx::query_with(AssertSqlSafe(sql), arguments).persistent(false);
        self.watch.over(self.connection.fetch_all(query)).await
    }

    /// Runs `last`, which must leave no transaction and no session state, and gives the connection back.
    pub async fn end(mut self, last: &str) -> sqlx::Result<Vec<PgRow>> {
        let rows = self.run(last).await?;
        self.watch.database.keep(self.connection);
        Ok(rows)
    }

    pub fn failure(&self, error: &sqlx::Error) -> Failure {
        self.watch.database.failure(error)
    }
}

fn is_stale(error: &sqlx::Error) -> bool {
    let code = error::code(error);
    error::kind(error) == Kind::Transient
        && (code.is_empty() || code.starts_with("57P") || code.starts_with("08"))
}

//! Has the server parse and plan a step's statements, and run none.

use batchline_api::{Cx, Failure, Result, Type, Value, suggest};
use sqlx::{AssertSqlSafe, Executor, Row, SqlSafeStr};

use super::script::Statement;
use crate::postgres::{
    Database, error, reader,
    session::Session,
    syntax::{literal, unrounded},
    writer::table::missing,
};

pub async fn statement(database: &Database, cx: &Cx, statement: &Statement) -> Result<()> {
    let failed = |error| reader::failure(database, &error);
    let null = |name: &str| match cx.scope.value(name) {
        Ok(value) if value != Value::null(Type::Text) => format!("NULL::{}", unrounded(value.ty)),
        _ => "NULL".to_owned(),
    };
    let sql = statement.with(statement.uses.iter().map(|(_, name)| null(name)));
    // Only planning checks privileges.
    let is_plannable = statement.shape.is_routine && !statement.shape.is_call;
    let (mut session, _) = reader::begin(database, cx, "SAVEPOINT rehearsed").await.map_err(failed)?;
    let tried = if is_plannable {
        session.query(&format!("EXPLAIN {sql}"), Default::default()).await.map(drop)
    } else {
        let parsing = session.connection.prepare_with(AssertSqlSafe(sql).into_sql_str(), &[]);
        session.watch.over(parsing).await.map(drop)
    };
    session.run("ROLLBACK TO rehearsed").await.map_err(failed)?;
    let outcome = match tried {
        Ok(()) => Ok(()),
        Err(cause) => Err(match (error::code(&cause), reader::failure(database, &cause)) {
            // It is the stand-in for a value whose type is not yet known that fits no one operator.
            ("42725" | "42P18", failure) if !statement.uses.is_empty() => Failure::lost(failure.message),
            ("42P01", Failure { lacks: Some(table), message, .. }) if !message.contains("FROM-clause") => {
                missing(&mut session, &table).await
            }
            ("42703", failure) => match near_column(&mut session, &cause).await {
                Some(advice) => failure.advise(advice),
                None => failure,
            },
            ("42601", failure) if failure.message.contains("\"{\"") => {
                failure.advise("in SQL, write a parameter as :name")
            }
            (_, failure) => failure,
        }),
    };
    session.end("ROLLBACK").await.map_err(failed)?;
    outcome
}

/// The server gives no hint for a column that is written to, but names its table.
async fn near_column(session: &mut Session, cause: &sqlx::Error) -> Option<String> {
    let mut names = error::from_server(cause)?.message().split('"').skip(1).step_by(2);
    let (column, table) = (names.next()?, literal(names.next()?));
    let sql = format!(
        "SELECT attname::text FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
         WHERE relname = {table} AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    );
    let rows = session.run(&sql).await.ok()?;
    Some(suggest(column, rows.iter().filter_map(|row| row.try_get::<&str, _>(0).ok())))
}

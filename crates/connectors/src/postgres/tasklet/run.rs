//! Runs one statement of a `sql` step.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use indexmap::{IndexMap, IndexSet};
use sqlx::{AssertSqlSafe, Column, Either, Executor, Row, SqlSafeStr, Statement as _};

use super::{script::Statement, shape::Changes};
use crate::postgres::{
    datum::{self, Datum},
    session::{Session, unique_comment},
    watch::Backend,
};

/// By name. A value that is missing here is a null of no type.
pub type Bindings = BTreeMap<String, Datum>;
pub type Columns = IndexMap<String, Datum>;

pub struct Effect {
    pub changed: u64,
    /// The one row that it returned, nulls if there was none, and `None` if there were several.
    pub row: Option<Columns>,
}

/// The statement with `$1` and so on, and the values for those.
fn bind<'a>(statement: &Statement, bindings: &'a Bindings) -> (String, Vec<&'a Datum>) {
    let mut names = IndexSet::new();
    let sql = statement.with(statement.uses.iter().map(|(_, name)| match bindings.contains_key(name) {
        true => format!("${}", names.insert_full(name).0 + 1),
        false => "NULL".to_owned(),
    }));
    (sql, names.into_iter().map(|name| &bindings[name]).collect())
}

pub async fn run(
    session: &mut Session,
    statement: &Statement,
    bindings: &Bindings,
    wants_row: bool,
) -> sqlx::Result<Effect> {
    let (sql, data) = bind(statement, bindings);
    let sql = findable(session, sql);
    let mut nulls = Columns::new();
    if wants_row {
        let types: Vec<_> = data.iter().map(|datum| datum.sql_type()).collect();
        let describing = session.connection.prepare_with(AssertSqlSafe(sql.as_str()).into_sql_str(), &types);
        let described = session.watch.over(describing).await?;
        nulls
            .extend(described.columns().iter().map(|column| (column.name().to_owned(), Datum::null(column))));
    }
    let in_transaction = matches!(session.watch.backend, Backend::InTransaction { .. });
    let before = match statement.shape.changes {
        Changes::Hidden if in_transaction => Some(changes_so_far(session).await?),
        _ => None,
    };
    let query = sqlx::query_with(AssertSqlSafe(sql), datum::arguments(data)?).persistent(false);
    let (mut first, mut rows, mut reported) = (None, 0_u64, 0);
    let mut results = session.connection.fetch_many(query);
    while let Some(result) = session.watch.over(results.try_next()).await? {
        match result {
            Either::Left(done) => reported = done.rows_affected(),
            Either::Right(row) => {
                rows += 1;
                first.get_or_insert(row);
            }
        }
    }
    drop(results);
    let changed = match before {
        Some(before) => changes_so_far(session).await?.saturating_sub(before),
        None if statement.shape.changes == Changes::Reported => reported,
        None => 0,
    };
    let row = match first.filter(|_| wants_row) {
        Some(_) if rows > 1 => None,
        Some(row) => {
            let columns = row.columns().iter().map(|it| Ok((it.name().to_owned(), Datum::read(&row, it)?)));
            Some(columns.collect::<sqlx::Result<_>>()?)
        }
        None => Some(nulls),
    };
    Ok(Effect { changed, row })
}

/// Outside a transaction, the backend is known only by the text of its statement.
fn findable(session: &mut Session, sql: String) -> String {
    let Backend::Running(start) = &mut session.watch.backend else { return sql };
    *start = unique_comment();
    format!("{start} {sql}")
}

async fn changes_so_far(session: &mut Session) -> sqlx::Result<u64> {
    // Object ids below 16384 are the catalog's.
    const COUNT: &str = "SELECT coalesce(sum(pg_stat_get_xact_tuples_inserted(oid)
            + pg_stat_get_xact_tuples_updated(oid) + pg_stat_get_xact_tuples_deleted(oid)), 0)::bigint
        FROM pg_class WHERE relkind = 'r' AND relpersistence <> 't' AND oid >= 16384";
    let rows = session.run(COUNT).await?;
    Ok(rows.first().ok_or(sqlx::Error::RowNotFound)?.try_get::<i64, _>(0)?.unsigned_abs())
}

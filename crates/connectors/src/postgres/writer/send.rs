//! Sends some of a chunk's rows: by COPY where it can, and else as the parameters of a statement.

use batchline_api::Result;
use sqlx::Row;

use super::{
    cast::Cells,
    encode::{Encoder, SqlArray},
    options::Verb,
    order::Keys,
    plan::{Mapping, Plan},
    statement::Builder,
    table::Table,
};
use crate::postgres::{
    datum::{self, Datum},
    error,
    ledger::of_no_row,
    session::{CHECK_DEFERRED, Session},
    syntax::identifier,
};

pub struct Sender<'a> {
    table: &'a Table,
    plan: &'a Plan,
    wire: Wire<'a>,
}

enum Wire<'a> {
    Copy(Encoder<'a>),
    Arrays(Vec<SqlArray<'a>>, Keys),
}

/// Postgres refuses COPY under row-level security, and COPY has no way to cast a number to `money`.
fn can_copy(table: &Table, plan: &Plan) -> bool {
    plan.verb() == Some(Verb::Append)
        && !table.row_security
        && !plan.columns.iter().any(Mapping::is_number_for_money)
}

impl<'a> Sender<'a> {
    /// Only `rows` will be sent.
    pub fn new((table, plan): (&'a Table, &'a Plan), cells: &'a [Cells], rows: &[u32]) -> Sender<'a> {
        let wire = if can_copy(table, plan) {
            let as_text = || Encoder::Text(cells.iter().map(Cells::texts).collect());
            Wire::Copy(Encoder::binary(cells).unwrap_or_else(as_text))
        } else {
            Wire::Arrays(cells.iter().map(SqlArray::of).collect(), Keys::of(table, plan, cells, rows))
        };
        Sender { table, plan, wire }
    }

    /// Gives the rows that an update found no match for.
    pub async fn send(&self, session: &mut Session, rows: &[u32]) -> sqlx::Result<Vec<u32>> {
        let missed = match &self.wire {
            _ if rows.is_empty() => return Ok(Vec::new()),
            Wire::Copy(encoder) => self.copy(session, encoder, rows).await.map(|()| Vec::new())?,
            Wire::Arrays(arrays, keys) => {
                let sql =
                    Builder { table: self.table, plan: self.plan, keys: *keys, rows: rows.len() }.build();
                let mut numbers = session.query(&sql.with_rows, self.arguments(arrays, rows)?).await?;
                if let Some(then) = &sql.then {
                    numbers = session.run(then).await?;
                }
                let row = |number: i32| rows[number as usize - 1];
                numbers.iter().map(|number| number.try_get(0).map(row)).collect::<sqlx::Result<_>>()?
            }
        };
        if self.table.may_defer() {
            session.run(CHECK_DEFERRED).await?;
        }
        Ok(missed)
    }

    /// Has the server plan the table's statement, which shows a missing privilege or operator.
    pub async fn rehearse(&self, session: &mut Session) -> Result<()> {
        let (Wire::Arrays(arrays, _), Some(verb)) = (&self.wire, self.plan.verb()) else { return Ok(()) };
        let sql = Builder { table: self.table, plan: self.plan, keys: Keys::Rising, rows: 0 }.at_once(verb);
        let explained =
            async { session.query(&format!("EXPLAIN {sql}"), self.arguments(arrays, &[])?).await }.await;
        explained.map(drop).map_err(|error| {
            let failure = of_no_row(session.failure(&error));
            let (table, role) = (&self.table.sql_name, identifier(session.watch.database.role()));
            match error::code(&error) {
                "42501" => failure.advise(format!("GRANT {} ON {table} TO {role}", privileges(verb))),
                _ => failure,
            }
        })
    }

    fn arguments(&self, arrays: &[SqlArray<'_>], rows: &[u32]) -> sqlx::Result<sqlx::postgres::PgArguments> {
        let values = self.plan.values().iter().map(Datum::text_of);
        datum::arguments(&arrays.iter().map(|array| array.encode(rows)).chain(values).collect::<Vec<_>>())
    }

    async fn copy(&self, session: &mut Session, encoder: &Encoder<'_>, mut rows: &[u32]) -> sqlx::Result<()> {
        let Session { connection, watch, .. } = session;
        let names: Vec<_> =
            self.plan.columns.iter().map(|mapping| identifier(&mapping.target.name)).collect();
        let statement = format!(
            "COPY {} ({}) FROM STDIN (FORMAT {})",
            self.table.sql_name,
            names.join(", "),
            encoder.format()
        );
        let mut copy = watch.over(connection.copy_in_raw(&statement)).await?;
        let mut buffer = encoder.start();
        while !rows.is_empty() {
            rows = encoder.fill(&mut buffer, rows);
            watch.over(copy.send(buffer.as_slice())).await?;
            buffer.clear();
        }
        watch.over(copy.finish()).await.map(drop)
    }
}

fn privileges(verb: Verb) -> &'static str {
    match verb {
        Verb::Append => "INSERT",
        Verb::Ignore => "SELECT, INSERT",
        Verb::Upsert => "SELECT, INSERT, UPDATE",
        Verb::Update => "SELECT, UPDATE",
    }
}

//! Users' own writers and tasklets, run through the library's test helper.

mod misuse;
mod plain;
mod sandbox;
mod tasklets;
mod writers;

use batchline::{
    App, Context, PostgresWriter, Result,
    sqlx::{self, AssertSqlSafe, PgConnection},
    testing::Sandbox,
};
use serde::Deserialize;

#[derive(Deserialize)]
struct Number {
    n: i64,
}

/// Runs its statement with the rows' numbers as `$1`.
#[derive(Deserialize)]
struct Statement(String);

impl PostgresWriter for Statement {
    type Row = Number;

    async fn write(&self, db: &mut PgConnection, rows: &[Number], _: &Context) -> Result<()> {
        let numbers: Vec<_> = rows.iter().map(|row| row.n).collect();
        sqlx::query(AssertSqlSafe(self.0.as_str())).bind(numbers).execute(db).await?;
        Ok(())
    }
}

fn app() -> App {
    App::new().postgres_writer("statement", |sql: String| Ok(Statement(sql)))
}

async fn sandbox(app: App, tables: &str) -> Sandbox {
    let sandbox = Sandbox::new(app).await;
    sandbox.sql(tables).await;
    sandbox
}

/// A job whose one step, `load`, gives the numbers up to `rows` to a custom writer.
fn writing(custom: &str, rows: u32, keys: &str) -> String {
    let read = format!("read: {{ range: {{ from: 1, to: {rows} }} }}");
    format!("job: own\nsteps:\n  - {{ name: load, {read}, write: {{ custom: {custom} }}, {keys} }}\n")
}

fn statement(sql: &str) -> String {
    format!("{{ name: statement, with: {sql:?} }}")
}

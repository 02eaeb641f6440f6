//! Receipts and fences, which make a write happen once. They live in the target database.

use batchline_api::{Cx, Failure, Key, Kind, Receipt, Result};
use sqlx::{Row, postgres::PgRow};
use uuid::Uuid;

use super::{
    Database, error,
    session::Session,
    syntax::{identifier, literal},
};

const CREATE_SCHEMA: &str = "CREATE SCHEMA IF NOT EXISTS batchline";
const CREATE_TABLES: &str = "CREATE TABLE IF NOT EXISTS batchline.fences \
    (step_run uuid PRIMARY KEY, epoch bigint NOT NULL); \
    CREATE TABLE IF NOT EXISTS batchline.receipts \
    (step_run uuid, key bigint, receipt text, PRIMARY KEY (step_run, key))";
/// Reads the catalog itself, which takes no privilege and is never out of date.
const SURVEY: &str = "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'batchline'), count(*) = 2
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname = 'batchline' AND relname IN ('fences', 'receipts')";
/// Changes nothing, but fails for a role that lacks a privilege which a chunk will need.
const TRY_PRIVILEGES: &str = "INSERT INTO batchline.receipts SELECT * FROM batchline.receipts WHERE false;
    UPDATE batchline.receipts SET receipt = NULL WHERE false; DELETE FROM batchline.receipts WHERE false";
/// `batchlin` in ASCII.
const CREATION_LOCK: i64 = 0x6261_7463_686c_696e;

pub enum Claim {
    /// A transaction that holds the fence and the receipt's row, with the rows of the caller's statements.
    Fresh(Session, Vec<PgRow>),
    Committed(Box<Receipt>),
}

/// Begins the transaction for `key`, and runs `also` in the same round trip.
pub async fn claim(database: &Database, cx: &Cx, key: Key, also: &str) -> Result<Claim> {
    let Cx { step_run, epoch, .. } = cx;
    let failed = |error| database.failure(&error);
    let sql = format!(
        "INSERT INTO batchline.receipts (step_run, key)
         SELECT step_run, {key} FROM batchline.fences WHERE step_run = '{step_run}' AND epoch = {epoch} FOR SHARE
         ON CONFLICT DO NOTHING RETURNING key AS claimed; {also}"
    );
    let (session, mut rows) = Session::begin(database, cx, &sql).await.map_err(failed)?;
    if rows.first().is_some_and(|row| row.try_column("claimed").is_ok()) {
        rows.remove(0);
        return Ok(Claim::Fresh(session, rows));
    }
    // A statement of its own, since the one that waited for the other attempt cannot see its row.
    let sql = format!(
        "SELECT key, receipt FROM batchline.receipts JOIN batchline.fences USING (step_run)
         WHERE step_run = '{step_run}' AND key = {key} AND epoch = {epoch}; ROLLBACK"
    );
    match session.end(&sql).await.map_err(failed)?.first() {
        Some(row) => Ok(Claim::Committed(Box::new(read_receipt(database, row)?.1))),
        None => {
            Err(Failure::lost(format!("the step's fence in {} has shut this attempt out", database.name())))
        }
    }
}

/// Ends a claimed transaction. In one that has failed the update fails too, where a bare COMMIT would
/// roll back and report success.
pub fn commit_statement(cx: &Cx, key: Key, receipt: &Receipt) -> String {
    format!(
        "UPDATE batchline.receipts SET receipt = {} WHERE step_run = '{}' AND key = {key}; COMMIT",
        literal(&serde_json::json!(receipt).to_string()),
        cx.step_run
    )
}

/// A lost connection leaves the outcome unknown, and is transient: the next attempt finds the receipt or not.
pub async fn commit(session: Session, cx: &Cx, key: Key, receipt: &Receipt) -> Result<()> {
    let database = session.watch.database.clone();
    let ended = session.end(&commit_statement(cx, key, receipt)).await;
    ended.map(drop).map_err(|error| of_no_row(database.failure(&error)))
}

/// For a failure that cannot be put down to a row that might be skipped.
pub fn of_no_row(failure: Failure) -> Failure {
    if failure.kind == Kind::Row { Failure { kind: Kind::Fatal, ..failure } } else { failure }
}

pub async fn fence(database: &Database, cx: &Cx, keys: &[Key]) -> Result<Vec<(Key, Receipt)>> {
    let Cx { step_run, epoch, .. } = cx;
    let keys: Vec<_> = keys.iter().map(Key::to_string).collect();
    let sql = format!(
        "{TRY_PRIVILEGES};
         INSERT INTO batchline.fences AS fence VALUES ('{step_run}', {epoch})
         ON CONFLICT (step_run) DO UPDATE SET epoch = greatest(fence.epoch, excluded.epoch);
         SELECT key, receipt FROM batchline.receipts
         WHERE step_run = '{step_run}' AND key = ANY ('{{{}}}') ORDER BY key",
        keys.join(",")
    );
    administer(database, cx, &sql).await?.iter().map(|row| read_receipt(database, row)).collect()
}

/// A fence outlives its receipts, so it shows that its step run was here.
pub async fn knows(database: &Database, cx: &Cx, step_run: Uuid) -> Result<bool> {
    let sql = format!("SELECT epoch FROM batchline.fences WHERE step_run = '{step_run}'");
    Ok(!administer(database, cx, &sql).await?.is_empty())
}

/// A close that wakes after a restart leaves the receipts alone, since the restart may have made some.
pub async fn finish(database: &Database, cx: &Cx) -> Result<()> {
    let Cx { step_run, epoch, .. } = cx;
    let sql = format!(
        "DELETE FROM batchline.receipts WHERE step_run = '{step_run}'
         AND NOT EXISTS (SELECT FROM batchline.fences WHERE step_run = '{step_run}' AND epoch > {epoch})"
    );
    administer(database, cx, &sql).await.map(drop)
}

pub async fn discard(database: &Database, cx: &Cx) -> Result<()> {
    fence(database, cx, &[]).await?;
    finish(database, cx).await
}

/// Whether the role may use our tables, or create them where they are missing. It only reads the catalog.
pub async fn check_privileges(database: &Database, cx: &Cx) -> Result<()> {
    const MAY: &str = "SELECT current_setting('transaction_read_only') = 'on', coalesce(
        (SELECT has_schema_privilege(n.oid, 'USAGE') AND coalesce(
            (SELECT bool_and(has_table_privilege(c.oid, privilege))
             FROM pg_class c, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) privilege
             WHERE relnamespace = n.oid AND relname IN ('fences', 'receipts')
                AND (relname, privilege) <> ('fences', 'DELETE')),
            has_schema_privilege(n.oid, 'CREATE'))
         FROM pg_namespace n WHERE nspname = 'batchline'),
        has_database_privilege(current_database(), 'CREATE')); ROLLBACK";
    let asked = async {
        let rows = Session::begin(database, cx, "").await?.0.end(MAY).await?;
        let row = rows.first().ok_or(sqlx::Error::RowNotFound)?;
        Ok((row.try_get(0)?, row.try_get(1)?))
    };
    let name = database.name();
    match asked.await.map_err(|error| database.failure(&error))? {
        (true, _) => Err(Failure::fatal(format!("{name} is read-only")).advise(error::USE_A_PRIMARY)),
        (_, false) => Err(Failure::fatal(format!("permission denied for the schema batchline in {name}"))
            .advise(grants(database.role()))),
        _ => Ok(()),
    }
}

/// Runs `sql` in a transaction, after creating our tables if they are missing.
async fn administer(database: &Database, cx: &Cx, sql: &str) -> Result<Vec<PgRow>> {
    let (mut session, survey) =
        Session::begin(database, cx, SURVEY).await.map_err(|error| database.failure(&error))?;
    let work = async {
        if !what_exists(&survey)?.1 {
            let survey =
                session.run(&format!("SELECT pg_advisory_xact_lock({CREATION_LOCK}); {SURVEY}")).await?;
            // IF NOT EXISTS asks for the privilege to create even when there is nothing to do.
            let (schema, tables) = what_exists(&survey)?;
            for (exists, create) in [(schema, CREATE_SCHEMA), (tables, CREATE_TABLES)] {
                if !exists {
                    session.run(create).await?;
                }
            }
        }
        session.end(&format!("{sql}; COMMIT")).await
    };
    work.await.map_err(|error| match error::code(&error) {
        "42501" => database.failure(&error).advise(grants(database.role())),
        _ => of_no_row(database.failure(&error)),
    })
}

/// The schema, and both tables.
fn what_exists(survey: &[PgRow]) -> sqlx::Result<(bool, bool)> {
    let row = survey.last().ok_or(sqlx::Error::RowNotFound)?;
    Ok((row.try_get(0)?, row.try_get(1)?))
}

fn grants(role: &str) -> String {
    let role = identifier(role);
    format!(
        "writing each row once takes two small tables, so ask the database's owner to run: {CREATE_SCHEMA}; \
         {CREATE_TABLES}; GRANT USAGE ON SCHEMA batchline TO {role}; \
         GRANT SELECT, INSERT, UPDATE, DELETE ON batchline.fences, batchline.receipts TO {role};"
    )
}

fn read_receipt(database: &Database, row: &PgRow) -> Result<(Key, Receipt)> {
    let read = || Ok((row.try_get(0)?, row.try_get_unchecked::<sqlx::types::Json<Receipt>, _>(1)?.0));
    read().map_err(|error| database.failure(&error))
}

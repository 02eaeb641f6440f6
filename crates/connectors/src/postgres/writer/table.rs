//! What the catalog says of the target table.

use batchline_api::{Failure, Result, suggest};
use serde::Deserialize;
use sqlx::{
    Arguments, Row,
    postgres::{PgArguments, types::Oid},
    types::Json,
};

use super::options::Verb;
use crate::postgres::{session::Session, syntax::literal};

#[derive(Default, Deserialize)]
pub struct Table {
    /// With its schema, and quoted by the server.
    pub sql_name: String,
    /// `pg_class.relkind`
    pub kind: char,
    pub row_security: bool,
    pub lockable: bool,
    /// A trigger may change or drop a row before the constraints see it.
    pub mending_trigger: bool,
    pub any_trigger: bool,
    pub deferrable: bool,
    #[serde(skip)]
    pub columns: Vec<Attribute>,
    pub checks: Vec<Check>,
    pub keys: Vec<UniqueKey>,
    pub references: Vec<Reference>,
    #[serde(skip)]
    pub columns_stamp: String,
    #[serde(skip)]
    pub rules_stamp: String,
}

#[derive(Clone, Deserialize)]
pub struct Attribute {
    pub name: String,
    /// The type as SQL writes it.
    pub declared: String,
    /// The type beneath any domains, with no length or precision.
    pub unbounded: String,
    pub collation: Option<String>,
    /// Its collation, if any, holds texts equal only if their bytes are.
    pub deterministic: bool,
    /// Beneath any domains: a built-in type's name in the catalog, or `enum`, or empty.
    pub base: String,
    pub textual: bool,
    pub typmod: i32,
    /// The types that its values are made of, with `record` for any composite one.
    pub parts: Vec<String>,
    pub not_null: bool,
    pub has_default: bool,
    pub generated: bool,
    pub always_identity: bool,
    pub may_insert: bool,
}

impl Attribute {
    /// Values that `=` holds equal are the very same, unlike 1.0 and 1.00.
    pub fn is_exact(&self) -> bool {
        match self.base.as_str() {
            "bool" | "int2" | "int4" | "int8" | "date" | "time" | "timestamp" | "timestamptz" | "uuid"
            | "bytea" => true,
            "text" | "varchar" => self.deterministic,
            "numeric" | "bpchar" => self.deterministic && self.typmod >= 0,
            _ => false,
        }
    }

    /// Describes a statement's parameters as columns, which are named by their numbers.
    pub async fn of_types(session: &mut Session, types: Vec<Oid>) -> sqlx::Result<Vec<Attribute>> {
        const PARAMETERS: &str =
            "SELECT 0::oid AS attrelid, n::smallint AS attnum, n::text AS attname, atttypid,
                -1 AS atttypmod, 0::oid AS attcollation, false AS attnotnull, false AS atthasdef,
                '' AS attidentity, '' AS attgenerated
            FROM unnest($1) WITH ORDINALITY AS given(atttypid, n)";
        let mut arguments = PgArguments::default();
        arguments.add(types).map_err(sqlx::Error::Encode)?;
        Attribute::read(session, PARAMETERS, arguments).await
    }

    async fn read(
        session: &mut Session,
        attributes: &str,
        arguments: PgArguments,
    ) -> sqlx::Result<Vec<Attribute>> {
        let sql = format!("WITH RECURSIVE attributes AS ({attributes}) {}", include_str!("columns.sql"));
        let rows = session.query(&sql, arguments).await?;
        rows.iter().map(|row| Ok(row.try_get::<Json<Attribute>, _>(0)?.0)).collect()
    }
}

#[derive(Deserialize)]
pub struct Check {
    pub name: String,
    pub condition: String,
    pub columns: Vec<String>,
}

/// A unique index or an exclusion constraint.
#[derive(Deserialize)]
pub struct UniqueKey {
    pub name: String,
    pub columns: Vec<String>,
    pub leading: Option<String>,
    pub expressions: Vec<String>,
    pub predicate: Option<String>,
    /// It is an index on whole columns of every row, which `ON CONFLICT` can name.
    pub arbiter: bool,
    pub deferrable: bool,
    /// Rows collide exactly when `=` holds for all the expressions.
    pub plain: bool,
}

/// A foreign key.
#[derive(Deserialize)]
pub struct Reference {
    pub name: String,
    pub parent: String,
    pub to_itself: bool,
    /// It is enforced, and this role sees every row of the parent.
    pub askable: bool,
    pub validated: bool,
    pub columns: Vec<String>,
    pub parent_columns: Vec<String>,
    /// Each with the cast, if any, by which our side selects that very operator.
    pub operators: Vec<(String, String)>,
}

/// A query for a text that changes whenever a column of the table does.
pub fn columns_stamp(sql_name: &str) -> String {
    let table = literal(sql_name);
    format!("SELECT xmin::text FROM pg_attribute WHERE attrelid = {table}::regclass AND attnum > 0")
}

/// The same for its constraints, indexes and triggers.
pub fn rules_stamp(sql_name: &str) -> String {
    let table = literal(sql_name);
    format!(
        "SELECT xmin::text FROM pg_constraint WHERE conrelid = {table}::regclass
         UNION ALL SELECT xmin::text FROM pg_index WHERE indrelid = {table}::regclass
         UNION ALL SELECT xmin::text FROM pg_trigger WHERE tgrelid = {table}::regclass"
    )
}

/// Joins the rows of one of those queries.
pub fn stamp(rows: &[sqlx::postgres::PgRow]) -> String {
    let mut versions: Vec<&str> = rows.iter().filter_map(|row| row.try_get(0).ok()).collect();
    versions.sort_unstable();
    versions.join(" ")
}

impl Table {
    /// `sql_name` is quoted, and `shown` is the name as the job gives it.
    pub async fn inspect(session: &mut Session, sql_name: &str, shown: &str, verb: Verb) -> Result<Table> {
        let table =
            match Table::read(session, sql_name, verb).await.map_err(|error| session.failure(&error))? {
                Some(table) => table,
                None => return Err(missing(session, shown).await),
            };
        if !(matches!(table.kind, 'r' | 'p' | 'f') || table.kind == 'v' && table.mending_trigger) {
            return Err(Failure::fatal(format!("{shown} is not a table"))
                .advise("name a table, or a view that has an INSTEAD OF trigger"));
        }
        Ok(table)
    }

    /// Stands for whatever a job's own statement writes to, of which nothing can be assumed.
    pub async fn unknown(session: &mut Session) -> Result<Table> {
        let deferrable = session.run("SELECT FROM pg_trigger WHERE tgdeferrable LIMIT 1").await;
        let deferrable = !deferrable.map_err(|error| session.failure(&error))?.is_empty();
        Ok(Table { mending_trigger: true, any_trigger: true, deferrable, ..Table::default() })
    }

    pub async fn read(session: &mut Session, sql_name: &str, verb: Verb) -> sqlx::Result<Option<Table>> {
        const COLUMNS: &str =
            "SELECT * FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";
        const INSERT: i32 = 4;
        const UPDATE: i32 = 16;
        let exists =
            format!("SET LOCAL jit = off; SELECT WHERE to_regclass({}) IS NOT NULL", literal(sql_name));
        if session.run(&exists).await?.is_empty() {
            return Ok(None);
        }
        // The stamps come first, so that a change in between makes them stale rather than the facts.
        let columns_stamp = stamp(&session.run(&columns_stamp(sql_name)).await?);
        let rules_stamp = stamp(&session.run(&rules_stamp(sql_name)).await?);
        let mut arguments = PgArguments::default();
        arguments.add(sql_name).map_err(sqlx::Error::Encode)?;
        let columns = Attribute::read(session, COLUMNS, arguments.clone()).await?;
        let events = match verb {
            Verb::Append | Verb::Ignore => [INSERT, INSERT],
            Verb::Upsert => [INSERT, INSERT | UPDATE],
            Verb::Update => [UPDATE, UPDATE],
        };
        events.into_iter().try_for_each(|bits| arguments.add(bits)).map_err(sqlx::Error::Encode)?;
        let rows = session.query(include_str!("inspect.sql"), arguments).await?;
        let table = rows.first().map(|row| row.try_get::<Json<Table>, _>(0)).transpose()?;
        Ok(table.map(|Json(table)| Table { columns, columns_stamp, rules_stamp, ..table }))
    }

    /// A trigger may write to other tables, whose constraints may be deferred.
    pub fn may_defer(&self) -> bool {
        self.deferrable || self.any_trigger
    }

    pub fn refers_to_itself(&self) -> bool {
        self.references.iter().any(|reference| reference.to_itself)
    }
}

pub async fn missing(session: &mut Session, shown: &str) -> Failure {
    const NAMES: &str = "SELECT c.oid::regclass::text, format('%I.%I', nspname, relname), relname::text
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p', 'f') AND nspname !~ '^(pg_|information_schema$|batchline$)'
        ORDER BY relispartition, 1 LIMIT 10000";
    let rows = session.run(NAMES).await.unwrap_or_default();
    let names = |column: usize| rows.iter().filter_map(move |row| row.try_get::<&str, _>(column).ok());
    let bare = shown.rsplit('.').next().unwrap_or(shown).trim_matches('"');
    let advice = match names(2).zip(names(0)).find(|(name, _)| name.eq_ignore_ascii_case(bare)) {
        Some((_, namesake)) => format!("did you mean `{namesake}`?"),
        None if rows.is_empty() => "create it first".to_owned(),
        None => suggest(shown, names(usize::from(shown.contains('.')))),
    };
    Failure::fatal(format!("there is no table {shown} in {}", session.watch.database.name()))
        .advise(advice)
        .lacking(shown)
}

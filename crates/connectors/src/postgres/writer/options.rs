//! The writer's options, and the one mode that they choose.

use batchline_api::{Failure, Located, Node, Result, Setup};
use schemars::JsonSchema;
use serde::Deserialize;

use super::script::Script;
use crate::postgres::{Database, syntax::sql_name};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `postgres` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
    /// The table to write to, named as in SQL.
    table: Option<Located<String>>,
    /// Write only these and the keys. Default: every column of the rows.
    columns: Option<Vec<Located<String>>>,
    /// Update the row with these keys, or insert it.
    upsert: Option<Vec<Located<String>>>,
    /// Insert a row unless one has these keys.
    ignore_duplicates: Option<Vec<Located<String>>>,
    /// Update the rows with these keys. A row that matches none is a bad row.
    update: Option<Vec<Located<String>>>,
    /// In place of `table`: statements for each row, with `:column` values.
    sql: Option<Located<String>>,
}

pub enum Mode {
    Table(Destination),
    Sql(Script),
}

pub struct Destination {
    /// As the job gives it.
    pub name: Located<String>,
    pub sql_name: String,
    pub verb: Verb,
    /// The columns by which a row finds its match. An append has none.
    pub keys: Vec<Located<String>>,
    /// The keys are among them.
    pub columns: Option<Vec<Located<String>>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Append,
    Upsert,
    Ignore,
    Update,
}

impl Verb {
    /// Its key in a job file.
    pub fn key(self) -> &'static str {
        match self {
            Verb::Append => "table",
            Verb::Upsert => "upsert",
            Verb::Ignore => "ignore_duplicates",
            Verb::Update => "update",
        }
    }
}

pub fn read(node: &Node, setup: &Setup<'_>) -> Result<(Database, Mode)> {
    let options: Options = node.read()?;
    let database = Database::clone(&*setup.resources.get(options.resource.as_ref())?);
    Ok((database, choose(options, setup).map_err(|failure| failure.on_line(node.line))?))
}

fn choose(options: Options, setup: &Setup<'_>) -> Result<Mode> {
    let Options { table, columns, upsert, ignore_duplicates, update, sql, .. } = options;
    let both = |one: &str, other: &str| {
        Failure::invalid(format!("`{one}` and `{other}` cannot be used together"))
            .advise("keep one of them, or give each a writer of its own")
    };
    let keyed = [(Verb::Upsert, upsert), (Verb::Ignore, ignore_duplicates), (Verb::Update, update)];
    let mut keyed = keyed.into_iter().filter_map(|(verb, keys)| Some((verb, keys?)));
    let (verb, keys) = keyed.next().unwrap_or((Verb::Append, Vec::new()));
    if let Some((other, _)) = keyed.next() {
        return Err(both(verb.key(), other.key()));
    }
    let name = match (sql, table) {
        (Some(_), table) if table.is_some() || verb != Verb::Append => return Err(both("sql", verb.key())),
        (Some(_), _) if columns.is_some() => return Err(both("sql", "columns")),
        (Some(sql), _) => return Script::parse(&sql, setup).map(Mode::Sql),
        (None, Some(name)) => name,
        (None, None) => {
            return Err(Failure::invalid("the `postgres` writer needs `table` or `sql`")
                .advise("add one, as in `table: orders`"));
        }
    };
    if verb != Verb::Append && keys.is_empty() {
        return Err(Failure::invalid(format!("`{}` names no column", verb.key()))
            .advise(format!("list the key's columns, as in `{}: [id]`", verb.key())));
    }
    let sql_name = sql_name(&name)?;
    let columns = columns.map(|listed| listed.into_iter().chain(keys.iter().cloned()).collect());
    Ok(Mode::Table(Destination { name, sql_name, verb, keys, columns }))
}

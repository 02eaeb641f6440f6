//! What the server says of a table and of columns, and the form in which each column is asked for.

use std::collections::HashSet;

use arrow_schema::Field;
use batchline_api::{Column, Failure, Located, Node, Result, Type, suggest};
use serde::{Deserialize, Serialize};
use sqlx::{
    Arguments, Column as _, Row,
    postgres::{PgArguments, PgColumn, PgRow, types::Oid},
    types::Json,
};

use super::failure;
use crate::postgres::{
    session::Session,
    syntax::{identifier, list},
    writer::{form::Form, plan::find, table::missing},
};

/// What a value of a fixed size is taken to weigh.
const FIXED_BYTES: usize = 16;

#[derive(Default, Deserialize)]
pub struct Table {
    pub columns: Vec<String>,
    /// The keys that are unique and not null, the primary one first.
    pub keys: Vec<Vec<String>>,
    pub has_primary_key: bool,
    /// Its rows include those of tables that its constraints do not bind.
    pub inherited: bool,
    /// Some value may be stored outside its row.
    pub may_be_wide: bool,
}

impl Table {
    pub async fn inspect(session: &mut Session, sql_name: &str, shown: &Located<String>) -> Result<Table> {
        let mut arguments = PgArguments::default();
        let found = async {
            arguments.add(sql_name).map_err(sqlx::Error::Encode)?;
            let rows = session.query(include_str!("table.sql"), arguments).await?;
            rows.first().map(|row| row.try_get::<Json<Table>, _>(0)).transpose()
        };
        match found.await.map_err(|error| session.failure(&error))? {
            Some(Json(table)) => Ok(table),
            None => Err(missing(session, shown).await.on_line(shown.line)),
        }
    }

    /// The column that the job means by `wanted`.
    pub fn column(&self, label: &str, wanted: &Located<String>) -> Result<String> {
        let index = locate(&format!("{label} has"), wanted, self.columns.iter().map(String::as_str))?;
        Ok(self.columns[index].clone())
    }
}

/// `owner` begins the message if there is no such column: `the rows have`.
pub fn locate<'a>(
    owner: &str,
    wanted: &Located<String>,
    names: impl Iterator<Item = &'a str> + Clone,
) -> Result<usize> {
    let lacking = || {
        Failure::invalid(format!("{owner} no column `{}`", wanted.value))
            .advise(suggest(wanted, names.clone()))
    };
    let found = find(wanted, names.clone()).and_then(|index| index.ok_or_else(lacking));
    found.map_err(|failure| failure.on_line(wanted.line))
}

/// One name, or a list of them.
pub fn listed(node: &Node) -> Result<Vec<Located<String>>> {
    let names: Vec<_> = if node.is_list() { node.read()? } else { vec![node.read()?] };
    if names.is_empty() {
        return Err(Failure::invalid("the list of columns is empty").on_line(node.line).advise("name one"));
    }
    Ok(names)
}

pub fn refuse_repeats<'a>(names: impl IntoIterator<Item = &'a String>, advice: &str) -> Result<()> {
    let mut seen = HashSet::new();
    names.into_iter().find(|name| !seen.insert(*name)).map_or(Ok(()), |name| {
        Err(Failure::invalid(format!("there would be two columns `{name}`")).advise(advice))
    })
}

/// How a column's values arrive.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Wire {
    /// One of our own types: text and plain `numeric` as text, and the others in binary form.
    Typed(Type),
    Uuid,
    /// As the server prints it.
    Printed,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Selected {
    pub name: String,
    pub wire: Wire,
    /// Beneath any domains, and with no length or precision.
    pub sql_type: String,
    oid: u32,
    varies: bool,
    /// Of the table's column behind it, if there is one. So is `primary`.
    pub not_null: bool,
    pub primary: bool,
}

#[derive(Deserialize)]
struct Facts {
    base: String,
    sql_type: String,
    typmod: i32,
    varies: bool,
    not_null: bool,
    primary: bool,
}

/// A query for one row of nulls that has the columns of `items`, and reads nothing.
pub fn probe(items: &str, from: &str) -> String {
    format!("SELECT probed.* FROM (SELECT) one LEFT JOIN (SELECT {items} {from} LIMIT 0) probed ON true")
}

pub fn quoted<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    list(names.into_iter().map(|name| identifier(name)))
}

fn type_oid(column: &PgColumn) -> Oid {
    column.type_info().oid().unwrap_or_default()
}

pub async fn describe(session: &mut Session, names: &[String], from: &str) -> Result<Vec<Selected>> {
    let described = async {
        let probed = session.run(&probe(&quoted(names), from)).await?;
        let columns = probed.first().ok_or(sqlx::Error::RowNotFound)?.columns();
        let mut arguments = PgArguments::default();
        let types: Vec<_> = columns.iter().map(type_oid).collect();
        let tables: Vec<_> = columns.iter().map(|it| it.relation_id().unwrap_or_default()).collect();
        let numbers: Vec<_> = columns.iter().map(|it| it.relation_attribute_no().unwrap_or(0)).collect();
        let added = arguments.add(&types).and(arguments.add(tables)).and(arguments.add(numbers));
        added.map_err(sqlx::Error::Encode)?;
        let rows = session.query(include_str!("columns.sql"), arguments).await?;
        let selected = rows.iter().zip(names).zip(types).map(|((row, name), Oid(oid))| {
            let Json(Facts { base, sql_type, typmod, varies, not_null, primary }) = row.try_get(0)?;
            let wire = match Form::named(&base, typmod) {
                Some(Form::Typed(ty)) => Wire::Typed(ty),
                Some(Form::Text { .. }) => Wire::Typed(Type::Text),
                Some(Form::Uuid) => Wire::Uuid,
                _ => Wire::Printed,
            };
            Ok(Selected { name: name.clone(), wire, sql_type, oid, varies, not_null, primary })
        });
        selected.collect::<sqlx::Result<_>>()
    };
    described.await.map_err(|error| failure(&session.watch.database, &error))
}

/// The bytes of one type could pass for those of another. `probed` is what [`probe`] gave, in the
/// transaction that will read, so that its lock keeps the types as they are.
pub fn check_types(columns: &[Selected], probed: &[PgRow]) -> Result<()> {
    let mut pairs = columns.iter().zip(probed.iter().flat_map(|row| row.columns()));
    match pairs.find(|(column, now)| column.wire != Wire::Printed && column.oid != type_oid(now).0) {
        Some((column, _)) => Err(changed_type(&column.name, &column.sql_type)),
        None => Ok(()),
    }
}

pub fn changed_type(name: &str, was: impl std::fmt::Display) -> Failure {
    Failure::fatal(format!("column `{name}` was {was} when the step began, and is no longer"))
        .advise("change it back, or do the step afresh with `restart --from`")
}

/// The type's own output, which a cast to text is not for `char(n)` or `inet`. `IS NULL` would be true of a
/// composite value made of nulls.
pub fn printed(value: &str) -> String {
    format!("CASE WHEN num_nulls({value}) = 0 THEN concat({value}) END")
}

impl Selected {
    pub fn ty(&self) -> Type {
        if let Wire::Typed(ty) = self.wire { ty } else { Type::Text }
    }

    pub fn field(&self) -> Field {
        Column::field(&self.name, self.ty())
    }

    /// Qualified, since in ORDER BY a bare name would mean the item of the select list.
    pub fn of(&self, relation: &str) -> String {
        format!("{relation}.{}", identifier(&self.name))
    }

    /// An operand of a comparison. The cast is for a domain over an enum, which has no operators.
    pub fn operand(&self, relation: &str) -> String {
        let column = self.of(relation);
        if self.wire == Wire::Printed { format!("{column}::{}", self.sql_type) } else { column }
    }

    /// The item of a select list that gives it in its wire form.
    pub fn item(&self, relation: &str) -> String {
        let column = self.of(relation);
        match self.wire {
            Wire::Typed(Type::Numeric) => format!("{column}::text"),
            Wire::Printed => printed(&column),
            _ => column,
        }
    }

    /// SQL for about how many bytes a value takes once it is read, which fetches few long values to tell.
    pub fn weight(&self, relation: &str) -> String {
        let column = self.of(relation);
        let bytes = match self.sql_type.as_str() {
            _ if !self.varies => return FIXED_BYTES.to_string(),
            "text" | "character varying" | "bpchar" => format!("octet_length({column})::bigint"),
            "bytea" => format!("2 * octet_length({column})::bigint"),
            _ => format!(
                "CASE WHEN pg_column_compression({column}) IS NULL THEN 2 * pg_column_size({column})::bigint
                 ELSE octet_length({column}::text) END"
            ),
        };
        format!("coalesce({bytes}, 0) + 4")
    }
}

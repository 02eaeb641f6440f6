//! Which column of the rows goes to which column of the table.

use arrow_schema::Schema;
use batchline_api::{
    Failure, Located, Result, Type, spelling_of, suggest, type_of, values::spelling::Spelling,
};

use super::{
    form::Form,
    table::{Attribute, Table, UniqueKey},
};
use crate::postgres::syntax::identifier;

pub struct Plan {
    pub columns: Vec<Mapping>,
    /// A COPY statement that lacks only its format.
    pub copy: String,
}

pub struct Mapping {
    /// The column's index in the rows.
    pub source: usize,
    pub source_type: Type,
    pub spelling: Spelling,
    pub target: Attribute,
    pub form: Form,
}

/// The one of `names` that is `wanted`, or else the only one that differs just in case and spacing.
pub fn find<'a>(wanted: &str, names: impl Iterator<Item = &'a str> + Clone) -> Result<Option<usize>> {
    fn loose(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|&char| !(char.is_whitespace() || char == '_')).flat_map(char::to_lowercase)
    }
    if let Some(exact) = names.clone().position(|name| name == wanted) {
        return Ok(Some(exact));
    }
    let mut alike = names.enumerate().filter(|(_, name)| loose(name).eq(loose(wanted)));
    match (alike.next(), alike.next()) {
        (Some((_, one)), Some((_, other))) => {
            Err(Failure::invalid(format!("column `{wanted}` could mean `{one}` or `{other}`"))
                .advise("`rename` it to the exact name"))
        }
        (only, _) => Ok(only.map(|(index, _)| index)),
    }
}

impl Plan {
    pub fn new(table: &Table, schema: &Schema, only: Option<&[Located<String>]>) -> Result<Plan> {
        let mut columns: Vec<Mapping> = Vec::new();
        for (source, target) in pairs(table, schema, only)? {
            let field = schema.field(source);
            if let Some(earlier) = columns.iter().find(|mapping| mapping.target.name == target.name) {
                let (one, other) = (schema.field(earlier.source).name(), field.name());
                let message =
                    format!("`{one}` and `{other}` would both be written to column `{}`", target.name);
                return Err(Failure::invalid(message).advise("`drop` or `rename` one of them"));
            }
            let (source_type, form) = (type_of(field)?, Form::of(target));
            refuse_unwritable(table, target, source_type, form)?;
            columns.push(Mapping {
                source,
                source_type,
                spelling: spelling_of(field),
                target: target.clone(),
                form,
            });
        }
        if columns.is_empty() {
            return Err(Failure::invalid("there is no column to write").advise("keep at least one"));
        }
        let names: Vec<_> = columns.iter().map(|mapping| identifier(&mapping.target.name)).collect();
        let plan =
            Plan { columns, copy: format!("COPY {} ({}) FROM STDIN", table.sql_name, names.join(", ")) };
        let is_needed =
            |column: &&Attribute| column.not_null && !column.has_default && !table.mending_trigger;
        match table.columns.iter().filter(is_needed).find(|column| plan.position(&column.name).is_none()) {
            Some(Attribute { name, .. }) => Err(Failure::invalid(format!(
                "column `{name}` of {} is NOT NULL with no default, and nothing is written to it",
                table.sql_name
            ))
            .advise(match only {
                Some(_) => "list it under `columns`, or give it a default",
                None => "add it with `set` or `rename`, or give it a default",
            })),
            None => Ok(plan),
        }
    }

    pub fn position(&self, target: &str) -> Option<usize> {
        self.columns.iter().position(|mapping| mapping.target.name == target)
    }

    /// The keys on which rows may collide by what they hold, unlike a key that a sequence fills.
    pub fn keys<'a>(&self, table: &'a Table) -> Vec<&'a UniqueKey> {
        let follows_rows = |name: &String| {
            self.position(name).is_some()
                || table.columns.iter().any(|column| {
                    column.name == *name && (column.generated || table.mending_trigger && !column.has_default)
                })
        };
        table
            .keys
            .iter()
            .filter(|key| key.columns.is_empty() || key.columns.iter().any(follows_rows))
            .collect()
    }

    /// The column, if any, such that rows which differ in it cannot collide.
    pub fn span_column(&self, table: &Table) -> Option<&Mapping> {
        let [key] = self.keys(table)[..] else { return None };
        let mapping = &self.columns[self.position(key.leading.as_ref()?)?];
        let sound = key.plain && !table.mending_trigger && !table.refers_to_itself();
        // A timestamp of a stated precision is rounded by the server, perhaps into another chunk's span.
        (sound && matches!(mapping.target.typmod, -1 | 6)).then_some(mapping)
    }
}

fn pairs<'a>(
    table: &'a Table,
    schema: &Schema,
    only: Option<&[Located<String>]>,
) -> Result<Vec<(usize, &'a Attribute)>> {
    let sources = || schema.fields().iter().map(|field| field.name().as_str());
    let targets = || table.columns.iter().map(|column| column.name.as_str());
    let target = |name: &str, mend: &str| {
        find(name, targets())?.map(|index| &table.columns[index]).ok_or_else(|| {
            Failure::invalid(format!("table {} has no column `{name}`", table.sql_name))
                .advise(format!("{mend}{}", suggest(name, targets())))
        })
    };
    let listed = |name: &str| {
        let lacking =
            || Failure::invalid(format!("the rows have no column `{name}`")).advise(suggest(name, sources()));
        Ok((find(name, sources())?.ok_or_else(lacking)?, target(name, "")?))
    };
    match only {
        None => (sources().enumerate())
            .map(|(index, name)| Ok((index, target(name, "`drop` it, or `rename` it: ")?)))
            .collect(),
        Some(names) => names
            .iter()
            .map(|name| listed(name).map_err(|failure: Failure| failure.on_line(name.line)))
            .collect(),
    }
}

fn refuse_unwritable(table: &Table, target: &Attribute, source: Type, form: Form) -> Result<()> {
    let column = format!("column `{}` of {}", target.name, table.sql_name);
    if target.generated {
        Err(Failure::invalid(format!("{column} is generated, and cannot be written"))
            .advise("`drop` it from the rows"))
    } else if !target.may_insert {
        Err(Failure::fatal(format!("permission denied to insert into {column}"))
            .advise(format!("GRANT INSERT ON {} to the resource's user", table.sql_name)))
    } else if !form.accepts(source, target) {
        Err(Failure::invalid(format!(
            "{column} is {}, to which {source} cannot be converted",
            target.declared
        ))
        .advise("convert it with `set`, or leave it as text"))
    } else {
        Ok(())
    }
}

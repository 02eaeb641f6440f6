//! Which column of the rows goes to which column of the table.

use arrow_schema::Schema;
use batchline_api::{
    Failure, Located, Result, Type, Value, spelling_of, suggest, type_of, values::spelling::Spelling,
};

use super::{
    form::Form,
    options::{Destination, Verb},
    table::{Attribute, Table, UniqueKey},
};
use crate::postgres::syntax::identifier;

pub struct Plan {
    pub columns: Vec<Mapping>,
    /// The positions of the columns by which a row finds its match.
    pub matched: Vec<usize>,
    pub action: Action,
}

pub enum Action {
    Table(Verb),
    /// The job's statements in PL/pgSQL, and the job's values that they use.
    Run {
        body: String,
        values: Vec<Value>,
    },
}

pub struct Mapping {
    /// The column's index in the rows.
    pub source: usize,
    pub source_type: Type,
    pub spelling: Spelling,
    pub target: Attribute,
    pub form: Form,
    /// Its name in a bad row's reason.
    pub shown: String,
}

impl Mapping {
    pub fn new(schema: &Schema, source: usize, target: Attribute) -> Result<Mapping> {
        let (field, form, shown) = (schema.field(source), Form::of(&target), target.name.clone());
        Ok(Mapping {
            source,
            source_type: type_of(field)?,
            spelling: spelling_of(field),
            target,
            form,
            shown,
        })
    }

    /// As text it would be read by `lc_monetary`, in which the point may group thousands.
    pub fn is_number_for_money(&self) -> bool {
        self.target.base == "money" && self.source_type.is_number()
    }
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
    pub fn new(table: &Table, schema: &Schema, destination: &Destination) -> Result<Plan> {
        let (only, verb) = (destination.columns.as_deref(), destination.verb);
        let mut columns: Vec<Mapping> = Vec::new();
        for (source, target) in pairs(table, schema, only)? {
            let field = schema.field(source);
            if let Some(earlier) = columns.iter().find(|mapping| mapping.target.name == target.name) {
                if earlier.source == source {
                    continue;
                }
                let (one, other) = (schema.field(earlier.source).name(), field.name());
                let message =
                    format!("`{one}` and `{other}` would both be written to column `{}`", target.name);
                return Err(Failure::invalid(message).advise("`drop` or `rename` one of them"));
            }
            columns.push(Mapping::new(schema, source, target.clone())?);
        }
        if columns.is_empty() {
            return Err(Failure::invalid("there is no column to write").advise("keep at least one"));
        }
        let mut plan = Plan { columns, matched: Vec::new(), action: Action::Table(verb) };
        for key in &destination.keys {
            let position = plan.key_position(key).map_err(|failure| failure.on_line(key.line))?;
            if !plan.matched.contains(&position) {
                plan.matched.push(position);
            }
        }
        for (position, mapping) in plan.columns.iter().enumerate() {
            refuse_unwritable(table, mapping, verb, plan.matched.contains(&position))?;
        }
        match verb {
            Verb::Update if plan.changed().next().is_none() => {
                return Err(Failure::invalid("the rows have no column to update but the key")
                    .advise("keep at least one more"));
            }
            Verb::Update => return Ok(plan),
            Verb::Upsert | Verb::Ignore => plan.require_index(table, verb)?,
            Verb::Append => {}
        }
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

    fn key_position(&self, key: &str) -> Result<usize> {
        let names = || self.columns.iter().map(|mapping| mapping.target.name.as_str());
        find(key, names())?.ok_or_else(|| {
            Failure::invalid(format!("the rows have no column `{key}` to match by"))
                .advise(suggest(key, names()))
        })
    }

    fn require_index(&self, table: &Table, verb: Verb) -> Result<()> {
        let keys: Vec<_> = self.matched.iter().map(|&at| identifier(&self.columns[at].target.name)).collect();
        let (keys, name, mode) = (keys.join(", "), &table.sql_name, verb.key());
        match self.arbiters(table).max_by_key(|key| key.deferrable) {
            None => Err(Failure::invalid(format!(
                "`{mode}` needs a unique index on exactly ({keys}), and {name} has none"
            ))
            .advise(format!("CREATE UNIQUE INDEX ON {name} ({keys})"))),
            Some(key) if key.deferrable => Err(Failure::invalid(format!(
                "`{mode}` cannot use the deferrable constraint \"{}\"",
                key.name
            ))
            .advise("make it anew without DEFERRABLE, or write with `sql`")),
            Some(_) => Ok(()),
        }
    }

    /// The unique indexes on exactly the matched columns.
    pub fn arbiters<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = &'a UniqueKey> {
        let is_matched = |name: &String| self.position(name).is_some_and(|at| self.matched.contains(&at));
        let fits = move |key: &&UniqueKey| {
            key.arbiter && key.columns.len() == self.matched.len() && key.columns.iter().all(is_matched)
        };
        table.keys.iter().filter(fits)
    }

    /// `None` for the job's own statements.
    pub fn verb(&self) -> Option<Verb> {
        if let Action::Table(verb) = self.action { Some(verb) } else { None }
    }

    pub fn values(&self) -> &[Value] {
        if let Action::Run { values, .. } = &self.action { values } else { &[] }
    }

    /// The written columns that are not matched.
    pub fn changed(&self) -> impl Iterator<Item = &Attribute> {
        let others = self.columns.iter().enumerate().filter(|(at, _)| !self.matched.contains(at));
        others.map(|(_, mapping)| &mapping.target)
    }

    pub fn position(&self, target: &str) -> Option<usize> {
        self.columns.iter().position(|mapping| mapping.target.name == target)
    }

    /// The keys on which rows may collide by what they hold, unlike a key that a sequence fills.
    pub fn keys<'a>(&self, table: &'a Table) -> Vec<&'a UniqueKey> {
        let may_be_filled = |column: &Attribute| {
            table.mending_trigger && !column.has_default && self.verb() != Some(Verb::Update)
        };
        let follows_rows = |name: &String| {
            self.position(name)
                .is_some_and(|at| self.verb() != Some(Verb::Update) || !self.matched.contains(&at))
                || table
                    .columns
                    .iter()
                    .any(|column| column.name == *name && (column.generated || may_be_filled(column)))
        };
        table
            .keys
            .iter()
            .filter(|key| key.columns.is_empty() || key.columns.iter().any(follows_rows))
            .collect()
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

fn refuse_unwritable(table: &Table, mapping: &Mapping, verb: Verb, is_key: bool) -> Result<()> {
    let (target, source, form) = (&mapping.target, mapping.source_type, mapping.form);
    let updates = verb == Verb::Update;
    let column = format!("column `{}` of {}", target.name, table.sql_name);
    if target.generated && !(updates && is_key) {
        Err(Failure::invalid(format!("{column} is generated, and cannot be written"))
            .advise("`drop` it from the rows"))
    } else if target.always_identity && updates && !is_key {
        Err(Failure::invalid(format!("{column} is GENERATED ALWAYS AS IDENTITY, and cannot be updated"))
            .advise("`drop` it from the rows"))
    } else if !target.may_insert && verb == Verb::Append {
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

//! Decides what the job does with each column, for each kind of target.

use batchline_api::{Failure, Result, Type, quote};
use batchline_connectors::postgres::{Attribute, Outline, identifier};

use super::{
    args::Format,
    look::Column,
    names::{self, Pairing},
};

#[derive(Default)]
pub struct Plan {
    /// By column of the source: whether the reader is told its type.
    pub declared: Vec<bool>,
    pub dropped: Vec<String>,
    pub renamed: Vec<(String, String)>,
    pub create: Option<String>,
    /// A unique key of the table, all of whose columns are written.
    pub key: Option<Vec<String>>,
    pub warnings: Vec<String>,
}

fn names_of(columns: &[Column]) -> Vec<&str> {
    columns.iter().map(|column| column.name.as_str()).collect()
}

pub fn file(columns: &[Column], format: Format) -> Plan {
    // From text to CSV, a type could only change how values are spelled.
    let declared = columns.iter().map(|column| column.is_inferred && format != Format::Csv).collect();
    let as_strings = columns.iter().filter(|it| format == Format::Parquet && it.proposal.ty == Type::Numeric);
    let warnings = as_strings.map(|Column { name, .. }| {
        format!(
            "{} is stored as a string, since Parquet needs a scale: give it one, as in numeric(12,2)",
            quote(name)
        )
    });
    Plan { declared, warnings: warnings.collect(), ..Plan::default() }
}

/// `source` is the table that the columns come from, if they come from one.
pub fn new_table(columns: &[Column], sql_name: &str, source: Option<&Outline>) -> Plan {
    let ours = names_of(columns);
    let theirs = match source {
        Some(_) => ours.iter().map(|&name| name.to_owned()).collect(),
        None => names::for_new_table(&ours),
    };
    let definitions = columns.iter().zip(&theirs).map(|(Column { name, proposal, .. }, new_name)| {
        let ty = match source.and_then(|table| table.columns.iter().find(|it| it.name == *name)) {
            Some(original) => portable_type(original).to_owned(),
            None if proposal.is_json => "jsonb".to_owned(),
            None => proposal.ty.to_string(),
        };
        format!("  {} {ty}", identifier(new_name))
    });
    let definitions = definitions.collect::<Vec<_>>().join(",\n");
    let renamed = ours.iter().zip(&theirs).filter(|(old, new)| *old != new);
    Plan {
        declared: columns.iter().map(|column| column.is_inferred).collect(),
        renamed: renamed.map(|(&old, new)| (old.to_owned(), new.clone())).collect(),
        create: Some(format!("CREATE TABLE IF NOT EXISTS {sql_name} (\n{definitions}\n)")),
        ..Plan::default()
    }
}

/// One that another database has too.
fn portable_type(column: &Attribute) -> &str {
    match column.base.as_str() {
        "" | "enum" => "text",
        _ if column.declared.contains('(') => &column.declared,
        _ => &column.unbounded,
    }
}

pub fn existing_table(columns: &[Column], shown: &str, table: &Outline) -> Result<Plan> {
    let writable: Vec<_> = table.columns.iter().filter(|column| !column.generated).collect();
    let theirs: Vec<_> = writable.iter().map(|column| column.name.as_str()).collect();
    let pairings = names::pair(&names_of(columns), &theirs);
    if pairings.iter().all(Option::is_none) {
        let (ours, theirs) = (names_of(columns).join(", "), theirs.join(", "));
        return Err(Failure::invalid(format!("no column of the source is one of {shown}")).advise(format!(
            "the source has {}, and the table has {}",
            quote(&ours),
            quote(&theirs)
        )));
    }
    let (mut plan, mut written) = (Plan::default(), Vec::new());
    for (column, pairing) in columns.iter().zip(pairings) {
        let name = quote(&column.name);
        let Some(Pairing { index, is_guess }) = pairing else {
            plan.warnings.push(format!("{name} is dropped, since {shown} has no such column to write to"));
            plan.dropped.push(column.name.clone());
            plan.declared.push(false);
            continue;
        };
        let target = writable[index];
        written.push(&target.name);
        // The writer converts text to the table's own type, and needs help only with a date's order.
        plan.declared.push(column.proposal.format.is_some() && !target.textual);
        plan.renamed.extend((column.name != target.name).then(|| (column.name.clone(), target.name.clone())));
        plan.warnings
            .extend(is_guess.then(|| format!("{name} goes to {}, which is a guess", quote(&target.name))));
        plan.warnings.extend(
            misfit(column, target).map(|why| format!("{name} goes into {}, but {why}", target.declared)),
        );
    }
    let lacking = writable.iter().filter(|it| it.not_null && !it.has_default && !written.contains(&&it.name));
    plan.warnings.extend(lacking.map(|column| {
        format!(
            "{shown} needs {}, which the source lacks: add a `set` or a `rename` for it",
            quote(&column.name)
        )
    }));
    plan.key = table.keys.iter().find(|key| key.iter().all(|name| written.contains(&name))).cloned();
    Ok(plan)
}

/// How the table's type would change or refuse the values that were seen.
fn misfit(Column { proposal, .. }: &Column, target: &Attribute) -> Option<String> {
    let scale = match proposal.ty {
        Type::Decimal { scale, .. } => scale.into(),
        _ => proposal.scale,
    };
    let too_fine = || Some(format!("has values with {scale} digits after the point"));
    match target.own_type()? {
        _ if proposal.ty == Type::Text => proposal.doubt.clone(),
        Type::Decimal { scale: kept, .. } if scale > kept.into() => {
            too_fine().map(|it| it + ", which are rounded")
        }
        ty if ty.is_integer() && scale > 0 => too_fine(),
        _ => None,
    }
}

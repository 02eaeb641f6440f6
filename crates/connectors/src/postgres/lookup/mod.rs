//! The `lookup` processor, which adds columns from a table with one query for each chunk.

mod fetch;
mod keys;

use std::sync::Arc;

use arrow_array::UInt32Array;
use arrow_select::take::take;
use batchline_api::{
    Column, Cx, Failure, Located, Node, Processor, Result, Rows, Setup, Sifted, async_trait,
};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::OnceCell;

use self::{fetch::Answer, keys::Keys};
use super::{
    Database,
    reader::{
        begin,
        columns::{Selected, Table, describe, listed, refuse_repeats},
        failure,
    },
    syntax::sql_name,
};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `postgres` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
    /// The table to look in, named as in SQL.
    table: Located<String>,
    /// Each column of the rows, with the table's column that must equal it.
    #[serde(rename = "match")]
    #[schemars(with = "indexmap::IndexMap<String, String>")]
    pairs: Node,
    /// The table's columns to add to the rows.
    #[schemars(with = "Vec<String>")]
    take: Node,
    /// What becomes of a row with no match. Default: it is a bad row.
    not_found: Option<NotFound>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum NotFound {
    /// The row is left out, and counts as filtered.
    Skip,
    /// The row goes on, with nulls.
    Keep,
}

struct Lookup {
    database: Database,
    table: Located<String>,
    sql_name: String,
    /// Each column of the rows, with the table's column that must equal it.
    pairs: Vec<(Located<String>, Located<String>)>,
    take: Vec<Located<String>>,
    not_found: Option<NotFound>,
    columns: OnceCell<Columns>,
}

/// The table's, in the order of the job.
struct Columns {
    matched: Vec<Selected>,
    taken: Vec<Selected>,
}

/// Builds the `lookup` processor.
pub fn lookup(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Processor>> {
    let Options { resource, table, pairs, take, not_found } = options.read()?;
    if pairs.entries().is_empty() {
        return Err(Failure::invalid("`match` pairs columns of the rows with columns of the table")
            .on_line(pairs.line)
            .advise("write `match: { store_id: id }`"));
    }
    let pairs = pairs.entries().iter().map(|(ours, theirs)| Ok((ours.read()?, theirs.read()?)));
    Ok(Box::new(Lookup {
        sql_name: sql_name(&table)?,
        table,
        pairs: pairs.collect::<Result<_>>()?,
        take: listed(&take)?,
        not_found,
        columns: OnceCell::new(),
        database: Database::clone(&*setup.resources.get(resource.as_ref())?),
    }))
}

impl Lookup {
    async fn inspect(&self, cx: &Cx) -> Result<Columns> {
        let failed = |error| failure(&self.database, &error);
        let (mut session, _) = begin(&self.database, cx, "").await.map_err(failed)?;
        let table = Table::inspect(&mut session, &self.sql_name, &self.table).await?;
        let named = self.pairs.iter().map(|(_, theirs)| theirs).chain(&self.take);
        let names: Vec<_> = named.map(|name| table.column(&self.table, name)).collect::<Result<_>>()?;
        let mut matched = describe(&mut session, &names, &format!("FROM {}", self.sql_name)).await?;
        session.end("ROLLBACK").await.map_err(failed)?;
        Ok(Columns { taken: matched.split_off(self.pairs.len()), matched })
    }
}

#[async_trait]
impl Processor for Lookup {
    async fn process(&self, cx: &Cx, rows: Rows) -> Result<Sifted> {
        let columns = self.columns.get_or_try_init(|| self.inspect(cx)).await?;
        let held = rows.batch.schema_ref().fields().iter().map(|field| field.name());
        let names = held.chain(columns.taken.iter().map(|column| &column.name));
        refuse_repeats(names, "`rename` or `drop` the rows' column before the lookup")?;
        let (keys, mut bad) = Keys::of(&rows, self.pairs.iter().map(|(ours, _)| ours), &columns.matched, cx)?;
        let (answers, found) = self.fetch(cx, columns, &keys).await?;
        let (mut picks, mut stays) = (Vec::with_capacity(rows.len()), Vec::with_capacity(rows.len()));
        for (row, key) in keys.of_rows.iter().enumerate() {
            let (answer, table) = (key.map_or(&Answer::None, |key| &answers[key]), &self.table.value);
            let fault = match (answer, self.not_found) {
                (Answer::One(_), _) | (Answer::None, Some(_)) => None,
                (Answer::None, None) => Some(format!("{table} has no row with {}", keys.describe(row))),
                (Answer::Several(count), _) => Some(format!(
                    "{table} has {count} rows with {}, and a lookup needs one",
                    keys.describe(row)
                )),
                (Answer::Refused(reason), _) => {
                    Some(format!("lookup of {} in {table}: {reason}", keys.describe(row)))
                }
            };
            bad.extend(fault.map(|reason| rows.bad_row(row, reason)));
            picks.push(if let Answer::One(index) = answer { Some(*index) } else { None });
            stays.push(!matches!((answer, self.not_found), (Answer::None, Some(NotFound::Skip))));
        }
        let (picks, mut all): (UInt32Array, Vec<_>) = (picks.into(), rows.columns().collect());
        for (Selected { name, .. }, Column { ty, array }) in columns.taken.iter().zip(found) {
            let picked = take(&array, &picks, None).map_err(|error| {
                Failure::fatal(format!("column `{name}` does not fit a chunk: {error}"))
                    .advise("give the step a smaller `chunk`")
            })?;
            all.push((Arc::new(Column::field(name, ty)), picked));
        }
        Rows::from_columns(rows.origin, all)?.filter(&stays.into())?.sift(bad)
    }
}

//! Reads the file of corrected rows that `replay --rows` is given.

use std::path::Path;

use arrow_array::{Array, cast::AsArray};
use batchline_api::{Cut, Cx, Resources, Setup};
use batchline_connectors::{csv, files::Folder, output::unguard};
use batchline_model::{Failure, Node, Result, Scope, Value};
use batchline_proto::{Correction, Field};
use futures::TryStreamExt;
use indexmap::IndexMap;
use serde::Deserialize;

use super::rejects::{ABOUT, own_name};

/// What a coordinator takes in one request, with room for the names of the columns.
const FILE_BYTES_MAX: u64 = 8 << 20;

/// A line of `rejects --format jsonl`.
#[derive(Deserialize)]
struct Row {
    id: Option<i64>,
    step: Option<String>,
    row: IndexMap<String, Option<String>>,
}

/// Rows that name another step are left out.
pub async fn read(path: &Path, step: &str) -> Result<Vec<Correction>> {
    let name = path.to_string_lossy();
    if path.metadata().is_ok_and(|file| file.len() > FILE_BYTES_MAX) {
        let failure = Failure::invalid(format!("{name} is larger than {FILE_BYTES_MAX} bytes"));
        return Err(failure.advise("split it, and replay each part"));
    }
    let is_json = path
        .extension()
        .is_some_and(|it| it.eq_ignore_ascii_case("jsonl") || it.eq_ignore_ascii_case("json"));
    let rows = if is_json { json_rows(path) } else { csv_rows(&name).await };
    let rows = rows.map_err(|failure| Failure { kind: batchline_model::Kind::Invalid, ..failure })?;
    let ours = rows.into_iter().filter(|row| row.step.as_ref().is_none_or(|name| name == step));
    let fields = |row: IndexMap<_, _>| row.into_iter().map(|(name, value)| Field { name, value }).collect();
    let corrections: Vec<_> =
        ours.map(|row| Correction { reject: row.id, fields: fields(row.row) }).collect();
    if corrections.is_empty() {
        return Err(Failure::invalid(format!("{name} holds no row of step `{step}`")));
    }
    Ok(corrections)
}

fn json_rows(path: &Path) -> Result<Vec<Row>> {
    let refuse =
        |error: &dyn std::error::Error| Failure::invalid(error.to_string()).at(path.to_string_lossy());
    let text = std::fs::read_to_string(path).map_err(|error| refuse(&error))?;
    let rows = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<_, _>>();
    rows.map_err(|error| {
        refuse(&error).advise("keep the form that `rejects` printed, with every value in quotes")
    })
}

/// Through the same reader as a job's files, so that it may be saved as they may.
async fn csv_rows(path: &str) -> Result<Vec<Row>> {
    let mut resources = Resources::default();
    resources.set_default(Folder::unconfined(""));
    let source = csv::reader(&Node::parse("path: '{rows}'")?, &Setup { resources: &resources, known: None })?;
    let cx =
        Cx::detached(Scope { values: [("rows".to_owned(), Value::text(path))].into(), ..Scope::default() });
    let mut rows = Vec::new();
    let survey = source.survey(&cx).await.map_err(|failure| Failure { line: None, ..failure })?;
    for partition in survey.partitions {
        let mut cuts = source.split(&cx, partition.spec.clone(), None);
        while let Some(cut) = cuts.try_next().await? {
            let Cut::Chunk(chunk) = cut else { continue };
            let read = source.read(&cx, &partition.spec, &chunk.bounds).await?;
            if let Some(record) = read.unreadable.first() {
                return Err(Failure::invalid(&record.row.reason).at((read.place)(record.row.origin)));
            }
            for index in 0..read.rows.len() {
                let cells = read.rows.columns().map(|(field, array)| {
                    let text =
                        array.is_valid(index).then(|| array.as_string::<i32>().value(index).to_owned());
                    (field.name().clone(), text)
                });
                rows.push(
                    csv_row(cells.collect())
                        .map_err(|it| it.at((read.place)(read.rows.origin.value(index))))?,
                );
            }
        }
    }
    Ok(rows)
}

fn csv_row(mut cells: IndexMap<String, Option<String>>) -> Result<Row> {
    // Only `rejects` guards cells. In a plain file a leading apostrophe is part of the value.
    let is_printed = ABOUT.iter().any(|name| cells.contains_key(*name));
    let [id, step, ..] = ABOUT.map(|name| cells.shift_remove(name).flatten());
    let id =
        id.map(|id| id.trim().parse().map_err(|_| Failure::invalid("`_id` is not a number"))).transpose()?;
    let value = |text: String| if is_printed { unguard(&text).to_owned() } else { text };
    let row =
        cells.into_iter().map(|(heading, text)| (own_name(&heading).to_owned(), text.map(value))).collect();
    Ok(Row { id, step, row })
}

//! Prints rejected rows, in a form that `replay --rows` reads back.

use std::io::{BufWriter, Write};

use batchline_connectors::output::{Cells, unguard};
use batchline_model::Result;
use batchline_proto::{Failure, Link, ListRejectsRequest, Reject};
use clap::ValueEnum;
use serde_json::json;

use super::{ignore_closed_pipe, json, session::PATIENCE};

/// They come before the row's own columns.
pub const ABOUT: [&str; 6] = ["_id", "_step", "_state", "_place", "_reason", "_text"];

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum RowFormat {
    Csv,
    Jsonl,
}

pub async fn print(
    link: &Link,
    execution: i64,
    step: Option<String>,
    format: RowFormat,
    json: bool,
) -> Result<()> {
    let request = ListRejectsRequest { execution, step };
    let mut out = BufWriter::new(std::io::stdout());
    if json || format == RowFormat::Jsonl {
        each(link, &request, |reject| writeln!(out, "{}", as_json(reject))).await?;
        return ignore_closed_pipe(out.flush());
    }
    // Steps and files may differ in their columns, and the header comes first.
    let mut columns: Vec<String> = Vec::new();
    each(link, &request, |reject| {
        for (at, field) in reject.fields.iter().enumerate() {
            if columns.get(at) != Some(&field.name) && !columns.contains(&field.name) {
                columns.push(field.name.clone());
            }
        }
        Ok(())
    })
    .await?;
    let own: Vec<_> = columns
        .iter()
        .map(|name| if looks_like_ours(name) { format!("'{name}") } else { name.clone() })
        .collect();
    ignore_closed_pipe(write_record(
        &mut out,
        ABOUT.into_iter().chain(own.iter().map(String::as_str)).map(Some),
    ))?;
    each(link, &request, |reject| {
        let id = reject.id.to_string();
        let about =
            [&id, &reject.step, &reject.state, &reject.place, &reject.reason].map(|text| Some(text.as_str()));
        let value = |name: &String| reject.fields.iter().find(|field| field.name == *name)?.value.as_deref();
        write_record(
            &mut out,
            about.into_iter().chain([reject.unreadable.as_deref()]).chain(columns.iter().map(value)),
        )
    })
    .await?;
    ignore_closed_pipe(out.flush())
}

async fn each(
    link: &Link,
    request: &ListRejectsRequest,
    mut take: impl FnMut(&Reject) -> std::io::Result<()>,
) -> Result<()> {
    let mut rejects =
        link.jobs(PATIENCE, async |mut client| client.list_rejects(request.clone()).await).await?;
    while let Some(reject) = rejects.message().await.map_err(|status| Failure::from_status(&status))? {
        if let Err(error) = take(&reject) {
            return ignore_closed_pipe(Err(error));
        }
    }
    Ok(())
}

fn as_json(reject: &Reject) -> serde_json::Value {
    let Reject { id, step, state, place, reason, fields, unreadable } = reject;
    json!({ "id": id, "step": step, "state": state, "place": place, "reason": reason, "text": unreadable, "row": json::fields(fields) })
}

/// Null is an empty field and the empty string is `""`, which the csv crate cannot write side by side.
fn write_record<'a>(
    out: &mut impl Write,
    cells: impl Iterator<Item = Option<&'a str>>,
) -> std::io::Result<()> {
    let mut line = String::new();
    for (index, cell) in cells.enumerate() {
        line.push_str(if index == 0 { "" } else { "," });
        if let Some(text) = cell {
            Cells { delimiter: b',', spreadsheet: true }.write(&mut line, text);
        }
    }
    writeln!(out, "{line}")
}

fn looks_like_ours(name: &str) -> bool {
    ABOUT.contains(&name.trim_start_matches('\''))
}

/// The name of a row's own column, from its heading.
pub fn own_name(heading: &str) -> &str {
    heading.strip_prefix('\'').filter(|rest| looks_like_ours(rest)).unwrap_or_else(|| unguard(heading))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cell_becomes_a_formula_and_every_cell_reads_back() {
        let mut out = Vec::new();
        let cells =
            [Some("=1+1"), Some("-12.50"), None, Some(""), Some("'@x"), Some("'tis"), Some("a,\"b\"")];
        write_record(&mut out, cells.into_iter()).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), "'=1+1,-12.50,,\"\",''@x,'tis,\"a,\"\"b\"\"\"\n");
        assert_eq!(["'=1+1", "-12.50", "''@x", "'tis"].map(unguard), ["=1+1", "-12.50", "'@x", "'tis"]);
    }
}

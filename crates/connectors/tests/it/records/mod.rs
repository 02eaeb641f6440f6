//! The `jsonl`, `json` and `fixed` readers.

mod fixed;
mod json;
mod properties;

use std::path::Path;

use batchline_api::{Node, Resources, Result, Setup};
use batchline_connectors::{
    files::Folder,
    json::{Framing, reader_with_read_size},
};

use crate::csv::{Loaded, Reader, folder_with};

/// `options` begin with the reader's name, as in `json, items: /data`. The `path` defaults to `input.*`.
fn reader(dir: &Path, options: &str, chunk_rows: usize, read_bytes: usize) -> Result<Reader> {
    let (name, options) = options.split_once(',').unwrap_or((options, ""));
    let path = if options.contains("path:") { "" } else { "path: 'input.*'," };
    let (node, mut resources) = (Node::parse(&format!("{{ {path} {options} }}"))?, Resources::default());
    resources.set_default(Folder::unconfined(dir));
    let setup = Setup { resources: &resources, known: None };
    let source = match name {
        "jsonl" => reader_with_read_size(Framing::Lines, &node, &setup, read_bytes),
        "json" => reader_with_read_size(Framing::Array, &node, &setup, read_bytes),
        _ => batchline_connectors::fixed::reader_with_read_size(&node, &setup, read_bytes),
    };
    Ok(Reader::of(source?, chunk_rows))
}

/// Fails for a splitter's failure too.
fn load(bytes: impl AsRef<[u8]>, options: &str) -> Result<Loaded> {
    let loaded = reader(folder_with(bytes).path(), options, 2, 1 << 16)?.load()?;
    loaded.failure.clone().map_or(Ok(loaded), Err)
}

/// Each row with `|` between its values, and `~` for null.
fn lines(loaded: &Loaded) -> Vec<String> {
    let line = |row: &Vec<Option<String>>| {
        row.iter().map(|it| it.as_deref().unwrap_or("~")).collect::<Vec<_>>().join("|")
    };
    loaded.rows.iter().map(line).collect()
}

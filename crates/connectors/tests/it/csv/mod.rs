pub mod bucket;
mod bundles;
pub mod cases;
pub mod fuzz;
mod paths;
mod properties;
mod reading;
mod revising;
mod spellings;
mod streams;

use std::{cell::RefCell, collections::HashMap, fs, path::Path};

use batchline_api::{
    Chunk, Column, Cut, Cx, Failure, Json, Node, Resources, Result, Rows, Scope, Setup, Source, Zone,
    convert, type_of,
};
use batchline_connectors::{csv::reader_with_read_size, files::Folder};
use futures::{FutureExt, StreamExt};
use tempfile::TempDir;

use crate::assert_mentions;

pub type Row = Vec<Option<String>>;

pub fn now<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().expect("the reader waits for nothing")
}

/// A reader, with the task that it serves.
pub struct Reader {
    pub source: Box<dyn Source>,
    pub cx: Cx,
    /// What the repository would keep, by the chunk's bounds.
    carried: RefCell<HashMap<Json, Vec<u8>>>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Loaded {
    pub names: Vec<String>,
    pub rows: Vec<Row>,
    pub places: Vec<String>,
    /// Each as `place: reason`.
    pub bad: Vec<String>,
    pub unreadable: Vec<String>,
    /// What stopped the splitter.
    pub failure: Option<Failure>,
}

impl Reader {
    fn with(resources: &Resources, options: &str, chunk_rows: usize, read_bytes: usize) -> Result<Reader> {
        let source =
            reader_with_read_size(&Node::parse(options)?, &Setup { resources, known: None }, read_bytes)?;
        Ok(Reader::of(source, chunk_rows))
    }

    pub fn of(source: Box<dyn Source>, chunk_rows: usize) -> Reader {
        Reader {
            source,
            cx: Cx { chunk_rows, ..Cx::detached(Scope::default()) },
            carried: RefCell::default(),
        }
    }

    /// Of `input.csv` in `dir`.
    fn new(dir: &Path, options: &str, chunk_rows: usize, read_bytes: usize) -> Result<Reader> {
        let mut resources = Resources::default();
        resources.set_default(Folder::unconfined(dir));
        Reader::with(&resources, &format!("{{ path: input.csv, {options} }}"), chunk_rows, read_bytes)
    }

    pub fn spec(&self) -> Result<Json> {
        Ok(now(self.source.survey(&self.cx))?.partitions.remove(0).spec)
    }

    /// Each chunk with the cursor that follows it.
    pub fn split(&self, spec: &Json, cursor: Option<Json>) -> (Vec<(Chunk, Json)>, Option<Failure>) {
        let mut cuts = now(self.source.split(&self.cx, spec.clone(), cursor).collect::<Vec<_>>()).into_iter();
        let mut chunks = Vec::new();
        loop {
            match (cuts.next(), cuts.next()) {
                (Some(Ok(Cut::Chunk(chunk))), Some(Ok(Cut::Cursor(cursor)))) => chunks.push((chunk, cursor)),
                (Some(Ok(Cut::Carried(chunk, bytes))), Some(Ok(Cut::Cursor(cursor)))) => {
                    self.carried.borrow_mut().insert(chunk.bounds.clone(), bytes);
                    chunks.push((chunk, cursor));
                }
                (Some(Err(failure)), None) => return (chunks, Some(failure)),
                (None, None) => return (chunks, None),
                other => panic!("unexpected cuts: {other:?}"),
            }
        }
    }

    pub fn read<'a>(&self, spec: &Json, chunks: impl IntoIterator<Item = &'a Chunk>) -> Result<Loaded> {
        let mut loaded = Loaded::default();
        for chunk in chunks {
            let read = match self.carried.borrow_mut().remove(&chunk.bounds) {
                Some(bytes) => self.source.unpack(&self.cx, spec, &chunk.bounds, bytes)?,
                None => now(self.source.read(&self.cx, spec, &chunk.bounds))?,
            };
            assert_eq!((read.rows.len() + read.unreadable.len()) as u64, chunk.rows);
            let sifted = self.source.decode(&self.cx, read.rows)?;
            let mut bad: Vec<_> = read.unreadable.iter().map(|it| &it.row).chain(&sifted.bad).collect();
            bad.sort_by_key(|row| row.origin);
            loaded.bad.extend(bad.iter().map(|row| format!("{}: {}", (read.place)(row.origin), row.reason)));
            loaded.unreadable.extend(read.unreadable.iter().map(|it| it.text.clone()));
            loaded.names = sifted.rows.columns().map(|(field, _)| field.name().clone()).collect();
            loaded.places.extend(sifted.rows.origin.values().iter().map(|&origin| (read.place)(origin)));
            loaded.rows.extend(texts(&sifted.rows));
        }
        Ok(loaded)
    }

    pub fn load(&self) -> Result<Loaded> {
        let spec = self.spec()?;
        let (chunks, failure) = self.split(&spec, None);
        Ok(Loaded { failure, ..self.read(&spec, chunks.iter().map(|(chunk, _)| chunk))? })
    }
}

fn texts(rows: &Rows) -> Vec<Row> {
    let text = |(field, array): (arrow_schema::FieldRef, _)| {
        convert::to_text(&Column { ty: type_of(&field).unwrap(), array }, &Zone::default())
    };
    let columns: Vec<_> = rows.columns().map(text).collect();
    let mut columns: Vec<_> = columns.iter().map(|column| column.iter()).collect();
    (0..rows.len())
        .map(|_| columns.iter_mut().map(|it| it.next().unwrap().map(String::from)).collect())
        .collect()
}

pub fn write(dir: &TempDir, bytes: impl AsRef<[u8]>) {
    fs::write(dir.path().join("input.csv"), bytes).unwrap();
}

pub fn folder_with(bytes: impl AsRef<[u8]>) -> TempDir {
    let dir = TempDir::new().unwrap();
    write(&dir, bytes);
    dir
}

fn load(bytes: impl AsRef<[u8]>, options: &str) -> Result<Loaded> {
    Reader::new(folder_with(bytes).path(), options, 1000, 1 << 16)?.load()
}

pub fn rows(rows: &[&[&str]]) -> Vec<Row> {
    rows.iter().map(|row| row.iter().map(|&text| Some(text.to_owned())).collect()).collect()
}

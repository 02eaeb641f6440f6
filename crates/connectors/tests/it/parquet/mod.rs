mod changes;
mod chunks;
mod types;
mod writing;

use std::{fs, sync::Arc};

use arrow_array::{ArrayRef, RecordBatch};
use batchline_api::{
    Chunk, Column, Cut, Cx, Json, Resources, Result, Scope, Source, Type, Zone, convert, type_of,
};
use batchline_connectors::{files::Folder, parquet::reader};
use futures::{FutureExt, TryStreamExt};
use parquet::{arrow::ArrowWriter, file::properties::WriterPropertiesBuilder};
use tempfile::TempDir;

use crate::build;

fn now<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().expect("a local file is not waited for")
}

fn array(array: impl arrow_array::Array + 'static) -> ArrayRef {
    Arc::new(array)
}

fn file_of(columns: Vec<(&str, ArrayRef)>, properties: WriterPropertiesBuilder) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[derive(Debug, Default, PartialEq)]
struct Loaded {
    types: Vec<Type>,
    /// Values between bars, with `null` for a null.
    rows: Vec<String>,
    /// Each as `place: reason`.
    bad: Vec<String>,
}

fn lines(batch: &RecordBatch) -> Vec<String> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns()).map(|(field, array)| {
        convert::to_text(&Column { ty: type_of(field).unwrap(), array: array.clone() }, &Zone::default())
    });
    let columns: Vec<_> = columns.collect();
    let mut columns: Vec<_> = columns.iter().map(|column| column.iter()).collect();
    let mut line =
        || columns.iter_mut().map(|it| it.next().unwrap().unwrap_or("null")).collect::<Vec<_>>().join("|");
    (0..batch.num_rows()).map(|_| line()).collect()
}

/// A folder for `events.parquet`.
struct Site {
    dir: TempDir,
    resources: Resources,
}

impl Site {
    fn new() -> Site {
        let (dir, mut resources) = (TempDir::new().unwrap(), Resources::default());
        resources.set_default(Folder::unconfined(dir.path()));
        Site { dir, resources }
    }

    fn with(bytes: &[u8]) -> Site {
        let site = Site::new();
        site.put(bytes);
        site
    }

    fn put(&self, bytes: &[u8]) {
        let beside = self.dir.path().join("next");
        fs::write(&beside, bytes).unwrap();
        fs::rename(beside, self.dir.path().join("events.parquet")).unwrap();
    }

    fn open(&self, options: &str, chunk_rows: usize) -> Result<Reader> {
        let source = build(reader, &self.resources, &format!("{{ path: events.parquet, {options} }}"))?;
        let cx = Cx { chunk_rows, ..Cx::detached(Scope::default()) };
        let spec = now(source.survey(&cx))?.partitions.remove(0).spec;
        Ok(Reader { source, cx, spec })
    }

    fn load(&self, options: &str, chunk_rows: usize) -> Result<Loaded> {
        let reader = self.open(options, chunk_rows)?;
        reader.read(&reader.split(None)?)
    }
}

struct Reader {
    source: Box<dyn Source>,
    cx: Cx,
    spec: Json,
}

impl Reader {
    fn split(&self, cursor: Option<Json>) -> Result<Vec<Chunk>> {
        let cuts: Vec<_> = now(self.source.split(&self.cx, self.spec.clone(), cursor).try_collect())?;
        Ok(cuts
            .into_iter()
            .filter_map(|cut| if let Cut::Chunk(it) = cut { Some(it) } else { None })
            .collect())
    }

    fn read(&self, chunks: &[Chunk]) -> Result<Loaded> {
        let mut loaded = Loaded::default();
        for chunk in chunks {
            let read = now(self.source.read(&self.cx, &self.spec, &chunk.bounds))?;
            assert_eq!((read.rows.len() + read.unreadable.len()) as u64, chunk.rows);
            assert!(chunk.rows <= self.cx.chunk_rows as u64);
            let sifted = self.source.decode(&self.cx, read.rows)?;
            let bad = read.unreadable.iter().map(|it| &it.row).chain(&sifted.bad);
            loaded.bad.extend(bad.map(|row| format!("{}: {}", (read.place)(row.origin), row.reason)));
            loaded.types = sifted.rows.columns().map(|(field, _)| type_of(&field).unwrap()).collect();
            loaded.rows.extend(lines(&sifted.rows.batch));
        }
        Ok(loaded)
    }
}

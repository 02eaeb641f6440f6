mod formats;
mod once;
mod round_trip;

use std::{
    fs,
    path::Path,
    sync::{Arc, Mutex},
};

use arrow_array::StringArray;
use batchline_api::{
    BadRow, Begun, Build, Column, Cx, Host, Key, Progress, Receipt, Resources, Result, Rows, Scope, Sink,
    Staged, Tally, Type, Zone, async_trait, convert,
};
use batchline_connectors::{files::Folder, output};
use futures::FutureExt;
use tempfile::TempDir;
use uuid::Uuid;

fn now<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().expect("files are written by blocking calls")
}

/// The repository's list of the chunks that count, given two at a time.
#[derive(Default)]
struct Ledger(Mutex<Vec<(Key, Uuid)>>);

#[async_trait]
impl Host for Ledger {
    async fn committed(&self, after: Option<Key>) -> Result<Vec<(Key, Uuid)>> {
        let mut all = self.0.lock().unwrap().clone();
        all.sort();
        Ok(all.into_iter().filter(|(key, _)| Some(*key) > after).take(2).collect())
    }

    async fn dead_attempts(&self, _: &[String]) -> Result<Vec<String>> {
        unreachable!()
    }

    fn waiting_for(&self, _: Option<String>) {}

    async fn staged(&self, _: &str, _: Option<i64>) -> Result<Vec<Staged>> {
        unreachable!()
    }

    async fn staged_bytes(&self, _: i64) -> Result<Vec<u8>> {
        unreachable!()
    }
}

/// One step run of a writer.
struct Run {
    sink: Box<dyn Sink>,
    cx: Cx,
    ledger: Arc<Ledger>,
}

impl Run {
    fn new(resources: &Resources, kind: &str, options: &str) -> Run {
        let writer: Build<dyn Sink> = match kind {
            "csv" => output::csv::writer,
            "jsonl" => output::json::lines_writer,
            "json" => output::json::array_writer,
            _ => output::fixed::writer,
        };
        let (sink, ledger) = (crate::build(writer, resources, options).unwrap(), Arc::new(Ledger::default()));
        Run { sink, cx: Cx { host: ledger.clone(), ..Cx::detached(Scope::default()) }, ledger }
    }

    fn open(&self, like: &[&Rows]) -> Result<()> {
        let schemas: Vec<_> = like.iter().map(|rows| rows.batch.schema()).collect();
        now(self.sink.open(&self.cx, &schemas)).map(drop)
    }

    /// Writes and commits, and does not report. `meanwhile` happens just before the commit.
    fn attempt(&self, key: Key, rows: &Rows, meanwhile: impl FnOnce()) -> Result<(Uuid, Vec<BadRow>)> {
        let cx = Cx { claim: Uuid::new_v4(), ..self.cx.clone() };
        let Begun::Fresh(mut write) = now(self.sink.begin(&cx, key))? else { unreachable!() };
        let bad = now(write.write(&cx, rows))?;
        meanwhile();
        now(write
            .commit(&cx, &Receipt { claim: cx.claim, tally: Tally::default(), progress: Progress::Done }))?;
        Ok((cx.claim, bad))
    }

    /// Gives the reasons for the bad rows.
    fn write(&self, key: Key, rows: &Rows) -> Vec<String> {
        let (claim, bad) = self.attempt(key, rows, || ()).unwrap();
        self.ledger.0.lock().unwrap().push((key, claim));
        bad.into_iter().map(|row| row.reason).collect()
    }

    fn finish(&self) -> Result<()> {
        now(self.sink.finish(&self.cx))
    }

    fn write_all(&self, rows: &Rows, chunk_rows: usize) -> Vec<String> {
        self.open(&[rows]).unwrap();
        let chunk =
            |start: usize| self.write(start as Key, &rows.slice(start, chunk_rows.min(rows.len() - start)));
        let bad = (0..rows.len()).step_by(chunk_rows).flat_map(chunk).collect();
        self.finish().unwrap();
        bad
    }
}

fn local(dir: &Path) -> Resources {
    let mut resources = Resources::default();
    resources.set_default(Folder::unconfined(dir));
    resources
}

/// Columns from the text of their values.
fn table(columns: &[(&str, Type, &[Option<&str>])]) -> Rows {
    let column = |&(name, ty, texts): &(&str, Type, &[Option<&str>])| {
        let converted = convert::from_text(&StringArray::from(texts.to_vec()), ty, &Zone::default(), None);
        assert_eq!(converted.misfits, []);
        (Arc::new(Column::field(name, ty)), converted.array)
    };
    Rows::from_columns((0..columns[0].2.len() as u32).collect(), columns.iter().map(column)).unwrap()
}

fn words(name: &str, words: &[&str]) -> Rows {
    table(&[(name, Type::Text, &words.iter().copied().map(Some).collect::<Vec<_>>())])
}

/// The file's bytes, and the reasons for the bad rows.
fn written(kind: &str, options: &str, rows: &Rows) -> (Vec<u8>, Vec<String>) {
    let dir = TempDir::new().unwrap();
    let bad = Run::new(&local(dir.path()), kind, &format!("{{ path: out, {options} }}")).write_all(rows, 1);
    (fs::read(dir.path().join("out")).unwrap(), bad)
}

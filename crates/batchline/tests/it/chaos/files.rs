//! Files as a job's output, on disk or in a bucket.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use batchline_testkit::{Prefix, S3};
use bytes::Bytes;
use parquet::file::{reader::FileReader, serialized_reader::SerializedFileReader};

use super::job::Stores;

/// Where local output goes, within the site's folder.
pub const OUTBOX: &str = "outbox";
/// Parts and row groups follow the chunks, so runs that are compared by their bytes all have this size.
pub const CHUNK: u32 = 20;

/// By path, all that is in the outbox, hidden or not.
pub type Files = BTreeMap<String, Bytes>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    Csv,
    Parts,
    Parquet,
}

impl Shape {
    pub fn writer(self) -> &'static str {
        match self {
            Shape::Csv => "{ csv: { use: outbox, path: t.csv } }",
            Shape::Parts => "{ csv: { use: outbox, path: t/ } }",
            Shape::Parquet => "{ parquet: { use: outbox, path: t.parquet } }",
        }
    }

    /// In order, each as `t|id|amount|fee`. Panics at a file that is no part of the output.
    pub fn rows(self, files: &Files) -> Vec<String> {
        let rows_of = |(path, bytes): (&String, &Bytes)| match (self, path.as_str()) {
            (Shape::Csv, "t.csv") => csv_rows(bytes),
            (Shape::Parts, _) if path.starts_with("t/part-") && path.ends_with(".csv") => csv_rows(bytes),
            (Shape::Parts, "t/_SUCCESS") => Vec::new(),
            (Shape::Parquet, "t.parquet") => parquet_rows(bytes),
            _ => panic!("{path} is left in the outbox"),
        };
        files.iter().flat_map(rows_of).map(|row| format!("t|{row}")).collect()
    }
}

fn csv_rows(bytes: &[u8]) -> Vec<String> {
    let mut lines = str::from_utf8(bytes).unwrap().lines();
    assert_eq!(lines.next(), Some("id,amount,fee"));
    lines.map(|line| line.replace(',', "|")).collect()
}

fn parquet_rows(bytes: &Bytes) -> Vec<String> {
    let reader = SerializedFileReader::new(bytes.clone()).unwrap();
    // A fraction is shown with no zero before its point.
    let cells = |row: parquet::record::Row| {
        let cells: Vec<_> = row.get_column_iter().map(|(_, cell)| cell.to_string()).collect();
        cells.join("|").replace("|.", "|0.")
    };
    reader.get_row_iter(None).unwrap().map(|row| cells(row.unwrap())).collect()
}

pub struct Buckets {
    inbox: Prefix,
    outbox: Prefix,
}

impl Buckets {
    pub fn new() -> Buckets {
        Buckets { inbox: S3::shared().prefix(), outbox: S3::shared().prefix() }
    }
}

impl Stores {
    /// The resources `inbox` and `outbox`. Each worker has its own way to S3.
    pub fn folders(&self) -> [String; 2] {
        match &self.buckets {
            Some(Buckets { inbox, outbox }) => {
                [inbox, outbox].map(|it| it.resource_at(0).replace("127.0.0.1:0", "127.0.0.1:${S3_PORT}"))
            }
            None => [".", OUTBOX].map(|root| format!("{{ files: {{ root: {root} }} }}")),
        }
    }

    pub fn write_input(&self, name: &str, bytes: Vec<u8>) {
        match &self.buckets {
            Some(buckets) => buckets.inbox.put(name, bytes),
            None => self.site.write(name, bytes),
        }
    }

    pub fn outbox(&self) -> Files {
        let Some(Buckets { outbox, .. }) = &self.buckets else {
            let root = self.site.path(OUTBOX);
            let file = |path: PathBuf| {
                let name = path.strip_prefix(&root).unwrap().display().to_string();
                (name, fs::read(path).unwrap_or_default().into())
            };
            return entries(&root).into_iter().flat_map(leaves).map(file).collect();
        };
        // In a bucket the names of parts end with a tag of their step run, and `_SUCCESS` lists them.
        let paths = outbox.paths();
        let tag = paths.iter().find_map(|path| path.strip_prefix("t/part-0000001")?.strip_suffix(".csv"));
        let untagged = |text: &str| text.replace(tag.unwrap_or_default(), "");
        let file = |path: &String| match outbox.get(path).unwrap() {
            list if path == "t/_SUCCESS" => (path.clone(), untagged(str::from_utf8(&list).unwrap()).into()),
            bytes => (untagged(path), bytes.into()),
        };
        paths.iter().map(file).collect()
    }
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path()).collect()
}

/// Files, and folders that are empty.
fn leaves(path: PathBuf) -> Vec<PathBuf> {
    let within = entries(&path);
    if within.is_empty() { vec![path] } else { within.into_iter().flat_map(leaves).collect() }
}

/// Stops a local assembly half way, since the parts of one chunk are now pipes that nobody writes to.
/// Dropping it puts the parts back, but frees no worker that already waits.
pub struct Snag {
    work: PathBuf,
    entries_before: usize,
    parts: Vec<(PathBuf, Vec<u8>)>,
}

impl Snag {
    pub fn set(stores: &Stores) -> Snag {
        let [work] = entries(&entries(&stores.site.path(OUTBOX))[0]).try_into().unwrap();
        let all = entries(&work);
        let key = |path: &PathBuf| path.file_name()?.to_str()?.split_once('-')?.0.parse::<i64>().ok();
        let mut keys: Vec<_> = all.iter().filter_map(key).collect();
        keys.sort();
        let swap = |path: &PathBuf| {
            let bytes = fs::read(path).unwrap();
            fs::remove_file(path).unwrap();
            assert!(Command::new("mkfifo").arg(path).status().unwrap().success());
            (path.clone(), bytes)
        };
        let parts = all.iter().filter(|path| key(path) == Some(keys[keys.len() / 2])).map(swap).collect();
        Snag { work, entries_before: all.len(), parts }
    }

    pub fn has_draft(&self) -> bool {
        entries(&self.work).len() > self.entries_before
    }
}

impl Drop for Snag {
    fn drop(&mut self) {
        for (path, bytes) in &self.parts {
            let _ = fs::remove_file(path).and_then(|()| fs::write(path, bytes));
        }
    }
}

//! Many small files, which share partitions and chunks.

use std::{fs, io::Write, path::Path};

use batchline_api::{Chunk, Json, Planned, Resources, Result};
use batchline_connectors::files::Folder;
use batchline_testkit::S3;
use flate2::{Compression, write::GzEncoder};
use tempfile::TempDir;

use super::{Reader, now};
use crate::assert_mentions;

const FILES: usize = 101;

fn name(file: usize) -> String {
    format!("{file:03}.csv")
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn reader(dir: &Path, pattern: &str, chunk_rows: usize) -> Reader {
    let mut resources = Resources::default();
    resources.set_default(Folder::unconfined(dir));
    Reader::with(&resources, &format!("path: '{pattern}'"), chunk_rows, 4096).unwrap()
}

fn folder(content: impl Fn(usize) -> Vec<u8>) -> TempDir {
    let dir = TempDir::new().unwrap();
    (0..FILES).for_each(|file| fs::write(dir.path().join(name(file)), content(file)).unwrap());
    dir
}

fn varied(file: usize) -> Vec<u8> {
    let rows: String = (0..file % 7).map(|row| format!("{file},é{row}\n")).collect();
    let text = format!("id,memo\n{rows}");
    match file % 10 {
        _ if file == 90 => b"memo;id\nx;1\n".to_vec(),
        1 => gzip(&text),
        2 => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        3 => text.replace('\n', "\r\n\r\n").into(),
        4 => format!("{text}1,2,3\n4,5\n").into(),
        _ => text.into(),
    }
}

/// Each record's place, with its values or its fault.
fn records<'a>(reader: &Reader, spec: &Json, chunks: impl IntoIterator<Item = &'a Chunk>) -> Vec<String> {
    let loaded = reader.read(spec, chunks).unwrap();
    let rows = loaded.places.iter().zip(&loaded.rows).map(|(place, row)| format!("{place}: {row:?}"));
    rows.chain(loaded.bad).collect()
}

/// Good records in order, and then bad ones.
fn all(reader: &Reader) -> (Vec<String>, Vec<String>) {
    let mut found = Vec::new();
    for partition in now(reader.source.survey(&reader.cx)).unwrap().partitions {
        let (chunks, failure) = reader.split(&partition.spec, None);
        assert_eq!(failure, None);
        assert!(chunks.iter().all(|(chunk, _)| chunk.rows <= reader.cx.chunk_rows as u64));
        let middle = chunks.len() / 2;
        if let Some((_, cursor)) = chunks.get(middle) {
            assert_eq!(reader.split(&partition.spec, Some(cursor.clone())).0, chunks[middle + 1..]);
        }
        found.extend(records(reader, &partition.spec, chunks.iter().map(|it| &it.0)));
    }
    found.into_iter().partition(|record| record.ends_with(']'))
}

#[test]
fn bundles_give_what_their_files_give_alone() {
    let dir = folder(varied);
    let survey = |pattern| {
        let reader = reader(dir.path(), pattern, 1);
        now(reader.source.survey(&reader.cx)).unwrap()
    };
    assert_eq!(survey("0*.csv").partitions.len(), 100);
    let labels: Vec<_> = survey("*.csv").partitions.into_iter().map(|it| it.label).collect();
    assert_eq!(labels.first().unwrap(), "000.csv to 063.csv");
    assert_eq!(labels[1..], ["064.csv to 089.csv", "090.csv", "091.csv to 100.csv"]);

    let (mut alone, last) =
        (all(&reader(dir.path(), "0*.csv", 1000)), all(&reader(dir.path(), "100.csv", 1000)));
    alone.0.extend(last.0);
    assert_eq!(alone.1.len(), 10);
    for chunk_rows in [1, 4, 13, 1000] {
        assert_eq!(all(&reader(dir.path(), "*.csv", chunk_rows)), alone);
    }
}

#[test]
fn objects_are_bundled_as_files_are() {
    if S3::is_missing() {
        return;
    }
    let prefix = S3::shared().prefix();
    prefix.put_all((0..FILES).map(|file| (name(file), varied(file))));
    let config = format!("resources: {{ inbox: {} }}", prefix.resource());
    let mut resources = Resources::parse(&config, "batchline.yaml".as_ref()).unwrap();
    resources.offer::<Folder>();
    let in_bucket = Reader::with(&resources, "path: '*.csv'", 1000, 4096).unwrap();
    assert_eq!(all(&in_bucket), all(&reader(folder(varied).path(), "*.csv", 1000)));
}

fn plain(file: usize, rows: usize) -> String {
    (0..rows).fold("n\n".to_owned(), |text, row| format!("{text}{}\n", file * 100 + row))
}

#[test]
fn the_files_before_a_broken_one_are_cut_and_a_changed_one_is_named() {
    let dir = folder(|file| (plain(file, 30) + if file == 5 { "\"open\n" } else { "" }).into());
    let reader = reader(dir.path(), "*.csv", 1000);
    let spec = reader.spec().unwrap();
    let (chunks, failure) = reader.split(&spec, None);
    let places: Vec<_> = chunks.iter().map(|it| it.0.place.as_str()).collect();
    assert_eq!(places, ["000.csv to 004.csv", "005.csv lines 2-31"]);
    assert_mentions(failure.unwrap(), &["005.csv line 32"]);
    fs::write(dir.path().join(name(3)), plain(4, 30)).unwrap();
    assert_mentions(reader.read(&spec, [&chunks[0].0]).unwrap_err(), &["003.csv", "has changed"]);
}

/// Files have 2 rows, but for 5 in file 6 and none in file 1, and chunks have 4. Those of files 0-2, 5 and the end of
/// 6 have committed, and that of 7-8. Gives how many records there are after `file` has changed.
fn restart(file: usize, content: impl AsRef<[u8]>) -> Result<usize> {
    let dir = folder(|file| plain(file, [2, 0, 2, 2, 2, 2, 5].get(file).copied().unwrap_or(2)).into());
    let reader = reader(dir.path(), "*.csv", 4);
    let spec = reader.spec()?;
    let planned = |(index, (chunk, _))| Planned { chunk, committed: [0, 2, 4, 5].contains(&index) };
    let plan: Vec<_> = reader.split(&spec, None).0.into_iter().enumerate().map(planned).collect();
    let revise = |spec, plan| now(reader.source.revise(&reader.cx, spec, plan));
    let written = |spec, plan: &[Planned]| {
        reader.read(spec, plan.iter().filter(|it| it.committed).map(|it| &it.chunk)).unwrap().rows
    };
    assert_eq!(revise(&spec, &plan)?, None);
    let before = written(&spec, &plan);

    fs::write(dir.path().join(name(file)), content).unwrap();
    let revision = revise(&spec, &plan)?.unwrap();
    assert_eq!(revise(&revision.spec, &revision.plan)?, None);
    assert_eq!(revision.plan.iter().filter(|it| it.committed).count(), 4);
    assert_eq!(written(&revision.spec, &revision.plan), before);
    let rest = reader.split(&revision.spec, revision.cursor.clone()).0;
    let chunks = revision.plan.iter().map(|it| &it.chunk).chain(rest.iter().map(|it| &it.0));
    let resumed = records(&reader, &revision.spec, chunks);
    assert_eq!(resumed, all(&reader).0[..resumed.len()]);
    Ok(resumed.len())
}

#[test]
fn a_restart_takes_corrections_where_nothing_was_committed() {
    assert_eq!(restart(3, plain(9, 2)), Ok(129));
    assert_eq!(restart(3, plain(3, 11)), Ok(138));
    assert_eq!(restart(4, "n\n"), Ok(127));
    assert_eq!(restart(4, "m,n\n1,2\n"), Ok(128));
    assert_eq!(restart(6, plain(6, 6).replace("601\n", "")), Ok(129));
    assert_eq!(restart(0, gzip(&plain(0, 2))), Ok(129));
    for last_of_its_chunk in [2, 5, 8, 40] {
        assert_eq!(restart(last_of_its_chunk, plain(last_of_its_chunk, 3)), Ok(130));
    }
}

#[test]
fn a_restart_refuses_a_change_within_a_committed_chunk() {
    assert_mentions(restart(2, plain(9, 2)).unwrap_err(), &["002.csv lines 2-3", "already written"]);
    assert_mentions(restart(7, plain(7, 3)).unwrap_err(), &["007.csv line 4", "are new"]);
    assert_mentions(restart(1, plain(1, 1)).unwrap_err(), &["001.csv line 2", "are new"]);
    assert_mentions(restart(0, plain(0, 2).replace('n', "m")).unwrap_err(), &["000.csv", "columns"]);
}

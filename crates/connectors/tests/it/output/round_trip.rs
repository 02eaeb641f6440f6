//! What a writer writes, the reader of the same name reads back, and no chunk size changes a byte.

use std::{fs, path::Path};

use batchline_api::{Build, Column, Cut, Cx, Rows, Scope, Source, Type, Zone, convert, type_of};
use batchline_connectors::{csv, fixed, json};
use futures::StreamExt;
use proptest::{
    collection::vec,
    option,
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};
use tempfile::TempDir;

use super::{Run, local, now, table};

type Row = Vec<Option<String>>;

const COLUMNS: [(&str, &str); 6] = [
    ("a", "text"),
    ("n", "bigint"),
    ("b", "text"),
    ("m", "numeric(9,2)"),
    ("t", "timestamptz"),
    ("y", "boolean"),
];
const FIELDS: &str = "unit: chars, fields: [{ name: a, width: 9 }, { name: n, width: 20, type: bigint },
    { name: b, width: 8 }, { name: m, width: 9, implied_decimals: 2, overpunch: true },
    { name: t, width: 30, type: timestamptz }, { name: y, width: 1, type: boolean }, { value: '.', width: 1 }]";

fn texts(rows: &Rows) -> Vec<Row> {
    let columns: Vec<_> = (rows.columns())
        .map(|(field, array)| {
            convert::to_text(&Column { ty: type_of(&field).unwrap(), array }, &Zone::default())
        })
        .map(|column| column.iter().map(|text| text.map(String::from)).collect::<Row>())
        .collect();
    (0..rows.len()).map(|row| columns.iter().map(|column| column[row].clone()).collect()).collect()
}

fn read(reader: Build<dyn Source>, dir: &Path, options: &str) -> Vec<Row> {
    let (source, cx) = (crate::build(reader, &local(dir), options).unwrap(), Cx::detached(Scope::default()));
    let mut rows = Vec::new();
    for partition in now(source.survey(&cx)).unwrap().partitions {
        for cut in now(source.split(&cx, partition.spec.clone(), None).collect::<Vec<_>>()) {
            let read = match cut.unwrap() {
                Cut::Chunk(chunk) => now(source.read(&cx, &partition.spec, &chunk.bounds)).unwrap(),
                Cut::Carried(chunk, bytes) => {
                    source.unpack(&cx, &partition.spec, &chunk.bounds, bytes).unwrap()
                }
                _ => continue,
            };
            let sifted = source.decode(&cx, read.rows).unwrap();
            assert_eq!((read.unreadable.len(), sifted.bad), (0, vec![]));
            rows.extend(texts(&sifted.rows));
        }
    }
    rows
}

fn rows(text: &'static str) -> impl Strategy<Value = Rows> {
    let values = [
        text,
        "-?[1-9][0-9]{0,17}",
        text,
        "-?[0-9]{1,7}\\.[0-9]{2}",
        "(19|20)[0-9]{2}-0[1-9]-1[0-9] 1[0-9]:30:05(\\.[0-9]{1,6})?\\+09",
        "true|false",
    ];
    let row = prop_oneof![5 => values.map(option::of).to_vec(), 1 => Just(vec![None; COLUMNS.len()])];
    vec(row, 0..12).prop_map(|rows: Vec<Row>| {
        let cells: [Vec<_>; 6] =
            std::array::from_fn(|at| rows.iter().map(|row| row[at].as_deref()).collect());
        let columns = COLUMNS
            .iter()
            .zip(&cells)
            .map(|(&(name, ty), cells)| (name, ty.parse::<Type>().unwrap(), &cells[..]));
        table(&columns.collect::<Vec<_>>())
    })
}

fn check(kind: &str, reader: Build<dyn Source>, text: &'static str, (writing, reading): (&str, &str)) {
    let ending = prop::sample::select(&["", ".gz", ".zst"][..]);
    // The reader of a JSON array refuses an encoding whose second bytes can look like ASCII.
    let legacy = if kind == "json" { "utf-8" } else { "gb18030" };
    let encoding = prop::sample::select(vec!["utf-8", "utf-16le", "utf-16be", legacy]);
    let config =
        Config { cases: 30, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&(rows(text), ending, encoding, 1..5_usize), |case| {
        let ((rows, ending, encoding, chunk_rows), dir) = (case, TempDir::new().unwrap());
        let options = |name, more| format!("{{ path: {name}{ending}, encoding: {encoding}, {more} }}");
        let [cut, whole] = [("cut", chunk_rows), ("whole", 100)].map(|(name, chunk_rows)| {
            let bad =
                Run::new(&local(dir.path()), kind, &options(name, writing)).write_all(&rows, chunk_rows);
            (fs::read(dir.path().join(format!("{name}{ending}"))).unwrap(), bad)
        });
        prop_assert_eq!(cut, (whole.0, vec![]));
        prop_assert_eq!(read(reader, dir.path(), &options("cut", reading)), texts(&rows));
        Ok(())
    });
    outcome.unwrap();
}

fn check_with_columns(kind: &str, reader: Build<dyn Source>, writing: &str) {
    let columns = COLUMNS.map(|(name, ty)| format!("{name}: '{ty}'")).join(", ");
    check(
        kind,
        reader,
        "[a,;|\"\\\\ \t\r\n=é한🍊\u{feff}]{0,6}",
        (writing, &format!("columns: {{ {columns} }}")),
    );
}

#[test]
fn csv_reads_back() {
    ["", "delimiter: tab, line_ending: crlf"]
        .iter()
        .for_each(|it| check_with_columns("csv", csv::reader, it));
}

#[test]
fn json_reads_back() {
    check_with_columns("jsonl", json::lines_reader, "");
    check_with_columns("json", json::array_reader, "");
}

#[test]
fn fixed_reads_back() {
    check("fixed", fixed::reader, "[aé한🍊]([a \"é한]{0,6}[z,])?", (FIELDS, FIELDS));
}

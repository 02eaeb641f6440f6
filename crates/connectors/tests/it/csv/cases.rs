//! The files under `cases/`.

use std::{fmt::Write, fs, path::PathBuf, sync::Arc};

use batchline_api::{Json, Scope, Zone};

use super::{Reader, Row, assert_mentions, load, rows};

pub fn folder(case: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../../cases", case].iter().collect()
}

#[track_caller]
pub fn assert_expected(case: &str, reader: &Reader) {
    let loaded = reader.load().unwrap();
    let expected: Vec<Json> =
        serde_json::from_slice(&fs::read(folder(case).join("expected.json")).unwrap()).unwrap();
    let text = |row: &Json, name| row.get(name).expect("a column of the case").as_str().map(String::from);
    let expected: Vec<Row> =
        expected.iter().map(|row| loaded.names.iter().map(|it| text(row, it)).collect()).collect();
    assert_eq!((loaded.rows, loaded.bad, loaded.failure), (expected, vec![], None), "{case}");
}

fn check(case: &str, options: &str, chunk_rows: usize, read_bytes: usize) {
    assert_expected(case, &Reader::new(&folder(case), options, chunk_rows, read_bytes).unwrap());
}

#[test]
fn small_cases_give_their_rows() {
    for (chunk_rows, read_bytes) in [(1, 1), (3, 7), (50, 4096)] {
        for (case, options) in [
            ("csv-bom-crlf", ""),
            (
                "csv-cp1252-semicolon",
                r#"encoding: cp1252, decimal: ",", columns: { price: "decimal(10,2)" }"#,
            ),
            ("csv-cp949", "encoding: CP949"),
            ("csv-empty-vs-null", "columns: { id: integer }"),
            ("restart-append-no-key", "columns: { till: integer, amount: integer }"),
        ] {
            check(case, options, chunk_rows, read_bytes);
        }
    }
}

#[test]
fn characters_of_every_length_survive_any_cut() {
    (1..9).for_each(|read_bytes| check("restart-file-output", "", 40, read_bytes));
}

#[test]
fn a_numeric_keeps_every_digit() {
    check("csv-decimal-rounding", "columns: { amount: numeric }", 4, 64);
}

#[test]
fn a_cut_may_fall_anywhere_in_a_doubled_cr() {
    (64..=96).for_each(|read_bytes| check("csv-split-doubled-cr", "", 100, read_bytes));
}

#[test]
fn whole_reads_may_lie_within_quotes() {
    for (chunk_rows, read_bytes) in [(1, 1024), (2, 1025), (7, 4096), (16, 1 << 20)] {
        check("csv-split-quoted-newlines", "", chunk_rows, read_bytes);
    }
}

#[test]
fn the_zone_shifts_no_value() {
    for zone in ["UTC", "Asia/Seoul", "America/New_York"] {
        let (case, options) = ("csv-timestamps-zones", "columns: { wall: timestamp, instant: timestamptz }");
        let mut reader = Reader::new(&folder(case), options, 3, 64).unwrap();
        reader.cx.scope =
            Arc::new(Scope { zone: Zone::try_from(zone.to_owned()).unwrap(), ..Scope::default() });
        assert_expected(case, &reader);
    }
}

#[test]
fn cp949_is_refused_as_utf8() {
    let failure = Reader::new(&folder("csv-cp949"), "", 10, 64).unwrap().load().unwrap_err();
    assert_mentions(failure, &["input.csv line 1:", "not UTF-8", "encoding: cp949"]);
}

/// The rows that `csv-leading-zeros-late-types` generates.
#[test]
fn no_type_is_guessed() {
    let mut text = "id,zone,code,weight,ref,seen\n".to_owned();
    for id in 1..30_000 {
        writeln!(text, "{id},{id:05},{},{},{},2031-05-06", 100 + id % 800, id % 9, 5000 + id).unwrap();
    }
    let last = ["30000", "30000", "007", "2.75", "98765432109876543210987", "2031-05-06 07:08:09"];
    let loaded = load(text + &last.join(","), "").unwrap().rows;
    assert_eq!(loaded[..1], rows(&[&["1", "00001", "101", "1", "5001", "2031-05-06"]]));
    assert_eq!(loaded[29_999..], rows(&[&last]));
}

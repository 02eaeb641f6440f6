use std::fs;

use batchline_api::{Rows, Type};
use batchline_connectors::output::unguard;
use tempfile::TempDir;

use super::{Run, local, table, words, written};
use crate::assert_mentions;

fn text(kind: &str, options: &str, rows: &Rows) -> String {
    let (bytes, bad) = written(kind, options, rows);
    assert_eq!(bad, [""; 0]);
    String::from_utf8(bytes).unwrap()
}

#[test]
fn no_rows_give_a_valid_file() {
    let none = words("a", &[]);
    assert_eq!(["csv", "jsonl", "json"].map(|kind| text(kind, "", &none)), ["a\n", "", "[\n]\n"]);
    assert_eq!(text("fixed", "fields: [{ name: a, width: 1 }]", &none), "");
}

#[test]
fn csv_tells_null_from_the_empty_string() {
    let rows =
        table(&[("a", Type::Text, &[Some(""), None, None]), ("n", Type::Integer, &[None, Some("1"), None])]);
    assert_eq!(text("csv", "", &rows), "a,n\n\"\",\n,1\n,\"\"\n");
    let options = "header: false, delimiter: ';', line_ending: crlf";
    assert_eq!(text("csv", options, &words("a", &["x,y", "x;\"y", " "])), "x,y\r\n\"x;\"\"y\"\r\n\" \"\r\n");
}

#[test]
fn no_cell_for_a_spreadsheet_is_a_formula() {
    let cells = ["=1+1", " @a", "-1.5", "-1+2", "a;=1", "'+b", "\t1x"];
    let file = text("csv", "spreadsheet: true", &words("=h", &cells));
    assert_eq!(file, "\u{feff}'=h\n'=1+1\n\"' @a\"\n-1.5\n'-1+2\n\"a;=1\"\n''+b\n\"'\t1x\"\n");
    assert!(file.lines().skip(1).map(|line| unguard(line.trim_matches('"'))).eq(cells));
}

#[test]
fn a_character_that_the_encoding_lacks_makes_a_bad_row() {
    let (bytes, bad) = written("json", "encoding: cp949", &words("a", &["🍊", "한"]));
    assert_eq!(bytes, b"[\n{\"a\":\"\xc7\xd1\"}\n]\n");
    assert_eq!(bad, ["column a: EUC-KR has no '🍊' (U+1F34A)"]);
    let (bytes, bad) = written("csv", "encoding: shift_jis", &words("a", &["¥1"]));
    assert_eq!((&*bytes, bad.len()), (&b"a\n"[..], 1));
}

#[test]
fn fixed_fields_are_padded_and_never_cut() {
    let fields = "fields: [{ value: D, width: 2 }, { name: a, width: 3 }, { name: n, width: 6 },
        { name: m, width: 4, implied_decimals: 2, overpunch: true }, { name: d, width: 8, type: date, format: '%Y%m%d' }]";
    let numbers = ["-1.5", "1", "1.234", "100", "1"].map(Some);
    let rows = table(&[
        ("a", Type::Text, &["é", "éé", "", "", "\n"].map(Some)),
        ("n", Type::Numeric, &numbers),
        ("m", Type::Numeric, &numbers),
        ("d", Type::Date, &[Some("2026-01-02"); 5]),
    ]);
    let (bytes, bad) = written("fixed", fields, &rows);
    assert_eq!(String::from_utf8(bytes).unwrap(), "D é   -1.5015}20260102\n");
    assert_eq!(bad.len(), 4);
    for (reason, part) in bad.iter().zip(["a width of 3", "with 2 decimals", "a width of 4", "line break"]) {
        assert_mentions(reason, &[part]);
    }
}

#[test]
fn chunks_with_other_columns_are_lined_up_by_name() {
    let first = words("a", &["1"]);
    let second = table(&[("b", Type::Text, &[Some("2")]), ("a", Type::Text, &[Some("3")])]);
    let late = table(&[("c", Type::Text, &[Some("4"), None]), ("b", Type::Text, &[Some("5"), Some("6")])]);
    let objects = r#"{"a":"1","b":null} {"a":"3","b":"2"} {"a":null,"b":"5","c":"4"} {"a":null,"b":"6"} "#;
    for (kind, expected, bad_rows) in [("csv", "a,b 1, 3,2 ,6 ", 1), ("jsonl", objects, 0)] {
        let dir = TempDir::new().unwrap();
        let run = Run::new(&local(dir.path()), kind, "{ path: out }");
        run.open(&[&first, &second]).unwrap();
        let bad = [run.write(1, &first), run.write(2, &second), run.write(3, &late)].concat();
        run.finish().unwrap();
        assert_eq!(fs::read_to_string(dir.path().join("out")).unwrap(), expected.replace(' ', "\n"));
        assert_eq!(bad.iter().filter(|reason| reason.starts_with("column c:")).count(), bad_rows);
    }
}

#[test]
fn parts_that_do_not_go_together_are_not_joined() {
    let dir = TempDir::new().unwrap();
    let run = Run::new(&local(dir.path()), "csv", "{ path: out, header: false }");
    run.open(&[]).unwrap();
    run.write(1, &words("a", &["1"]));
    run.write(2, &words("b", &["2"]));
    assert_mentions(run.finish().unwrap_err(), &["different columns"]);
    assert!(!dir.path().join("out").exists());
}

//! JSON records as rows, and back.

use batchline_api::{Json, Node, Rows, Zone};
use batchline_connectors::json::{self, Columns, Decoder, Encoder, Pointer};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use crate::{
    assert_mentions,
    postgres::{
        fixture::{rows, text, typed},
        reader::lines,
    },
};

fn declared(yaml: &str) -> Columns {
    Node::parse(yaml).unwrap().read().unwrap()
}

/// The typed rows, and each bad one's origin and reason.
fn decode(columns: &Columns, records: &[&str]) -> (Rows, Vec<String>) {
    let mut decoder = Decoder::new(columns, 0, 0);
    (0..).zip(records).for_each(|(origin, record)| decoder.push(origin, record));
    let (rows, unreadable) = decoder.finish().unwrap();
    let sifted = columns.decode(rows, &Zone::default()).unwrap();
    let bad = unreadable.into_iter().map(|it| it.row).chain(sifted.bad);
    (sifted.rows, bad.map(|row| format!("{} {}", row.origin, row.reason)).collect())
}

fn encode(rows: &Rows, as_json: &[String]) -> Vec<Result<String, String>> {
    let encoder = Encoder::new(rows, &Zone::default(), as_json).unwrap();
    let object = |row| {
        let mut out = String::new();
        encoder.write(&mut out, row).map(|()| out)
    };
    (0..rows.len()).map(object).collect()
}

#[test]
fn values_are_found_by_pointer_and_keep_every_digit() {
    let columns = declared(
        "{ id: bigint, sum: numeric, geo: text, x: { at: /geo/at/1, type: 'numeric(5,2)' }, raw: json,
           day: { at: /a~1b, type: date, format: '%d.%m.%Y' } }",
    );
    let first = r#"{"id":9007199254740993,"sum":0.10000000000000000000001,"geo":{"at": [1, 2.5]},"raw":"q","a/b":"02.01.2026"}"#;
    let (rows, bad) = decode(&columns, &[first, r#" {"other":[{}], "geo":null, "\u0069d":"7"} "#]);
    let expected = r#"9007199254740993|0.10000000000000000000001|{"at": [1, 2.5]}|2.50|"q"|2026-01-02"#;
    assert_eq!((lines(&rows), bad), (vec![expected.to_owned(), "7|~|~|~|~|~".to_owned()], vec![]));
}

#[test]
fn a_record_that_does_not_fit_is_one_bad_row() {
    let deep = format!(r#"{{"note":{}"#, "[".repeat(100_000));
    for (record, parts) in [
        (r#"{"note":"x","id":1.5}"#, &["column id", "1.5"][..]),
        (r#"{"note":"x","id":1,"id":2}"#, &["column id", "repeated"]),
        (r#"{"id":1,"note":"\ud83d x"}"#, &["column note", "surrogate"]),
        (r#"{"note":"\ude00"}"#, &["column note", "surrogate"]),
        (r#"{"note":"x","at":5}"#, &["column city", "expected an object"]),
        (r#"{"note":"x"} x"#, &["not JSON", "byte 14"]),
        (r#"{"note":"x","#, &["not JSON", "the end"]),
        ("[1]", &["expected an object"]),
        ("null", &["expected an object"]),
        (&deep, &["column note", "more than 128 deep"]),
    ] {
        let columns = declared("{ id: integer, note: text, city: { at: /at/city } }");
        let (rows, bad) = decode(&columns, &[r#"{"note":"\ud83d\ude00\n"}"#, record, r#"{"id":3}"#]);
        assert_eq!(lines(&rows), ["~|😀\n|~", "3|~|~"]);
        assert!(bad.len() == 1 && bad[0].starts_with("1 "), "{bad:?}");
        assert_mentions(&bad[0], parts);
    }
}

#[test]
fn with_no_columns_a_late_key_is_kept_and_a_bad_record_adds_none() {
    let wide = Json::Object((0..2000).map(|n| (format!("k{n}"), json!(n))).collect()).to_string();
    let records = [r#"{"a":1}"#, r#"{"z":1,"z":2}"#, &wide, r#"{"b":[true],"a":"x"}"#, "{}"];
    let (rows, bad) = decode(&Columns::default(), &records);
    assert_eq!(lines(&rows), ["1|~", "x|[true]", "~|~"]);
    assert_mentions(bad.join("\n"), &["1 column z", "2 the key \"k1599\" makes over 1600 columns"]);
}

#[test]
fn a_pointer_finds_one_value_or_says_why_not() {
    let find = |pointer, document| Pointer::parse(pointer).unwrap().find(document);
    assert_eq!(find("/a/1/b", r#"{"a":[0,{"b": 1.10 }]}"#), Ok(Some("1.10")));
    assert_eq!(find("/a/01", r#"{"a":[0,1]}"#), Ok(None));
    assert_mentions(find("/a", r#"{"a":1,"a":2}"#).unwrap_err(), &["repeated"]);
    assert_mentions(find("/a", r#"{"a":1,"#).unwrap_err(), &["not JSON"]);
    assert_mentions(Pointer::parse("a.b").unwrap_err(), &["/data/items"]);
}

#[test]
fn rows_are_written_with_their_types() {
    let input = rows([
        ("n", typed("numeric", ["12345678901234567890.10", "~", "1"])),
        ("x", typed("double precision", ["1e-7", "NaN", "1"])),
        ("at", typed("timestamptz", ["2026-01-02 03:04:05.5+01", "~", "~"])),
        ("ok", typed("boolean", ["t", "~", "~"])),
        ("doc", text(["{\"a\":\n1}", "~", "{"])),
    ]);
    let objects = encode(&input, &["doc".to_owned()]);
    let first = r#"{"n":12345678901234567890.10,"x":1e-07,"at":"2026-01-02T02:04:05.5+00:00","ok":true,"doc":{"a":1}}"#;
    assert_eq!(objects[0].as_deref(), Ok(first));
    assert_eq!(objects[1].as_deref(), Ok(r#"{"n":null,"x":"NaN","at":null,"ok":null,"doc":null}"#));
    assert_mentions(objects[2].as_ref().unwrap_err(), &["column doc", "not JSON"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn any_key_and_text_come_back_as_they_went(key: Vec<char>, value: Vec<char>) {
        let record = json!({ String::from_iter(key): String::from_iter(value) });
        let (rows, _) = decode(&Columns::default(), &[&record.to_string()]);
        let written = encode(&rows, &[]).remove(0).unwrap();
        prop_assert_eq!(serde_json::from_str::<Json>(&written).unwrap(), record);
    }

    #[test]
    fn damaged_text_is_judged_as_serde_judges_it(
        at in 0..60_usize,
        cut in 0..3_usize,
        put in prop::sample::select(&["", "\"", "\\", ",", ":", "{", "}", "[", "]", "0", "-", ".", "e", " ", "\n", "\0", "é"][..]),
    ) {
        let mut record = r#"{"a":[1,-0.5e+3,true,null],"b":{"c":"some longer text\n"},"d":{}}"#.to_owned();
        record.replace_range(at..at + cut, put);
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(&record).is_ok();
        prop_assert_eq!(json::validate(&record).is_ok(), is_json, "{}", record);
        let (rows, _) = decode(&declared("{ x: { at: /a/1 }, y: { at: /b/c } }"), &[&record]);
        prop_assert!(is_json || rows.is_empty(), "{}", record);
    }
}

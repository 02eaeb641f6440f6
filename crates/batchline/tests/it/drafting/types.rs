//! The types that `init` proposes, and the values that then reach the table.

use super::{columns, draft_and_run, read};
use crate::support::{Site, csv};

/// A column's two values in the file, its type, and its two values in the table.
type Case = ([&'static str; 2], &'static str, &'static str);

async fn loads(cases: &[Case], delimiter: &str, flags: &str) -> Site {
    let site = Site::new().await;
    let line =
        |cell: &dyn Fn(usize) -> String| (0..cases.len()).map(cell).collect::<Vec<_>>().join(delimiter);
    let row = |row: usize| line(&|at| format!("\"{}\"", cases[at].0[row]));
    site.write("in.csv", [line(&|at| format!("c{at}")), row(0), row(1)].join("\n"));
    draft_and_run(&site, &format!("in.csv --table t --create {flags}")).await;
    let types = columns(&site, "t").await;
    for (at, (values, ty, stored)) in cases.iter().enumerate() {
        assert_eq!(types[at], format!("c{at} {ty}"), "{values:?}");
        let query = format!("SET timezone = UTC; SELECT c{at} FROM t ORDER BY ctid");
        assert_eq!(site.sql(&query).await.join("|"), *stored, "{values:?}");
    }
    site
}

#[tokio::test]
async fn no_value_changes_its_meaning() {
    let cases = [
        (["1", "-9000000000"], "bigint", "1|-9000000000"),
        (["1", "12345678901234567890123"], "numeric", "1|12345678901234567890123"),
        (["0.10", "1,234.567"], "numeric", "0.10|1234.567"),
        (["1e-05", "2"], "numeric", "0.00001|2"),
        (["1,200", "7"], "bigint", "1200|7"),
        (["10115", "01067"], "text", "10115|01067"),
        (["+4915112345678", "+4930123456"], "text", "+4915112345678|+4930123456"),
        (["555 123 456", "555 123 457"], "text", "555 123 456|555 123 457"),
        (["192.168.100.200", "192.168.100.201"], "text", "192.168.100.200|192.168.100.201"),
        (["12E4", "13E5"], "text", "12E4|13E5"),
        (["1", "NaN"], "text", "1|NaN"),
        (["TRUE", "false"], "boolean", "t|f"),
        (["NO", "no"], "text", "NO|no"),
        (["2026-01-02", ""], "date", "2026-01-02|"),
        (["01/02/2026", "31/01/2026"], "date", "2026-02-01|2026-01-31"),
        (["01/02/2026", "01/31/2026"], "date", "2026-01-02|2026-01-31"),
        (["01/02/2026", "03/04/2026"], "text", "01/02/2026|03/04/2026"),
        (
            ["2026-01-02", "2026-01-02 03:04"],
            "timestamp without time zone",
            "2026-01-02 00:00:00|2026-01-02 03:04:00",
        ),
        (["2026-01-02T03:00:00+02:00", ""], "timestamp with time zone", "2026-01-02 01:00:00+00|"),
        (["2026-01-02T03:00Z", "2026-01-02T03:00"], "text", "2026-01-02T03:00Z|2026-01-02T03:00"),
        (["2026-01-02 03:00:00.1234567", ""], "text", "2026-01-02 03:00:00.1234567|"),
        (["09:30:00", "3:04 PM"], "time without time zone", "09:30:00|15:04:00"),
        (["3:10", "2:45"], "text", "3:10|2:45"),
    ];
    let draft = read(&loads(&cases, ",", "").await, "job.yaml");
    assert!(draft.contains("\"01067\" would lose its leading zero"), "{draft}");
    assert!(draft.contains("\"01/02/2026\" can be read in more than one way"), "{draft}");
}

#[tokio::test]
async fn a_decimal_mark_is_taken_only_from_evidence_or_a_flag() {
    let thousands = ["1.234", "2.000"];
    loads(&[(["4,50", "1.234,5"], "numeric", "4.50|1234.5"), (thousands, "bigint", "1234|2000")], ";", "")
        .await;
    loads(&[(["1", "2"], "bigint", "1|2"), (thousands, "text", "1.234|2.000")], ";", "").await;
    let dates = (["01/02/26", "03/04/26"], "date", "2026-02-01|2026-04-03");
    loads(&[dates, (thousands, "numeric", "1.234|2.000")], ";", "--decimal . --date-format %d/%m/%y").await;
}

#[tokio::test]
async fn the_last_row_counts_and_a_sample_is_owned_up_to() {
    let site = Site::new().await;
    site.write("in.csv", csv("code", 10_500, |n| n.to_string()) + "007\n");
    site.cli("init in.csv --table t --create -o -").await.exits(0).says("code: text");
    let sampled = site.cli("init in.csv --table t --create --sample 100").await.exits(0);
    sampled.says("only the first 100 rows were seen");
    assert!(read(&site, "in.yaml").contains("code: bigint"));
}

#[tokio::test]
async fn a_word_among_numbers_is_named_even_in_the_first_row() {
    let site = Site::new().await;
    site.write("in.csv", "name,amount\nAnn,N/A\nBob,1.5\nCy,2\n");
    let drafted = site.cli("init in.csv --table t --create").await.exits(0);
    assert_eq!(drafted.stderr, "note: \"amount\" stays text, since \"N/A\" is not a valid numeric\n");
}

#[tokio::test]
async fn json_keeps_strings_and_nested_values() {
    let site = Site::new().await;
    let records = [
        r#"{"id": 1, "zip": "10115", "paidAt": "2026-01-02", "sum": 0.10, "tags": ["a"], "ok": true}"#,
        r#"{"id": 2, "zip": "20095", "sum": 12345678901234567.89, "tags": {"b": 1}, "late": "x"}"#,
    ];
    site.write("in.jsonl", records.join("\n"));
    site.write("in.json", format!(r#"{{"data": [{}]}}"#, records.join(",")));
    site.cli("init in.json --table t --create").await.says("--items");
    for (source, table) in [("in.jsonl", "lines"), ("in.json --items /data", "items")] {
        draft_and_run(&site, &format!("{source} --table {table} --create")).await;
        let expected =
            ["id bigint", "zip text", "paid_at date", "sum numeric", "tags jsonb", "ok boolean", "late text"];
        assert_eq!(columns(&site, table).await, expected);
        let rows = [r#"1|10115|2026-01-02|0.10|["a"]|t|"#, r#"2|20095||12345678901234567.89|{"b": 1}||x"#];
        assert_eq!(site.sql(&format!("TABLE {table} ORDER BY 1")).await, rows);
    }
}

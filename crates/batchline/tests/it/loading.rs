//! A file reaches its table exactly.

use std::fs;

use batchline_testkit::Process;
use serde_json::Value;

use crate::support::{Output, Site, csv, load_job, project_file};

pub async fn case_site(case: &str, columns: &str) -> Site {
    let site = Site::new().await;
    site.write("in.csv", fs::read(project_file(&format!("cases/{case}/input.csv"))).unwrap());
    site.sql(&format!("CREATE TABLE t ({columns})")).await;
    site
}

/// Compares `t` with the case's rows, as multisets of text.
pub async fn assert_holds_case(site: &Site, case: &str) {
    let text = fs::read_to_string(project_file(&format!("cases/{case}/expected.json"))).unwrap();
    let expected: Vec<Value> = serde_json::from_str(&text).unwrap();
    let fields: Vec<_> =
        expected[0].as_object().unwrap().keys().map(|name| format!("{name}::text")).collect();
    let found =
        site.sql(&format!("SELECT row_to_json(r) FROM (SELECT {} FROM t) r", fields.join(", "))).await;
    let mut found: Vec<_> =
        found.iter().map(|row| serde_json::from_str::<Value>(row).unwrap().to_string()).collect();
    let mut expected: Vec<_> = expected.iter().map(Value::to_string).collect();
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
}

#[tokio::test]
async fn quoted_line_breaks_give_the_same_rows_for_every_split() {
    let case = "csv-split-quoted-newlines";
    let site = case_site(case, "id text, note text, qty text").await;
    for (slots, chunk) in [(1, 1000), (2, 7), (7, 1), (16, 30)] {
        site.sql("TRUNCATE t").await;
        site.write("job.yaml", load_job(&[&format!("chunk: {chunk}")]));
        let output = site.cli(&format!("run job.yaml --again --json --slots {slots}")).await.exits(0);
        assert_eq!(output.step("load")["chunks"], 600_u64.div_ceil(chunk));
        assert_holds_case(&site, case).await;
    }
}

#[tokio::test]
async fn an_empty_field_is_null_unless_quoted() {
    let site = case_site("csv-empty-vs-null", "id integer, v text, w text").await;
    site.write("job.yaml", load_job(&[]));
    site.cli("run job.yaml").await.exits(0);
    assert_holds_case(&site, "csv-empty-vs-null").await;
}

#[tokio::test]
async fn timestamps_do_not_shift_with_any_zone() {
    let case = "csv-timestamps-zones";
    let site = case_site(case, "id integer, wall timestamp, instant timestamptz").await;
    for zone in ["UTC", "Asia/Seoul", "America/New_York"] {
        for columns in ["", ", columns: { wall: timestamp, instant: timestamptz }"] {
            site.sql("TRUNCATE t").await;
            let job = load_job(&[]).replace("in.csv", &format!("in.csv{columns}"));
            site.write("job.yaml", format!("timezone: {zone}\n{job}"));
            Output::of(&Process::spawn(site.command("run job.yaml --again").env("TZ", zone))).await.exits(0);
            assert_holds_case(&site, case).await;
        }
    }
}

#[tokio::test]
async fn every_digit_of_a_numeric_arrives() {
    let site = case_site("csv-decimal-rounding", "id integer, amount numeric, cents numeric").await;
    let job = load_job(&["process: [set: { cents: 'round(amount, 2)' }]"]);
    site.write("job.yaml", job.replace("in.csv", "in.csv, columns: { amount: numeric }"));
    site.cli("run job.yaml").await.exits(0);
    assert_holds_case(&site, "csv-decimal-rounding").await;
}

#[tokio::test]
async fn types_that_the_encoder_does_not_know_load_right() {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (host inet, tags int[], due date, span interval)").await;
    site.write("in.csv", "host,tags,due,span\n10.0.0.1,\"{1,2}\",infinity,1 day\n");
    site.write("job.yaml", load_job(&[]));
    site.cli("run job.yaml").await.exits(0);
    assert_eq!(site.row("TABLE t").await, "10.0.0.1|{1,2}|infinity|1 day");
}

#[tokio::test]
async fn steps_run_in_sequence_with_parameters_and_each_processor() {
    let site = Site::new().await;
    site.write(
        "job.yaml",
        "job: squares
params:
  last: { type: integer }
  label: { type: text }
steps:
  - name: create
    sql: { run: 'CREATE TABLE t (id int, square bigint, label text)' }
  - name: fill
    read: { range: { from: 1, to: ':last' } }
    process:
      - filter: n % 2 = 0
      - set: { square: n * n, label: ':label', spare: '1', other: '2' }
      - drop: [spare]
      - rename: { n: id }
      - select: [id, square, label]
    write: { postgres: { table: t } }
  - name: nowhere
    read: { range: { from: 1, to: 5 } }
    write: { discard: {} }
",
    );
    let output = site.cli("run job.yaml -p last=10 -p label=';-- --json").await.exits(0);
    assert_eq!((output.counts("fill"), output.counts("nowhere")), ([10, 5, 5, 0], [5, 0, 5, 0]));
    assert_eq!(site.row("SELECT sum(id), sum(square), min(label) FROM t").await, "30|220|';--");
    output.says("fill: table t in the repository's database, exactly once");
}

#[tokio::test]
async fn a_completed_instance_runs_again_only_when_asked() {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (n int)").await;
    site.write("in.csv", csv("n", 3, |n| n.to_string()));
    site.write("job.yaml", load_job(&[]));
    site.cli("run job.yaml").await.exits(0);
    site.cli("run job.yaml").await.exits(4).says("already completed, as execution 1");
    assert_eq!(site.cli("run job.yaml --if-needed --json").await.exits(0).json()["execution"], 1);
    assert_eq!(site.row("SELECT count(*) FROM t").await, "3");
    assert_eq!(site.cli("run job.yaml --again --json").await.exits(0).json()["instance"], 2);
    assert_eq!(site.row("SELECT count(*) FROM t").await, "6");
    assert_eq!(site.row("SELECT count(*) FROM batchline.receipts").await, "0");
    assert_eq!(site.cli("list --json").await.exits(0).json()["executions"].as_array().unwrap().len(), 2);
    assert_eq!(site.cli("status 1 --json").await.exits(0).counts("load"), [3, 0, 3, 0]);
}

use serde_json::json;

use super::{each, rejects_of, site_with};
use crate::support::{csv, load_job};

const TABLE: &str = "CREATE TABLE t (n int, memo text)";

#[tokio::test]
async fn rows_are_shown_as_they_were_read_in_both_formats() {
    let job = load_job(&["process: [set: { memo: upper(memo) }]", "skip: { limit: 9 }"]);
    let input = b"n,memo\nx,\"a,\n\"\"b\"\"\"\n1,fine\ny,\nz,\"\"\n2,a\0b\n3,a,\0\n4,caf\xe9\n=1+1,c\n";
    let site = site_with(TABLE, &job, input).await;
    assert_eq!(site.cli("run job.yaml --json").await.exits(0).counts("load"), [8, 0, 1, 7]);

    let rejects = rejects_of(&site, 1).await;
    assert_eq!(each(&rejects, "place"), [2, 5, 6, 7, 8, 9, 10].map(|line| format!("in.csv line {line}")));
    let memos: Vec<_> = rejects.iter().map(|reject| reject["row"]["memo"].clone()).collect();
    assert_eq!(json!(memos), json!(["a,\n\"b\"", null, "", "a\0b", null, null, "c"]));
    assert_eq!(rejects[4]["text"], "3,a,\0");
    assert!(rejects[5]["text"].as_str().unwrap().starts_with("4,caf"), "{}", rejects[5]);

    let printed = site.cli("rejects 1").await.exits(0).stdout;
    assert!(printed.starts_with("_id,_step,_state,_place,_reason,_text,n,memo\n"), "{printed}");
    for ending in
        [",x,\"a,\n\"\"b\"\"\"\n", ",y,\n", ",z,\"\"\n", ",2,a\0b\n", ",\"3,a,\0\",,\n", ",'=1+1,c\n"]
    {
        assert!(printed.contains(ending), "no {ending:?} in {printed:?}");
    }
    site.write("same.csv", printed);
    assert_eq!(
        site.cli("replay 1 --step load --rows same.csv --json").await.exits(0).counts("load"),
        [7, 0, 0, 7]
    );
    for (again, first) in rejects_of(&site, 2).await.iter().zip(&rejects) {
        assert_eq!(
            ["id", "place", "text", "row"].map(|key| &again[key]),
            ["id", "place", "text", "row"].map(|key| &first[key])
        );
    }
}

#[tokio::test]
async fn the_row_that_failed_the_step_is_shown_until_it_is_mended() {
    let job = load_job(&["chunk: 2", "ordered: true", "skip: { limit: 1 }"]);
    let site = site_with(TABLE, &job, "n,memo\nx,a\n2,b\n3,c\n4,d\0\n").await;
    site.cli("run job.yaml").await.exits(1).says("in.csv line 5").says("batchline rejects 1");
    let rejects = rejects_of(&site, 1).await;
    assert_eq!(each(&rejects, "state"), ["skipped", "failed"]);
    assert_eq!(rejects[1]["row"], json!({ "n": "4", "memo": "d\0" }));
    site.cli("rejects 1 --step laod").await.exits(2).says("load");

    site.write("in.csv", "n,memo\nx,a\n2,b\n3,c\n4,d\n");
    site.cli("restart 1").await.exits(0);
    assert_eq!(each(&rejects_of(&site, 2).await, "place"), ["in.csv line 2"]);
}

#[tokio::test]
async fn thousands_in_one_chunk_keep_their_ids_and_order_through_replays() {
    let job = load_job(&["chunk: 5000", "skip: { limit: 2499 }"]);
    let table = "CREATE TABLE t (n int CONSTRAINT odd CHECK (n % 2 = 1), memo text)";
    let site = site_with(table, &job, csv("n,memo", 5000, |n| format!("{n},{}", "m".repeat(600)))).await;
    site.cli("run job.yaml").await.exits(1).says("in.csv line 5001");
    let restarted = site.cli("restart 1 --skip-limit 2500 --json").await;
    assert_eq!(restarted.exits(0).counts("load"), [5000, 0, 2500, 2500]);
    let first = rejects_of(&site, 2).await;
    let places: Vec<_> = (1..=2500).map(|n| format!("in.csv line {}", 2 * n + 1)).collect();
    assert_eq!(each(&first, "place"), places);
    assert!(first.is_sorted_by(|a, b| a["id"].as_i64() < b["id"].as_i64()));

    site.sql("ALTER TABLE t DROP CONSTRAINT odd, ADD CONSTRAINT tens CHECK (n % 10 > 0)").await;
    assert_eq!(site.cli("replay 2 --step load --json").await.exits(0).counts("load"), [2500, 0, 2000, 500]);
    let named = |reject: &serde_json::Value| ["id", "place", "row"].map(|key| reject[key].clone());
    assert!(rejects_of(&site, 3).await.iter().map(named).eq(first.iter().skip(4).step_by(5).map(named)));
    let states = ["replayed", "replayed", "replayed", "replayed", "skipped"].repeat(500);
    assert_eq!(each(&rejects_of(&site, 2).await, "state"), states);

    site.sql("ALTER TABLE t DROP CONSTRAINT tens").await;
    assert_eq!(site.cli("replay 2 --step load --json").await.exits(0).counts("load"), [500, 0, 500, 0]);
    assert_eq!(site.row("SELECT count(DISTINCT n) FROM t").await, "5000");
}

use super::{before_insert, each, rejects_of, site_with};
use crate::support::{Cluster, csv, load_job};

/// 400 rows, of which 10 are bad.
fn input() -> String {
    csv("n", 400, |n| if n % 40 == 0 { format!("x{n}") } else { n.to_string() })
}

#[tokio::test]
async fn a_limit_tolerates_exactly_that_many_over_workers_and_restarts() {
    let job = load_job(&["chunk: 20", "skip: { limit: 4 }"]);
    let site = site_with("CREATE TABLE t (n int)", &job, input()).await;
    let cluster = Cluster::start(&site).await;
    let _workers = [cluster.worker("--slots 3").await, cluster.worker("--slots 2").await];
    for (command, limit) in [("submit job.yaml", 4), ("restart 1", 4), ("restart 1 --skip-limit 9", 9)] {
        let failed = cluster.cli(&format!("{command} --json")).await.exits(1);
        let failed = failed.says(&format!("the skip limit of {limit} is used up")).says("--skip-limit");
        assert_eq!(failed.counts("load")[3], limit);
    }
    let ended = cluster.cli("restart 1 --skip-limit 10 --json").await.exits(0);
    assert_eq!(ended.counts("load"), [400, 0, 390, 10]);
    assert_eq!(site.row("SELECT count(*), count(DISTINCT n) FROM t").await, "390|390");
    assert_eq!(each(&rejects_of(&site, 4).await, "state"), ["skipped"; 10]);
}

#[tokio::test]
async fn every_stage_names_its_bad_rows_and_totals_leave_them_out() {
    let job = load_job(&[
        "process: [filter: n <> 2, require: n > 0, set: { share: 60 / (n - 3) }]",
        "totals: { all: sum(n), odd: sum(60 / (n - 4)) }",
        "skip: { limit: 8 }",
    ]);
    let job = job.replace("in.csv", "in.csv, columns: { n: integer }");
    let tables = format!(
        "CREATE TABLE t (n int CHECK (n <> 5), code varchar(2), share int); {}",
        before_insert("IF NEW.n = 7 THEN RAISE 'no sevens'; END IF")
    );
    let site =
        site_with(&tables, &job, "n,code\n1,a\n2,a\n9\nx,a\n-1,a\n3,a\n4,a\n5,a\n6,abc\n7,a\n8,a\n").await;
    let output = site.cli("run job.yaml --json").await.exits(0);
    assert_eq!(output.counts("load"), [11, 1, 2, 8]);
    assert_eq!(output.step("load")["totals"], serde_json::json!({ "all": "9", "odd": "-5" }));
    let rejects = rejects_of(&site, 1).await;
    let causes =
        ["expected 2 fields", "column n", "n > 0", "zero", "zero", "t_n_check", "column code", "no sevens"];
    assert_eq!(rejects.len(), causes.len());
    for ((reject, cause), line) in rejects.iter().zip(causes).zip(4..) {
        assert!(reject["reason"].as_str().unwrap().contains(cause), "{reject}");
        assert_eq!(reject["place"], format!("in.csv line {line}"));
    }
}

#[tokio::test]
async fn a_whole_chunk_of_wide_bad_rows_is_skipped_and_replayed() {
    let memo = "m".repeat(100_000);
    let job = load_job(&["skip: { limit: unlimited }"]);
    let input = csv("n,memo", 60, |n| format!("{n},{memo}"));
    let site = site_with("CREATE TABLE t (n int, memo varchar(3))", &job, input).await;
    assert_eq!(site.cli("run job.yaml --json").await.exits(0).counts("load"), [60, 0, 0, 60]);
    site.sql("ALTER TABLE t ALTER memo TYPE text").await;
    assert_eq!(site.cli("replay 1 --step load --json").await.exits(0).counts("load"), [60, 0, 60, 0]);
}

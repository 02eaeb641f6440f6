use super::{before_insert, each, rejects_of, site_with};
use crate::support::{Site, csv, load_job};

/// 40 numbers after `base`, with an `x` in place of `bad`.
fn file(base: u64, bad: u64) -> String {
    csv("n", 40, |n| if n == bad { "x".to_owned() } else { (base + n).to_string() })
}

/// Execution 1 has failed in two files of three.
async fn failed_site() -> Site {
    let hook = before_insert("PERFORM nextval('sent')");
    let job = load_job(&["chunk: 10"]).replace("in.csv", "'part-*.csv'");
    let site = site_with(&format!("CREATE TABLE t (n int); CREATE SEQUENCE sent; {hook}"), &job, "").await;
    for (name, base, bad) in [("a", 100, 25), ("b", 200, 0), ("c", 300, 31)] {
        site.write(&format!("part-{name}.csv"), file(base, bad));
    }
    let failed = site.cli("run job.yaml --json --slots 3").await.exits(1).step("load");
    assert_eq!(
        each(failed["failures"].as_array().unwrap(), "place"),
        ["part-a.csv line 26", "part-c.csv line 32"]
    );
    site
}

#[tokio::test]
async fn a_restart_runs_only_the_failed_partitions_unfinished_chunks() {
    let site = failed_site().await;
    site.cli("status 1").await.says("part-a.csv line 26").says("part-c.csv line 32");
    assert_eq!(site.row("SELECT count(*) FROM t WHERE n / 100 = 2").await, "40");
    let missing = site.row("SELECT 120 - count(*), setval('sent', 1, false) FROM t").await;
    site.write("part-a.csv", file(100, 0));
    site.write("part-c.csv", file(300, 0));
    assert_eq!(site.cli("restart 1 --json").await.exits(0).counts("load"), [120, 0, 120, 0]);
    assert_eq!(site.row("SELECT last_value, 1 FROM sent").await, missing);
    assert_eq!(site.row("SELECT count(*), count(DISTINCT n) FROM t").await, "120|120");
}

#[tokio::test]
async fn a_change_to_committed_rows_is_refused_by_file_and_one_elsewhere_resumes() {
    let site = failed_site().await;
    let before = site.row("SELECT count(*) FROM t").await;
    site.write("part-b.csv", file(200, 0).replace("215", "999"));
    site.cli("restart 1").await.exits(1).says("part-b.csv lines 12").says("already written");
    std::fs::remove_file(site.path("part-b.csv")).unwrap();
    site.cli("restart 1").await.exits(1).says("part-b.csv");
    assert_eq!(site.row("SELECT count(*) FROM t").await, before);

    site.write("part-b.csv", file(200, 0) + "241\n");
    site.write("part-a.csv", file(100, 25).replace("x\n", ""));
    site.write("part-c.csv", file(300, 31).replace("x\n", "331\n398\n399\n"));
    assert_eq!(site.cli("restart 1 --json").await.exits(0).counts("load"), [122, 0, 122, 0]);
    assert_eq!(site.row("SELECT count(*), count(DISTINCT n) FROM t").await, "122|122");
    assert!(rejects_of(&site, 4).await.is_empty());
}

#[tokio::test]
async fn a_failed_chunk_stops_new_chunks_of_its_partition() {
    let input = csv("n", 1000, |n| if n == 1 { "x".to_owned() } else { n.to_string() });
    let site = site_with("CREATE TABLE t (n int)", &load_job(&["chunk: 10", "concurrency: 1"]), input).await;
    assert_eq!(site.cli("run job.yaml --json").await.exits(1).counts("load"), [0; 4]);
}

#[tokio::test]
async fn a_file_that_came_too_late_for_a_restart_is_not_deleted_unread() {
    let load = load_job(&["chunk: 10"]).replace("in.csv", "'in*.csv'");
    let job = format!("{load}  - {{ name: tidy, files: {{ delete: 'in*.csv' }} }}");
    let site = site_with("CREATE TABLE t (n int)", &job, file(0, 35)).await;
    site.cli("run job.yaml --slots 1").await.exits(1);
    site.write("in.csv", file(0, 0));
    site.write("in2.csv", file(100, 0));
    site.cli("run job.yaml").await.exits(0).says("not read");
    assert_eq!(["in.csv", "in2.csv"].map(|name| site.path(name).exists()), [false, true]);
}

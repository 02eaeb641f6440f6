//! So many small files that they are bundled.

use super::{each, rejects_of, site_with, with_fault};
use crate::support::{Site, csv, load_job};

const TOTALS: &str = "SELECT count(*), count(DISTINCT n), max(n) FROM t";

fn write(site: &Site, file: u64, bad: &str) {
    let line = |row: u64| Some((file * 3 + row).to_string()).filter(|n| n != bad).unwrap_or("x".to_owned());
    site.write(&format!("part-{file:03}.csv"), csv("n", 3, line));
}

/// The numbers up to 600 in 200 files, with an `x` for 302.
async fn site(keys: &[&str]) -> Site {
    let job = load_job(keys).replace("in.csv", "'part-*.csv'");
    let site = site_with("CREATE TABLE t (n int)", &job, "").await;
    (0..200).for_each(|file| write(&site, file, "302"));
    site
}

#[tokio::test]
async fn a_kill_a_bad_row_a_changed_file_and_a_new_one_leave_each_row_once() {
    let site = site(&["chunk: 60"]).await;
    with_fault(&site, "run job.yaml --slots 1", "after_commit:2:kill").await.says("fault fired");
    assert_eq!(site.row("SELECT count(*) FROM batchline.partitions").await, "4");
    let failed = site.cli("run job.yaml").await.exits(1).says("part-100.csv line 3");
    assert!(!failed.stderr.contains("not read"), "{failed:?}");
    assert_eq!(site.row("SELECT count(*) FROM t WHERE n <= 192 OR n > 384").await, "408");

    write(&site, 100, "");
    write(&site, 10, "32");
    site.cli("run job.yaml").await.exits(1).says("part-010.csv lines 2-4").says("already written");

    write(&site, 10, "");
    site.write("part-0.csv", "n\n999\n");
    let resumed = site.cli("run job.yaml").await.exits(0).says("began with: part-0.csv");
    assert!(!resumed.stderr.contains("part-0.csv, "), "{resumed:?}");
    assert_eq!(site.row(TOTALS).await, "600|600|600");
}

#[tokio::test]
async fn a_skipped_row_names_its_file_and_is_replayed() {
    let site = site(&["skip: { limit: 1 }"]).await;
    site.cli("check job.yaml").await.exits(0);
    site.cli("preview job.yaml").await.exits(0);
    assert_eq!(site.cli("run job.yaml --json").await.exits(0).counts("load"), [600, 0, 599, 1]);
    assert_eq!(each(&rejects_of(&site, 1).await, "place"), ["part-100.csv line 3"]);
    site.write("rows.csv", "n\n302\n");
    site.cli("replay 1 --step load --rows rows.csv").await.exits(0);
    assert_eq!(site.row(TOTALS).await, "600|600|600");
}

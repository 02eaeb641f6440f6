use super::{before_insert, each, rejects_of, site_with, with_fault};
use crate::support::{Site, csv, load_job};

const ROWS: &str = "SELECT string_agg(n || memo, ' ' ORDER BY n) FROM t";

/// Execution 1 has skipped lines 3 to 5.
async fn site() -> Site {
    let table = "CREATE TABLE t (n int CONSTRAINT small CHECK (n < 10), memo text)";
    let site = site_with(table, &load_job(&["skip: { limit: 3 }"]), "n,memo\n1,a\ntwo,b\n30,c\n4;d\n").await;
    site.cli("run job.yaml").await.exits(0);
    site
}

async fn replay(site: &Site, arguments: &str) -> [u64; 4] {
    site.cli(&format!("replay {arguments} --step load --json")).await.exits(0).counts("load")
}

#[tokio::test]
async fn a_row_is_replayed_once_and_one_that_is_still_bad_can_be_replayed_later() {
    let site = site().await;
    site.sql("ALTER TABLE t DROP CONSTRAINT small").await;
    assert_eq!(replay(&site, "1").await, [3, 0, 1, 2]);
    assert_eq!(each(&rejects_of(&site, 1).await, "state"), ["skipped", "replayed", "skipped"]);

    let still_bad = site.cli("rejects 2").await.says("fill in its columns").stdout;
    site.write("rows.csv", still_bad.replace(",two,", ",2,").replace("\"4;d\",,", ",4,d"));
    assert_eq!(replay(&site, "2 --rows rows.csv").await, [2, 0, 2, 0]);
    assert_eq!(each(&rejects_of(&site, 2).await, "state"), ["replayed"; 2]);
    for again in ["1", "2", "1 --rows rows.csv"] {
        site.cli(&format!("replay {again} --step load")).await.exits(4).says("no skipped row is left");
    }
    assert_eq!(site.row(ROWS).await, "1a 2b 4d 30c");
}

#[tokio::test]
async fn corrections_come_as_json_lines_or_as_a_plain_file() {
    let site = site().await;
    let first = rejects_of(&site, 1).await.remove(0).to_string();
    site.write("rows.jsonl", first.replace("\"n\":\"two\"", "\"n\":\"2\""));
    assert_eq!(replay(&site, "1 --rows rows.jsonl").await, [1, 0, 1, 0]);

    let mistakes = [
        ("n,memo\n3,c\n", "the file has 1, and 2 are waiting"),
        ("n,meno\n3,c\n4,d\n", "did you mean `memo`?"),
        ("_id,n\n99,3\n", "no rejected row 99"),
        ("n,memo\n3,c\n4\n", "rows.csv line 3"),
    ];
    for (rows, message) in mistakes {
        site.write("rows.csv", rows);
        site.cli("replay 1 --step load --rows rows.csv").await.exits(2).says(message);
    }
    site.write("rows.csv", "n,memo\n3,'=c\n4,d\n");
    assert_eq!(replay(&site, "1 --rows rows.csv").await, [2, 0, 2, 0]);
    site.cli("replay 1 --step load --rows rows.csv").await.exits(4);
    assert_eq!(site.row(ROWS).await, "1a 2b 3'=c 4d");
}

#[tokio::test]
async fn rows_skipped_under_a_raised_limit_are_replayed_whatever_their_columns_are_called() {
    let site = site_with("CREATE TABLE t (_id int)", &load_job(&[]), "_id\nx\nyy\n").await;
    site.cli("run job.yaml").await.exits(1);
    site.cli("replay 1 --step load").await.exits(2).says("skipped no rows");
    site.cli("restart 1 --skip-limit 2").await.exits(0);
    site.write("rows.csv", site.cli("rejects 1").await.stdout.replace(",yy\n", ",7\n"));
    assert_eq!(replay(&site, "1 --rows rows.csv").await, [2, 0, 1, 1]);
    assert_eq!(site.row("TABLE t").await, "7");
}

#[tokio::test]
async fn a_replay_that_is_killed_is_finished_by_the_next() {
    let table = "CREATE TABLE t (n int CONSTRAINT small CHECK (n < 0))";
    let job = load_job(&["skip: { limit: unlimited }"]);
    let site = site_with(table, &job, csv("n", 2500, |n| n.to_string()) + "x\n").await;
    site.cli("run job.yaml").await.exits(0);
    site.sql("ALTER TABLE t DROP CONSTRAINT small").await;
    for fault in ["before_commit:1:kill", "after_commit:1:kill", "before_report:1:kill"] {
        assert_eq!(with_fault(&site, "replay 1 --step load --slots 1", fault).await.code, None);
    }
    assert!(each(&rejects_of(&site, 1).await, "state").contains(&"replaying"));
    site.cli("abandon 4").await.exits(2).says("batchline restart 4");
    site.write("rows.csv", "n\n0\n");
    site.cli("replay 1 --step load --rows rows.csv").await.exits(2).says("batchline restart 4");
    assert_eq!(replay(&site, "1").await, [2501, 0, 2500, 1]);
    assert_eq!(replay(&site, "1 --rows rows.csv").await, [1, 0, 1, 0]);
    assert_eq!(site.row("SELECT count(*), count(DISTINCT n) FROM t").await, "2501|2501");
}

#[tokio::test]
async fn abandoning_a_failed_replay_gives_its_rows_back() {
    let site = site().await;
    site.sql("ALTER TABLE t DROP CONSTRAINT small").await;
    site.sql(&before_insert("PERFORM FROM nowhere")).await;
    site.cli("replay 1 --step load").await.exits(1).says("nowhere");
    site.cli("abandon 2").await.exits(0);
    assert_eq!(each(&rejects_of(&site, 1).await, "state"), ["skipped"; 3]);
    site.sql("DROP TRIGGER hook ON t").await;
    assert_eq!(replay(&site, "1").await, [3, 0, 1, 2]);
}

#[tokio::test]
async fn a_replay_that_is_abandoned_before_its_step_starts_gives_its_rows_back() {
    let job = load_job(&["skip: { limit: 1 }"]).replace("table: t", "table: t, use: shop");
    let site = site_with("CREATE TABLE t (n int CONSTRAINT small CHECK (n < 10))", &job, "n\n30\n").await;
    site.write("batchline.yaml", format!("resources: {{ shop: {{ postgres: {{ url: '{}' }} }} }}", site.url));
    site.write("other.yaml", "resources: {}");
    site.cli("run job.yaml").await.exits(0);
    site.sql("ALTER TABLE t DROP CONSTRAINT small").await;
    site.cli("replay 1 --step load --config other.yaml").await.exits(2);
    site.cli("abandon 2").await.exits(0);
    assert_eq!(replay(&site, "1").await, [1, 0, 1, 0]);
}

#[tokio::test]
async fn rows_are_not_written_both_by_a_replay_and_by_doing_their_step_afresh() {
    let job = load_job(&["skip: { limit: 1 }", "expect: ':load.skipped = 0'"]);
    let site = site_with("CREATE TABLE t (n int CONSTRAINT small CHECK (n < 10))", &job, "n\n30\n").await;
    site.cli("run job.yaml").await.exits(1);
    site.sql("ALTER TABLE t DROP CONSTRAINT small").await;
    with_fault(&site, "replay 1 --step load", "before_commit:1:kill").await.says("fault fired");
    site.cli("restart 1 --from load").await.exits(2).says("a second time");
    site.cli("restart 1 --from load --force").await.exits(0);
    site.cli("restart 2").await.exits(2).says("has since been done afresh");
    site.cli("abandon 2").await.exits(0);
    assert_eq!(site.row("SELECT count(*) FROM t").await, "1");
}

const TO_FILE: &str = "job: load
steps: [{ name: load, read: { csv: { path: 'in*.csv', columns: { n: integer } } }, write: { csv: { path: out.csv } },
  skip: { limit: 1 }, concurrency: 1 }]";

#[tokio::test]
async fn rows_with_different_columns_are_replayed_whole_from_one_partition() {
    let job = "job: load
steps:
  - { name: first, read: { csv: { path: 'in*.csv' } }, write: { stage: s } }
  - { name: load, read: { stage: s }, write: { postgres: { table: t } }, skip: { limit: 2 } }";
    let site =
        site_with("CREATE TABLE t (n int CONSTRAINT small CHECK (n < 10), memo text)", job, "n\n30\n").await;
    site.write("in2.csv", "n,memo\n40,d\n");
    site.cli("run job.yaml").await.exits(0);
    site.sql("ALTER TABLE t DROP CONSTRAINT small").await;
    replay(&site, "1").await;
    assert_eq!(site.sql("SELECT * FROM t ORDER BY n").await, ["30|", "40|d"]);
}

#[tokio::test]
async fn a_replay_into_a_file_waits_for_the_output_and_gives_back_all_if_it_is_abandoned() {
    let site = site_with("", TO_FILE, "n\n1\nx\n").await;
    site.write("in2.csv", "n,memo\ny,d\n");
    site.cli("run job.yaml").await.exits(1);
    site.cli("replay 1 --step load").await.exits(2).says("has not published");
    site.cli("restart 1 --skip-limit 2").await.exits(0);
    std::fs::remove_file(site.path("out.csv")).unwrap();
    site.write("rows.csv", "n\n2\n3\n");
    with_fault(&site, "replay 2 --step load --rows rows.csv", "before_commit:2:kill")
        .await
        .says("fault fired");
    site.cli("abandon 3").await.exits(0);
    assert_eq!(replay(&site, "2 --rows rows.csv").await, [2, 0, 2, 0]);
    assert_eq!(std::fs::read_to_string(site.path("out.csv")).unwrap(), "n,memo\n2,\n3,d\n");
}

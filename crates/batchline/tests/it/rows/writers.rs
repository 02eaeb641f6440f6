//! A list of writers.

use batchline_testkit::Process;

use crate::support::{Output, Site, csv};

/// `lines` refers to `orders`, and each table refuses one row.
async fn site(skip: u32) -> Site {
    let site = Site::new().await;
    site.sql(
        "CREATE TABLE orders (id integer PRIMARY KEY CHECK (id <> 13));
         CREATE TABLE lines (id integer REFERENCES orders CHECK (id <> 17))",
    )
    .await;
    site.write("in.csv", csv("id", 30, |id| id.to_string()));
    let write = "[ postgres: { table: orders }, postgres: { table: lines } ]";
    let step = format!(
        "name: load, read: {{ csv: {{ path: in.csv, columns: {{ id: integer }} }} }}, write: {write}"
    );
    site.write(
        "job.yaml",
        format!("job: two\nsteps: [{{ {step}, chunk: 10, skip: {{ limit: {skip} }}, totals: {{ ids: sum(id) }} }}]"),
    );
    site
}

async fn assert_right(site: &Site, ended: Output) {
    assert_eq!(ended.counts("load"), [30, 0, 28, 2]);
    assert_eq!(ended.step("load")["totals"]["ids"], "435");
    let held = "SELECT (SELECT count(*) FROM orders), count(*), sum(id), (SELECT count(*) FROM batchline.receipts) FROM lines";
    assert_eq!(site.row(held).await, "29|28|435|0");
    let rejects = site.cli(&format!("rejects {}", ended.json()["execution"])).await;
    assert_eq!(rejects.says("orders_id_check").says("lines_id_check").stdout.lines().count(), 3);
}

#[tokio::test]
async fn a_row_that_one_writer_refuses_goes_no_further() {
    let site = site(2).await;
    assert_right(&site, site.cli("run job.yaml --json").await.exits(0).says("table orders in")).await;
}

#[tokio::test]
async fn a_crash_between_two_writers_doubles_nothing() {
    for commits in [1, 3, 4] {
        let site = site(2).await;
        let fault = format!("after_commit:{commits}:kill");
        let killed = Process::spawn(site.command("run job.yaml --slots 1").env("BATCHLINE_FAULT", fault));
        assert_eq!(Output::of(&killed).await.code, None);
        assert_right(&site, site.cli("run job.yaml --json").await.exits(0)).await;
    }
}

#[tokio::test]
async fn rows_that_one_writer_has_taken_count_as_committed_input() {
    let site = site(1).await;
    site.cli("run job.yaml").await.exits(1).says("in.csv line 18");
    let original = std::fs::read_to_string(site.path("in.csv")).unwrap();
    site.write("in.csv", original.replace("17", "77"));
    site.cli("restart 1").await.exits(1).says("in.csv");
    site.write("in.csv", original);
    assert_right(&site, site.cli("restart 2 --skip-limit 2 --json").await.exits(0)).await;
}

#[tokio::test]
async fn every_writer_gets_the_same_rows_of_a_table_that_changes() {
    let site = Site::new().await;
    site.sql(
        "CREATE TABLE live (id integer PRIMARY KEY); CREATE TABLE a (id integer); CREATE TABLE b (id integer CHECK (id <> 7));
         INSERT INTO live SELECT n FROM generate_series(1, 10) n WHERE n <> 5",
    )
    .await;
    let step =
        "read: { postgres: { table: live } }, write: [ postgres: { table: a }, postgres: { table: b } ]";
    site.write("job.yaml", format!("job: two\nsteps: [{{ name: copy, {step} }}]"));
    site.cli("run job.yaml").await.exits(1).says("the row is kept as it was read");
    site.sql("INSERT INTO live VALUES (5); ALTER TABLE b DROP CONSTRAINT b_id_check").await;
    assert_eq!(site.cli("restart 1 --json").await.exits(0).counts("copy"), [9, 0, 9, 0]);
    assert_eq!(site.sql("TABLE a ORDER BY 1").await, site.sql("TABLE b ORDER BY 1").await);

    site.sql("TRUNCATE b; ALTER TABLE b ADD CHECK (id <> 7)").await;
    site.cli("run job.yaml --again").await.exits(1);
    let kept = "SELECT count(carried) FROM batchline.chunks";
    assert_eq!(site.row(kept).await, "1");
    site.cli("abandon 3").await.exits(0);
    assert_eq!(site.row(kept).await, "0");
}

#[tokio::test]
async fn from_is_refused_when_only_the_first_writer_has_appended() {
    let site = site(0).await;
    site.sql("ALTER TABLE lines ADD CHECK (id <> 1)").await;
    site.write("in.csv", csv("id", 3, |id| id.to_string()));
    site.cli("run job.yaml").await.exits(1);
    assert_eq!(site.row("SELECT count(*) FROM orders").await, "3");
    site.cli("restart 1 --from load").await.exits(2).says("a second time");
}

use super::{before_insert, site_with};
use crate::support::{Output, Site, csv, gate::Gate, load_job};

/// Two files of `rows` lines each, numbered on from one to the other.
async fn site(tables: &str, keys: &[&str], header: &str, rows: u64, line: impl Fn(u64) -> String) -> Site {
    let site =
        site_with(tables, &load_job(keys).replace("in.csv", "'in*.csv'"), csv(header, rows, &line)).await;
    site.write("in2.csv", csv(header, rows, |n| line(rows + n)));
    site
}

#[tokio::test]
async fn ordered_commits_in_input_order_though_keys_are_apart_and_the_first_chunk_is_slow_and_retried() {
    let hook = before_insert(
        "IF NEW.n = 1 THEN PERFORM pg_sleep(0.1);
            IF nextval('tries') % 2 = 1 THEN RAISE 'busy' USING ERRCODE = '40001'; END IF;
        END IF",
    );
    // A trigger that could change the keys would itself keep chunks from passing each other.
    let hook = hook.replace("BEFORE INSERT", "AFTER INSERT");
    let tables = format!("CREATE TABLE t (n int PRIMARY KEY, turn serial); CREATE SEQUENCE tries; {hook}");
    let keys = ["chunk: 5", "ordered: true", "retry: { backoff: 20ms }"];
    let site = site(&tables, &keys, "n", 60, |n| n.to_string()).await;
    for slots in [1, 2, 7] {
        site.sql("TRUNCATE t").await;
        site.cli(&format!("run job.yaml --again --slots {slots}")).await.exits(0).says("in input order");
        let in_place = "SELECT count(*) FROM (SELECT n, rank() OVER (ORDER BY turn) FROM t) r WHERE n = rank";
        assert_eq!(site.row(in_place).await, "120", "{slots} slots");
    }
}

#[tokio::test]
async fn a_stop_lets_no_chunk_pass_one_that_waits_for_its_retry() {
    let hook = before_insert(
        "IF NEW.n = 1 THEN IF nextval('tries') = 1 THEN
            PERFORM pg_advisory_xact_lock_shared(7, 7); RAISE 'busy' USING ERRCODE = '40001'; END IF; END IF",
    );
    let tables = format!("CREATE TABLE t (n int, turn serial); CREATE SEQUENCE tries; {hook}");
    let site = site(&tables, &["chunk: 1", "ordered: true"], "n", 1, |n| n.to_string()).await;
    let gate = Gate::shut(&site).await;
    let run = site.spawn("run job.yaml --slots 2");
    gate.holds(1).await;
    site.until("SELECT count(*) = 1 FROM batchline.tasks WHERE parked").await;
    // What a stop does to a task that is ready, in one transaction. The worker hears of it only with a heartbeat.
    site.sql(
        "UPDATE batchline.step_executions SET ending = 'stopped' WHERE step = 'load';
         UPDATE batchline.executions SET status = 'stopping'; DELETE FROM batchline.tasks WHERE NOT parked",
    )
    .await;
    site.until("SELECT NOT EXISTS (SELECT FROM batchline.tasks WHERE parked)").await;
    gate.open().await;
    Output::of(&run).await.says("stopped");
    site.cli("run job.yaml").await.exits(0);
    assert_eq!(site.sql("SELECT n FROM t ORDER BY turn").await, ["1", "2"]);
}

#[tokio::test]
async fn the_first_row_with_a_key_wins() {
    let hook = before_insert("IF NEW.n = 1 THEN PERFORM pg_sleep(0.2); END IF");
    let tables = format!("CREATE TABLE t (key int PRIMARY KEY, n int); {hook}");
    let site =
        site(&tables, &["chunk: 7", "skip: { limit: 70 }"], "key,n", 50, |n| format!("{},{n}", n % 30)).await;
    for slots in [1, 6] {
        site.sql("TRUNCATE t").await;
        let output = site.cli(&format!("run job.yaml --again --json --slots {slots}")).await.exits(0);
        assert_eq!(
            (output.counts("load"), site.row("SELECT max(n) FROM t").await),
            ([100, 0, 30, 70], "30".to_owned())
        );
    }
}

#[tokio::test]
async fn a_row_may_refer_to_any_earlier_row() {
    let table = "CREATE TABLE t (n int PRIMARY KEY, parent int REFERENCES t)";
    for (slots, cap) in [(5, "concurrency: 5"), (4, "concurrency: 1"), (1, "concurrency: 3")] {
        let site =
            site(table, &["chunk: 4", cap], "n,parent", 50, |n| format!("{n},{}", (n - 1).max(1))).await;
        let output = site.cli(&format!("run job.yaml --json --slots {slots}")).await.exits(0);
        assert_eq!(output.counts("load"), [100, 0, 100, 0]);
    }
}

#[tokio::test]
async fn concurrency_caps_the_chunks_at_once() {
    let hook =
        before_insert("NEW.began = clock_timestamp(); PERFORM pg_sleep(0.05); NEW.ended = clock_timestamp()");
    let tables = format!("CREATE TABLE t (n int, began timestamptz, ended timestamptz); {hook}");
    let site = site(&tables, &["chunk: 1", "concurrency: 2"], "n", 8, |n| n.to_string()).await;
    site.cli("run job.yaml --slots 6").await.exits(0);
    let at_once = "SELECT max((SELECT count(*) FROM t b WHERE a.began BETWEEN b.began AND b.ended)) FROM t a";
    assert_eq!(site.row(at_once).await, "2");
}

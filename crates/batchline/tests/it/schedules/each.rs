use batchline_testkit::Signal;
use serde_json::json;

use crate::support::{Cluster, Output, Site};

async fn site_with(ty: &str, statement: &str) -> Site {
    let site = Site::new().await;
    site.sql(&format!("CREATE TABLE t (turn serial, v {ty})")).await;
    let params = format!("params: {{ v: {{ type: {ty} }}, note: {{ type: text, default: '' }} }}");
    site.write(
        "job.yaml",
        format!("job: j\n{params}\nsteps: [{{ name: s, sql: {{ run: '{statement}' }} }}]"),
    );
    site
}

#[tokio::test]
async fn a_backfill_keeps_order_passes_over_completed_days_and_resumes_failed_ones() {
    let site = site_with("date", "INSERT INTO t (v) VALUES (:v)").await;
    site.sql("ALTER TABLE t ADD CONSTRAINT no_leap CHECK (v <> '2024-02-29')").await;
    let cluster = Cluster::start(&site).await;
    let detached = cluster.cli("submit job.yaml --each v=2024-02-27..2024-02-28 --detach").await;
    detached.exits(0).says("of 2: 2 submitted");
    assert_eq!(site.sql("SELECT status FROM batchline.executions ORDER BY id").await, ["running", "waiting"]);
    let _worker = cluster.worker("").await;
    site.until("SELECT bool_and(status = 'completed') FROM batchline.executions").await;

    let all = "submit job.yaml --each v=2024-02-27..2024-03-02 --json";
    let first = cluster.cli(all).await.exits(1).says("v=2024-02-29: failed").says("no_leap").json();
    assert_eq!(first["counts"], json!({ "already_completed": 2, "failed": 1, "completed": 2 }));
    site.sql("ALTER TABLE t DROP CONSTRAINT no_leap").await;
    assert_eq!(
        cluster.cli(all).await.exits(0).json()["counts"],
        json!({ "already_completed": 4, "completed": 1 })
    );
    let days = site.sql("SELECT to_char(v, 'MM-DD') FROM t ORDER BY turn").await;
    assert_eq!(days, ["02-27", "02-28", "03-01", "03-02", "02-29"]);
    assert_eq!(site.row("SELECT count(*) FROM batchline.instances").await, "5");
    cluster.cli(all).await.exits(4);
    cluster.cli(&format!("{all} --if-needed")).await.exits(0);
}

#[tokio::test]
async fn a_signal_stops_all_of_a_run_and_an_abandoned_instance_holds_back_no_other() {
    let site = site_with("integer", "INSERT INTO t (v) VALUES (:v)").await;
    let mut gate = site.connect().await;
    sqlx::raw_sql("BEGIN; LOCK t").execute(&mut gate).await.unwrap();
    let run = site.spawn("run job.yaml --each v=-1..2");
    site.until("SELECT to_regclass('batchline.executions') IS NOT NULL").await;
    site.until("SELECT count(*) = 4 FROM batchline.executions").await;
    run.signal(Signal::INT);
    site.until("SELECT count(*) >= 3 FROM batchline.executions WHERE status = 'stopped'").await;
    drop(gate);
    Output::of(&run).await.exits(3);

    site.cli("abandon 3").await.exits(0);
    site.cli("run job.yaml --each v=-1..2").await.exits(1).says("error for v=1").says("1 refused");
    assert_eq!(site.sql("SELECT v FROM t ORDER BY turn").await, ["-1", "0", "2"]);
}

#[tokio::test]
async fn a_wrong_range_is_refused_before_anything_runs() {
    let site = site_with("bigint", "SELECT 1").await;
    for (flags, message) in [
        ("v=1", "is not a range"),
        ("v=2..1", "put the lower end first"),
        ("v=1..x", "write it like 42"),
        ("v=1..1001", "more than 1000 values"),
        ("v=-9223372036854775808..9223372036854775807", "more than 1000 values"),
        ("w=1..2", "has no parameter"),
        ("v=1..2 -p v=1", "also given with -p"),
        ("note=a..b -p v=1", "use a date or an integer"),
    ] {
        site.cli(&format!("run job.yaml --each {flags}")).await.exits(2).says(message);
    }
    assert_eq!(site.row("SELECT to_regclass('batchline.executions') IS NULL").await, "t");
}

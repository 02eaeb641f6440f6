use batchline_testkit::{Signal, eventually, free_port};
use serde_json::{Value, json};

use super::{get, write_job};
use crate::support::{Cluster, Output, Site, csv, gate::Gate};

const EVERY_ROW_WAITS: &str = "CREATE TABLE t (n bigint);
    CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(7, 7); RETURN NEW; END';
    CREATE TRIGGER wait BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION wait()";

async fn backlog(cluster: &Cluster<'_>, pool: &str) -> u64 {
    let (status, body) = get(&cluster.http, &format!("/backlog/{pool}")).await;
    assert_eq!(status, 200, "{body}");
    serde_json::from_str::<Value>(&body).unwrap()["tasks"].as_u64().unwrap()
}

#[tokio::test]
async fn a_pool_scales_from_zero_to_what_its_step_can_use_and_back() {
    let site = Site::new().await;
    site.sql(EVERY_ROW_WAITS).await;
    site.write("in.csv", csv("n", 20_000, |n| n.to_string()));
    write_job(&site, "in.csv", "chunk: 1000, concurrency: 3, pool: heavy");
    let first = Cluster::start(&site).await;
    let second = first.sibling().await;
    first.cli("workers").await.exits(0).says("no worker has joined");
    assert_eq!(backlog(&first, "heavy").await, 0);

    let (gate, job) = (Gate::shut(&site).await, first.spawn("submit load.yaml"));
    first.coordinator.wait_for_log("execution.started").await;
    assert_eq!([backlog(&first, "heavy").await, backlog(&second, "heavy").await], [1, 1]);
    assert_eq!(backlog(&first, "default").await, 0);
    let pool = &first.cli("workers --json").await.exits(0).json()["pools"][0];
    assert!(pool["workers"] == 0 && pool["oldest_wait_seconds"].as_f64() > Some(0.0), "{pool}");

    let http = format!("127.0.0.1:{}", free_port());
    let worker = first.worker(&format!("--pool heavy --slots 4 --http {http}")).await;
    gate.holds(3).await;
    // All three run, and the tasks behind them could use no further slot.
    assert_eq!([backlog(&first, "heavy").await, backlog(&second, "heavy").await], [3, 3]);
    let shown = second.cli("workers --json").await.exits(0).json();
    let facts = json!(["pool", "status", "slots", "busy", "version"].map(|key| &shown["workers"][0][key]));
    assert_eq!(facts, json!(["heavy", "ready", 4, 3, env!("CARGO_PKG_VERSION")]));
    first.cli("workers").await.exits(0).says(&format!("/{}  heavy  ready", worker.pid())).says("BACKLOG");
    assert_eq!(get(&http, "/readyz").await.0, 200);
    assert!(get(&http, "/metrics").await.1.contains("batchline_worker_busy_slots 3"));

    worker.signal(Signal::TERM);
    eventually("the worker to drain", async || {
        (first.cli("workers --json").await.json()["workers"][0]["status"] == "draining").then_some(())
    })
    .await;
    assert_eq!([get(&http, "/livez").await.0, get(&http, "/readyz").await.0], [200, 503]);
    assert_eq!(backlog(&first, "heavy").await, 3);

    let _relief = first.worker("--pool heavy").await;
    gate.open().await;
    Output::of(&job).await.exits(0);
    assert_eq!(backlog(&second, "heavy").await, 0);
}

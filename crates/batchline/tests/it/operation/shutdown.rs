//! A graceful end costs no attempt, and redoes no finished work.

use batchline_testkit::{Process, Signal};

use super::{LOADED, assert_no_setback, gated_site};
use crate::support::{Cluster, Output, Site, gate::Gate};

/// Returns once the coordinator knows that the worker takes nothing new.
async fn terminate(site: &Site, worker: &Process) {
    worker.signal(Signal::TERM);
    let pid = worker.pid();
    site.until(&format!(
        "SELECT NOT EXISTS (SELECT FROM batchline.workers WHERE name LIKE '%/{pid}' AND slots > 0)"
    ))
    .await;
}

#[tokio::test]
async fn a_worker_finishes_the_chunk_in_hand_and_takes_no_other() {
    let site = gated_site("").await;
    let (cluster, gate) = (Cluster::start(&site).await, Gate::shut(&site).await);
    let worker = cluster.worker("--slots 1").await;
    let submit = cluster.spawn("submit job.yaml");
    gate.holds(1).await;
    terminate(&site, &worker).await;
    gate.open().await;
    Output::of(&worker).await.exits(0);
    assert_eq!(site.row(LOADED).await, "60|60");
    let _heir = cluster.worker("").await;
    Output::of(&submit).await.exits(0);
    assert_eq!(site.row(LOADED).await, "100|100");
    assert_no_setback(&cluster);
}

#[tokio::test]
async fn a_worker_hands_back_what_is_to_be_aborted_or_outlasts_its_grace() {
    for (on_shutdown, grace) in [("abort", "10m"), ("finish", "2s")] {
        let site = gated_site(&format!(", on_shutdown: {on_shutdown}, retry: {{ attempts: 1 }}")).await;
        let (cluster, gate) = (Cluster::start(&site).await, Gate::shut(&site).await);
        let worker = cluster.worker(&format!("--grace {grace}")).await;
        let submit = cluster.spawn("submit job.yaml");
        gate.holds(1).await;
        worker.signal(Signal::TERM);
        Output::of(&worker).await.exits(0);
        gate.holds(0).await;
        gate.open().await;
        let _heir = cluster.worker("").await;
        Output::of(&submit).await.exits(0);
        assert_eq!(site.row(LOADED).await, "100|100");
        assert_no_setback(&cluster);
    }
}

#[tokio::test]
async fn a_second_signal_ends_a_worker_at_once_and_one_only_detaches_a_client() {
    let site = gated_site("").await;
    let (cluster, gate) = (Cluster::start(&site).await, Gate::shut(&site).await);
    let worker = cluster.worker("--grace 10m").await;
    let submit = cluster.spawn("submit job.yaml");
    gate.holds(1).await;
    submit.signal(Signal::INT);
    Output::of(&submit).await.exits(130).says("batchline watch 1");
    terminate(&site, &worker).await;
    worker.signal(Signal::TERM);
    Output::of(&worker).await.exits(130);
    gate.open().await;
    let _heir = cluster.worker("").await;
    cluster.cli("watch 1").await.exits(0);
    assert_eq!(site.row(LOADED).await, "100|100");
}

#[tokio::test]
async fn an_interrupted_run_is_stopped_and_resumes() {
    let site = gated_site(", on_shutdown: abort").await;
    let gate = Gate::shut(&site).await;
    let run = site.spawn("run job.yaml --json --slots 1");
    gate.holds(1).await;
    run.signal(Signal::INT);
    let stopped = Output::of(&run).await.exits(3).says("batchline restart 1");
    assert_eq!((stopped.counts("load"), &stopped.json()["status"]), ([50, 0, 50, 0], &"stopped".into()));
    gate.open().await;
    assert_eq!(site.cli("run job.yaml --json").await.exits(0).counts("load"), [100, 0, 100, 0]);
    assert_eq!(site.row(LOADED).await, "100|100");
}

#[tokio::test]
async fn a_rolling_restart_of_every_process_redoes_no_chunk() {
    let site = Site::new().await;
    // A sequence is not rolled back, so it counts every row that any attempt wrote.
    site.sql(
        "CREATE TABLE t (n bigint, try serial); CREATE TABLE hurry ();
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_sleep(0.1) WHERE NOT EXISTS (TABLE hurry); RETURN NULL; END';
        CREATE TRIGGER dawdle AFTER INSERT ON t EXECUTE FUNCTION dawdle()",
    )
    .await;
    let load = "read: { range: { from: 1, to: 20000 } }, write: { postgres: { table: t } }, chunk: 10";
    site.write("job.yaml", format!("job: test\nsteps: [{{ name: load, {load} }}]"));
    let first = Cluster::start(&site).await;
    let second = first.sibling().await;
    let both = format!("--coordinator {},{}", first.address, second.address);
    let mut workers = [first.worker(&both).await, first.worker(&both).await];
    let submit = first.spawn(&format!("submit job.yaml --json {both}"));
    let goes_on = async || {
        site.until(&format!("SELECT count(*) > {} FROM t", site.row("SELECT count(*) FROM t").await)).await
    };

    for worker in &mut workers {
        goes_on().await;
        worker.signal(Signal::TERM);
        Output::of(worker).await.exits(0);
        *worker = first.worker(&both).await;
    }
    let mut successors = Vec::new();
    for old in [&first, &second] {
        goes_on().await;
        old.coordinator.signal(Signal::TERM);
        Output::of(&old.coordinator).await.exits(0);
        let listen = old.address.trim_start_matches("http://");
        let successor = old.spawn(&format!("coordinator --listen {listen} --database-url {}", site.url));
        successor.wait_for_log("coordinator.started").await;
        successors.push(successor);
    }
    goes_on().await;
    site.sql("INSERT INTO hurry DEFAULT VALUES").await;
    assert_eq!(Output::of(&submit).await.exits(0).counts("load"), [20_000, 0, 20_000, 0]);
    assert_eq!(site.row("SELECT count(*), count(DISTINCT n), max(try) FROM t").await, "20000|20000|20000");
    [&first, &second].into_iter().for_each(assert_no_setback);
    assert!(successors.iter().all(|successor| !successor.stderr().contains("event=\"task.")));
}

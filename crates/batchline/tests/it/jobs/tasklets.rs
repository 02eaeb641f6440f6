//! Steps that do one thing.

use batchline_testkit::Process;

use super::{LOG, logged, site};
use crate::support::{Cluster, Output, Site};

async fn run_until_killed_after_commit(site: &Site, call: u32) {
    let fault = format!("after_commit:{call}:kill");
    let run = Process::spawn(site.command("run job.yaml").env("BATCHLINE_FAULT", fault));
    assert_eq!(Output::of(&run).await.says("fault fired").code, None);
}

#[tokio::test]
async fn a_call_is_applied_once_though_its_process_dies_after_the_commit() {
    let site = site(
        "steps:
  - { name: a, sql: { run: \"INSERT INTO log (line) VALUES ('a') RETURNING id\" } }
  - { name: b, sql: { run: \"INSERT INTO log (line) VALUES ('after ' || :a.id)\" } }",
    )
    .await;
    run_until_killed_after_commit(&site, 1).await;
    assert_eq!(site.cli("run job.yaml --json").await.exits(0).counts("a"), [1, 0, 1, 0]);
    assert_eq!(logged(&site).await, ["a", "after 1"]);
}

#[tokio::test]
async fn another_worker_finds_the_receipt_of_one_that_died() {
    let site = site(&format!("steps: [{{ name: a, {LOG} }}]")).await;
    let cluster = Cluster::start(&site).await;
    let doomed = cluster.worker_with_fault("", "after_commit:1:kill").await;
    let submit = cluster.spawn("submit job.yaml --json");
    Output::of(&doomed).await.says("fault fired");
    let _heir = cluster.worker("").await;
    assert_eq!(Output::of(&submit).await.exits(0).counts("a"), [1, 0, 1, 0]);
    assert_eq!(logged(&site).await, ["ran"]);
}

#[tokio::test]
async fn repeat_goes_on_from_its_saved_state() {
    let site = site(
        "steps:
  - name: bump
    sql:
      repeat: true
      run: |
        WITH batch AS (SELECT id FROM t WHERE :state.id IS NULL OR id > :state.id ORDER BY id LIMIT 10),
          done AS (UPDATE t SET bumps = bumps + 1 WHERE id IN (SELECT id FROM batch))
        SELECT max(id) AS id FROM batch
  - name: purge
    sql: { repeat: true, run: DELETE FROM t WHERE id IN (SELECT id FROM t WHERE id > 30 LIMIT 7) }",
    )
    .await;
    site.sql("CREATE TABLE t AS SELECT generate_series(1, 45) AS id, 0 AS bumps").await;
    run_until_killed_after_commit(&site, 3).await;
    assert_eq!(site.row("SELECT sum(bumps) FROM t").await, "30");
    let resumed = site.cli("run job.yaml --json").await.exits(0);
    assert_eq!([resumed.counts("bump")[2], resumed.counts("purge")[2]], [45, 15]);
    assert_eq!(site.row("SELECT count(*), min(bumps), max(bumps) FROM t").await, "30|1|1");
}

#[tokio::test]
async fn a_procedure_shares_its_calls_transaction_and_vacuum_is_at_least_once() {
    let job = |second: &str, keys: &str| {
        format!(
            "params: {{ who: {{ type: text, default: me }} }}
steps:
  - {{ name: call, sql: {{ run: ['CALL note(:who)', {second}] }} }}
  - {{ name: tidy, sql: {{ run: VACUUM log, {keys} }} }}"
        )
    };
    let site = site(&job("SELECT 1 / 0", "")).await;
    site.sql("CREATE PROCEDURE note(who text) LANGUAGE sql AS 'INSERT INTO log (line) VALUES (who)'").await;
    site.cli("run job.yaml").await.exits(1).says("division by zero");
    super::write_job(&site, &job("SELECT 1", ""));
    site.cli("run job.yaml").await.exits(1).says("`transaction: false`");
    super::write_job(&site, &job("SELECT 1", "transaction: false"));
    let done = site.cli("run job.yaml --json").await.exits(0).says("at least once");
    assert_eq!(
        ["call", "tidy"].map(|name| done.step(name)["guarantee"].clone()),
        ["exactly once", "at least once"]
    );
    assert_eq!(logged(&site).await, ["me"]);
}

#[tokio::test]
async fn a_file_is_awaited_loaded_by_its_name_and_archived() {
    let site = site(
        "steps:
  - { name: arrival, files: { wait_for: { path: 'in/*.csv' } } }
  - { name: load, read: { csv: { path: 'in/{arrival.name}' } }, write: { postgres: { table: log } } }
  - { name: archive, files: { move: { from: 'in/{arrival.name}', to: done/ } } }
  - { name: tidy, files: { delete: '*.tmp' } }",
    )
    .await;
    site.write("batchline.yaml", "resources: { inbox: { files: { root: . } } }");
    site.write("in/.half", "line\nhello\n");
    site.write("old.tmp", "");
    let run = site.spawn("run job.yaml");
    run.wait_for_log("arrival: waiting for the file in/*.csv").await;
    std::fs::rename(site.path("in/.half"), site.path("in/a.csv")).unwrap();
    Output::of(&run).await.exits(0);
    assert_eq!(logged(&site).await, ["hello"]);
    assert_eq!(
        ["done/a.csv", "in/a.csv", "old.tmp"].map(|name| site.path(name).exists()),
        [true, false, false]
    );
}

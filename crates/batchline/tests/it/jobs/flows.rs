//! The order of steps, and what passes between them.

use super::{
    FAIL_UNTIL_MENDED, LOG,
    gate::{Gate, WAIT},
    logged, mend, site, statuses,
};
use crate::support::{Cluster, Output};

#[tokio::test]
async fn branches_run_side_by_side_and_a_join_waits_for_both() {
    let site = site(&format!(
        "steps:
  - {{ name: join, after: [left, right], {LOG} }}
  - {{ name: left, after: [], {WAIT} }}
  - {{ name: right, after: [], {WAIT} }}"
    ))
    .await;
    let gate = Gate::shut(&site).await;
    let run = site.spawn("run job.yaml --slots 2");
    gate.holds(2).await;
    assert_eq!(statuses(&site.cli("status 1 --json").await), "join not_started, left running, right running");
    gate.open().await;
    Output::of(&run).await.exits(0);
    assert_eq!(logged(&site).await, ["ran"]);
}

#[tokio::test]
async fn a_failure_holds_back_only_the_steps_after_it() {
    let site = site(&format!(
        "steps:
  - {{ name: a, {FAIL_UNTIL_MENDED} }}
  - {{ name: b, {LOG} }}
  - {{ name: c, after: [], {LOG} }}
  - {{ name: d, {LOG} }}"
    ))
    .await;
    let failed = site.cli("run job.yaml --json").await.exits(1);
    assert_eq!(statuses(&failed), "a failed, b not_started, c completed, d completed");
    mend(&site).await;
    site.cli("restart 1").await.exits(0);
    assert_eq!(logged(&site).await.len(), 3);
}

#[tokio::test]
async fn when_chooses_by_an_earlier_outcome_and_the_choice_outlives_a_restart() {
    let site = site(&format!(
        "steps:
  - {{ name: try, if_failed: continue, sql: {{ run: SELECT count(*) AS n FROM mended }} }}
  - {{ name: happy, when: \":try.status = 'completed'\", {LOG} }}
  - name: sad
    when: :try.status = 'failed' AND :try.n IS NULL
    sql: {{ run: \"INSERT INTO log (line) VALUES (:happy.status)\" }}
  - {{ name: last, {FAIL_UNTIL_MENDED} }}"
    ))
    .await;
    assert_eq!(site.cli("run job.yaml --json").await.exits(1).json()["failed_step"], "last");
    mend(&site).await;
    let resumed = site.cli("restart 1 --json").await.exits(0);
    assert_eq!(statuses(&resumed), "try failed, happy passed_over, sad completed, last completed");
    assert_eq!(logged(&site).await, ["passed_over"]);
}

#[tokio::test]
async fn expect_fails_a_step_with_both_sides_shown_until_the_step_is_redone() {
    let site = site(
        "steps:
  - { name: make, read: { range: { from: 1, to: 2 } }, write: { discard: {} }, expect: ':make.read = 2' }
  - { name: count, sql: { run: SELECT count(*) AS n FROM log }, expect: ':count.n = :make.read' }",
    )
    .await;
    site.cli("run job.yaml").await.exits(1).says("came to 0 = 2").says("batchline restart 1 --from count");
    site.sql("INSERT INTO log (line) VALUES ('a'), ('b')").await;
    site.cli("restart 1").await.exits(1).says("came to 0 = 2");
    site.cli("restart 2 --from count").await.exits(0);
}

#[tokio::test]
async fn values_and_staged_rows_reach_later_steps_across_a_restart() {
    let site = site(
        "steps:
  - { name: the-size, sql: { run: SELECT count(*) + 100 AS top FROM log } }
  - name: make
    read: { range: { from: 1, to: ':\"the-size\".top' } }
    process: [set: { price: n * 0.01 }]
    write: { stage: priced }
    totals: { worth: sum(price) }
    chunk: 30
  - { name: load, read: { stage: priced }, write: { postgres: { table: t } }, chunk: 10 }
  - { name: note, sql: { run: \"INSERT INTO log (line) VALUES (:make.worth || ' in ' || :load.written)\" } }",
    )
    .await;
    site.sql("CREATE TABLE t (n bigint CONSTRAINT odd_one CHECK (n <> 55), price numeric)").await;
    site.cli("run job.yaml").await.exits(1).says("odd_one");
    site.sql("ALTER TABLE t DROP CONSTRAINT odd_one; INSERT INTO log (line) VALUES ('meanwhile')").await;
    site.cli("restart 1").await.exits(0);
    assert_eq!(site.row("SELECT count(*), count(DISTINCT n), sum(price) FROM t").await, "100|100|50.50");
    assert_eq!(logged(&site).await, ["meanwhile", "50.50 in 100"]);
    assert_eq!(site.row("SELECT count(output) FROM batchline.chunks").await, "0");
}

#[tokio::test]
async fn the_stage_of_a_step_that_was_passed_over_is_empty() {
    let site = site(
        "steps:
  - { name: make, when: 'false', read: { range: { from: 1, to: 5 } }, write: { stage: s } }
  - { name: take, read: { stage: s }, process: [filter: n > 1], write: { discard: {} } }",
    )
    .await;
    assert_eq!(site.cli("run job.yaml --json").await.exits(0).counts("take"), [0; 4]);
}

#[tokio::test]
async fn a_step_runs_only_in_its_pool() {
    let site = site(&format!("steps: [{{ name: a, {LOG} }}, {{ name: b, pool: big, {LOG} }}]")).await;
    site.cli("run job.yaml").await.exits(0);
    let cluster = Cluster::start(&site).await;
    let _usual = cluster.worker("").await;
    let submit = cluster.spawn("submit job.yaml --again");
    submit.wait_for_log("waiting for a worker in pool `big`").await;
    assert_eq!(logged(&site).await.len(), 2);
    let _big = cluster.worker("--pool big").await;
    Output::of(&submit).await.exits(0);
    assert_eq!(logged(&site).await.len(), 4);
}

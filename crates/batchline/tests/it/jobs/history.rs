//! What is kept of each execution, and how one is stopped and resumed.

use super::{
    FAIL_UNTIL_MENDED, LOG,
    gate::{GATED_TABLE, Gate, WAIT},
    logged, mend, site, statuses, write_job,
};
use crate::support::{Cluster, Output};

const LOAD: &str =
    "name: load, read: { range: { from: 1, to: 100 } }, write: { postgres: { table: t } }, chunk: 10";
const LOADED: &str = "SELECT count(*), count(DISTINCT n) FROM t";

#[tokio::test]
async fn each_execution_keeps_its_status_times_counts_failure_and_job_text() {
    let site = site(&format!("steps:\n  - {{ {LOAD} }}\n  - {{ name: b, {FAIL_UNTIL_MENDED} }}")).await;
    site.sql("CREATE TABLE t (n bigint)").await;
    let first_text = std::fs::read_to_string(site.path("job.yaml")).unwrap();
    site.cli("run job.yaml").await.exits(1).says("batchline restart 1");
    write_job(&site, &format!("steps: [{{ {LOAD} }}, {{ name: b, {LOG} }}]"));
    let second = site.cli("restart 1 --with job.yaml --json").await.exits(0);
    assert_eq!((second.counts("load"), &second.step("load")["ended_in"]), ([100, 0, 100, 0], &1.into()));

    let first = site.cli("status 1 --json").await.exits(0);
    assert_eq!(statuses(&first), "load completed, b failed");
    let (execution, load) = (first.json(), first.step("load"));
    assert_eq!((&execution["failed_step"], &execution["failure"]["line"]), (&"b".into(), &4.into()));
    let times = [&execution["started_at"], &load["started_at"], &load["ended_at"], &execution["ended_at"]];
    assert!(times.map(|time| time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap()).is_sorted());
    assert_eq!(site.cli("status 1 --job-text").await.stdout, first_text);
    let listed = site.cli("list --status failed --json").await.json();
    assert_eq!(listed["executions"], serde_json::json!([execution]));
    site.cli("watch 1").await.exits(1);
    site.cli("restart 1").await.exits(4);
    site.cli("status 9").await.exits(2).says("no execution 9");
    assert_eq!(site.row(LOADED).await, "100|100");
}

#[tokio::test]
async fn a_stop_from_another_process_lets_work_in_hand_finish_and_a_restart_does_the_rest() {
    let site = site(&format!("steps: [{{ {LOAD}, concurrency: 1 }}, {{ name: b, {LOG} }}]")).await;
    site.sql(GATED_TABLE).await;
    let gate = Gate::shut(&site).await;
    let run = site.spawn("run job.yaml --json");
    gate.holds(1).await;
    let watch = site.spawn("watch 1");
    site.cli("abandon 1").await.exits(2).says("first `batchline stop 1`");
    assert_eq!(site.cli("stop 1 --json").await.exits(0).json()["status"], "stopping");
    gate.open().await;
    let stopped = Output::of(&run).await.exits(3);
    Output::of(&watch).await.exits(3);
    assert_eq!(stopped.step("b")["status"], "not_started");
    assert_eq!(
        site.row("SELECT count(*), bool_or(n = 55) FROM t").await,
        format!("{}|t", stopped.counts("load")[2])
    );
    assert_eq!(site.cli("restart 1 --json").await.exits(0).counts("load"), [100, 0, 100, 0]);
    assert_eq!((site.row(LOADED).await.as_str(), logged(&site).await.len()), ("100|100", 1));
}

#[tokio::test]
async fn a_cluster_stops_corrects_redoes_and_abandons() {
    let job = |last| {
        format!(
            "steps: [{{ name: a, {LOG} }}, {{ name: b, on_shutdown: abort, {WAIT} }}, {{ name: c, {last} }}]"
        )
    };
    let site = site(&job(FAIL_UNTIL_MENDED)).await;
    let (cluster, gate) = (Cluster::start(&site).await, Gate::shut(&site).await);
    let _worker = cluster.worker("").await;
    cluster.cli("submit job.yaml --detach").await.exits(0);
    gate.holds(1).await;
    cluster.cli("stop 1").await.exits(0);
    assert_eq!(
        statuses(&cluster.cli("watch 1 --json").await.exits(3)),
        "a completed, b stopped, c not_started"
    );
    gate.open().await;
    cluster.cli("restart 1").await.exits(1);
    cluster.cli("restart 2 --from a").await.exits(2).says("may append its rows a second time");
    write_job(&site, &job(LOG));
    cluster.cli("restart 2 --with job.yaml --from a --force").await.exits(0);
    assert_eq!(logged(&site).await.len(), 3);
    write_job(&site, &job(FAIL_UNTIL_MENDED));
    cluster.cli("submit job.yaml --again").await.exits(1);
    cluster.cli("abandon 4").await.exits(0);
    cluster.cli("submit job.yaml").await.exits(2).says("abandoned");
}

#[tokio::test]
async fn a_corrected_job_is_refused_where_committed_work_would_not_fit_it() {
    let steps = format!(
        "params: {{ day: {{ type: integer, default: 1 }}, top: {{ type: integer, default: 100, identifying: false }} }}
steps:
  - {{ {} }}",
        LOAD.replace("100", "':top'")
    );
    let site = site(&steps).await;
    site.sql("CREATE TABLE t (n bigint CONSTRAINT odd_one CHECK (n <> 55))").await;
    site.cli("run job.yaml").await.exits(1);
    let clear_first = steps.replace("steps:", "steps:\n  - { name: clear, sql: { run: TRUNCATE t } }");
    for (corrected, reason) in [
        (
            steps.replace("chunk: 10", "process: [filter: n <> 55]"),
            "`batchline restart 1 --with JOB --from load`",
        ),
        (steps.replace("name: load", "name: fill"), "is missing from this job file"),
        (steps.replace("default: 100", "default: 50"), "uses a parameter that has changed"),
        (steps.replace("default: 1 ", "default: 2 "), "identifying parameters other values"),
        (clear_first.clone(), "now comes after `clear`, which has not run"),
    ] {
        write_job(&site, &corrected);
        site.cli("restart 1 --with job.yaml").await.exits(2).says(reason);
    }
    site.cli("restart 1 --from laod").await.exits(2).says("did you mean `load`?");
    write_job(&site, &clear_first.replace("chunk: 10", "process: [filter: n <> 55]"));
    let redone = site.cli("restart 1 --with job.yaml --from clear --force --json").await.exits(0);
    assert_eq!((redone.counts("load"), site.row(LOADED).await.as_str()), ([100, 1, 99, 0], "99|99"));
}

#[tokio::test]
async fn from_redoes_a_step_and_those_after_it_and_no_other() {
    let site = site(&format!(
        "steps:
  - {{ name: a, {LOG} }}
  - {{ name: b, sql: {{ run: \"UPDATE log SET line = line || '+'\" }} }}
  - {{ name: c, {FAIL_UNTIL_MENDED} }}"
    ))
    .await;
    site.cli("run job.yaml").await.exits(1);
    mend(&site).await;
    site.cli("restart 1 --from b").await.exits(0);
    assert_eq!(logged(&site).await, ["ran++"]);
}

#[tokio::test]
async fn a_corrected_job_may_drop_a_parameter() {
    let job = |more| {
        format!(
            "params: {{ rate: {{ type: numeric }}, {more} }}\nsteps: [{{ name: a, {FAIL_UNTIL_MENDED} }}]"
        )
    };
    let site = site(&job("spare: { type: text }")).await;
    site.cli("run job.yaml -p rate=1.50 -p spare=x").await.exits(1);
    mend(&site).await;
    write_job(&site, &job(""));
    assert_eq!(site.cli("restart 1 --with job.yaml --json").await.exits(0).json()["instance"], 1);
}

//! Which launches are one instance, and when an instance may run.

use batchline_testkit::eventually;

use super::{
    FAIL_UNTIL_MENDED, LOG,
    gate::{Gate, WAIT},
    logged, mend, site, statuses,
};
use crate::support::{Cluster, Output};

#[tokio::test]
async fn order_spelling_defaults_and_other_parameters_do_not_make_a_new_instance() {
    let site = site(
        "params:
  at: { type: timestamptz }
  rate: { type: numeric, default: 1.5 }
  note: { type: text, default: none, identifying: false }
steps: [{ name: a, sql: { run: \"INSERT INTO log (line) VALUES (:rate || ' ' || :note)\" } }]",
    )
    .await;
    site.cli("run job.yaml -p at=2026-01-01T09:00:00+09:00 -p note=it's").await.exits(0);
    let respelled = "run job.yaml -p rate=01.500 -p at=2026-01-01T00:00:00Z";
    site.cli(respelled).await.exits(4).says("already completed, as execution 1");
    site.cli(&format!("{respelled} --if-needed")).await.exits(0);
    assert_eq!(site.cli(&format!("{respelled} --again --json")).await.exits(0).json()["instance"], 2);
    site.cli("run job.yaml -p at=2026-01-01T00:00:00Z -p rate=15").await.exits(0);
    assert_eq!(logged(&site).await, ["1.5 it's", "1.500 none", "15 none"]);
}

#[tokio::test]
async fn default_from_goes_on_from_the_last_completed_instance() {
    let site = site(&format!(
        "params:
  since: {{ type: integer, default: 0, default_from: last.until }}
  until: {{ type: integer }}
steps:
  - {{ name: a, when: ':until = 20', {FAIL_UNTIL_MENDED} }}
  - {{ name: b, sql: {{ run: \"INSERT INTO log (line) VALUES (:since || '-' || :until)\" }} }}"
    ))
    .await;
    for (until, code) in [(10, 0), (10, 4), (20, 1), (30, 0)] {
        site.cli(&format!("run job.yaml -p until={until}")).await.exits(code);
    }
    assert_eq!(logged(&site).await, ["0-10", "10-30"]);
    mend(&site).await;
    site.cli("restart 2 --from a").await.exits(0);
    assert_eq!(logged(&site).await[2], "10-20");
}

#[tokio::test]
async fn an_open_ended_launch_resumes_the_unfinished_instance_though_its_value_has_moved_on() {
    let site = site(&format!(
        "params: {{ since: {{ type: integer, default: 0, default_from: last.next.n }} }}
steps:
  - {{ name: a, {LOG} }}
  - {{ name: b, when: ':since = 0', {FAIL_UNTIL_MENDED} }}
  - {{ name: next, sql: {{ run: 'SELECT :since + 1 AS n' }} }}"
    ))
    .await;
    site.cli("run job.yaml").await.exits(1);
    site.cli("run job.yaml -p since=5").await.exits(0);
    mend(&site).await;
    for (since, lines) in [("0", 2), ("1", 3)] {
        assert_eq!(site.cli("run job.yaml --json").await.exits(0).json()["params"]["since"], since);
        assert_eq!(logged(&site).await.len(), lines);
    }

    // Under another name it would not find what the unfinished instance had inherited.
    site.sql("ALTER TABLE log ADD CONSTRAINT shut CHECK (false) NOT VALID").await;
    site.cli("run job.yaml").await.exits(1);
    site.write("job.yaml", std::fs::read_to_string(site.path("job.yaml")).unwrap().replace("since", "past"));
    assert_eq!(site.cli("run job.yaml --json").await.exits(1).json()["params"]["past"], "2");
}

#[tokio::test]
async fn watch_ends_when_the_run_that_it_follows_is_killed() {
    let site = site(&format!("steps: [{{ name: a, {WAIT} }}]")).await;
    let gate = Gate::shut(&site).await;
    let run = site.spawn("run job.yaml");
    gate.holds(1).await;
    let watch = site.spawn("watch 1");
    watch.wait_for_log("a: ").await;
    drop(run);
    Output::of(&watch).await.exits(1).says("ended without warning");
}

#[tokio::test]
async fn an_incremental_job_that_found_nothing_can_run_again() {
    let site = site(
        "params: { since: { type: bigint, default: 0, default_from: last.take.newest } }
steps: [{ name: take, sql: { run: 'SELECT max(n) AS newest FROM t WHERE n > :since' } }]",
    )
    .await;
    site.sql("CREATE TABLE t (n bigint)").await;
    for (arrives, since) in [(5, "0"), (1, "5"), (9, "5"), (1, "9")] {
        site.sql(&format!("INSERT INTO t VALUES ({arrives})")).await;
        assert_eq!(site.cli("run job.yaml --json").await.exits(0).json()["params"]["since"], since);
    }
}

#[tokio::test]
async fn of_twenty_simultaneous_launches_one_starts_the_instance() {
    let site = site(&format!("steps: [{{ name: a, {WAIT} }}, {{ name: b, {LOG} }}]")).await;
    let (cluster, gate) = (Cluster::start(&site).await, Gate::shut(&site).await);
    let _worker = cluster.worker("").await;
    let mut launches: Vec<_> = (0..18).map(|_| cluster.spawn("submit job.yaml --json")).collect();
    site.write("local.yaml", "resources: {}");
    launches.extend([(); 2].map(|()| site.spawn("run job.yaml --config local.yaml --json")));
    for launch in &launches {
        launch.wait_for_log("execution 1 of instance 1").await;
    }
    gate.open().await;
    let mut starters = 0;
    for launch in &launches {
        starters += usize::from(!Output::of(launch).await.exits(0).stderr.contains("already running"));
    }
    assert_eq!((starters, logged(&site).await.len()), (1, 1));
}

#[tokio::test]
async fn an_abandoned_or_replaced_instance_never_runs_again() {
    let site = site(&format!("steps: [{{ name: a, {FAIL_UNTIL_MENDED} }}]")).await;
    site.cli("run job.yaml").await.exits(1);
    site.cli("restart 1").await.exits(1);
    site.cli("abandon 1").await.exits(2).says("see execution 2");
    site.cli("abandon 2").await.exits(0).says("abandoned");
    mend(&site).await;
    for command in ["run job.yaml", "restart 1"] {
        site.cli(command).await.exits(2).says("it was abandoned; begin a new instance with --again");
    }
    site.cli("run job.yaml --again").await.exits(0);
    site.cli("restart 2").await.exits(2).says("replaced by a new instance");
    site.cli("abandon 3").await.exits(2).says("has completed");
}

#[tokio::test]
async fn a_job_that_is_not_restartable_is_not_resumed() {
    let site = site(&format!("restartable: false\nsteps: [{{ name: a, {FAIL_UNTIL_MENDED} }}]")).await;
    site.cli("run job.yaml").await.exits(1).says("--again runs it as a new instance");
    mend(&site).await;
    site.cli("restart 1").await.exits(2).says("`restartable: false`");
    site.cli("run job.yaml --again").await.exits(0);
}

#[tokio::test]
async fn a_step_starts_no_more_often_than_its_limit() {
    let steps = |limit| format!("steps: [{{ name: a, start_limit: {limit}, {FAIL_UNTIL_MENDED} }}]");
    let site = site(&steps(2)).await;
    for _ in 0..2 {
        site.cli("run job.yaml").await.exits(1).says("does not exist");
    }
    mend(&site).await;
    site.cli("run job.yaml").await.exits(1).says("reached its `start_limit` of 2");
    super::write_job(&site, &steps(3));
    site.cli("run job.yaml").await.exits(0);
}

#[tokio::test]
async fn instances_past_max_running_wait_in_order() {
    let site = site(&format!(
        "max_running: 2\nparams: {{ n: {{ type: integer }} }}\nsteps: [{{ name: a, {WAIT} }}]"
    ))
    .await;
    let (cluster, gate) = (Cluster::start(&site).await, Gate::shut(&site).await);
    let _worker = cluster.worker("--slots 4").await;
    for n in 1..=5 {
        cluster.cli(&format!("submit job.yaml -p n={n} --detach")).await.exits(0);
    }
    gate.holds(2).await;
    cluster.cli("status 3").await.says("waiting for execution 2 of this job, under `max_running`");
    assert_eq!(cluster.cli("stop 4 --json").await.exits(0).json()["status"], "stopped");
    gate.open().await;
    cluster.cli("watch 5").await.exits(0);
    let all_started = async || Some(cluster.events("execution.started")).filter(|events| events.len() == 4);
    let started = eventually("four starts", all_started).await;
    assert_eq!(started.iter().map(|it| it["execution"].clone()).collect::<Vec<_>>(), [1, 2, 3, 5]);
}

#[tokio::test]
async fn a_deadline_fails_the_execution_and_on_failure_hears_of_every_failure() {
    let job = |deadline| {
        format!(
            "{deadline}
on_failure: {{ sql: {{ run: \"INSERT INTO log (line) VALUES (:job.failed_step || '/' || :job.error)\" }} }}
steps: [{{ name: a, {WAIT} }}, {{ name: b, {FAIL_UNTIL_MENDED} }}]"
        )
    };
    let site = site(&job("deadline: 500ms")).await;
    let gate = Gate::shut(&site).await;
    site.cli("run job.yaml").await.exits(1).says("passed its deadline of 500ms");
    gate.open().await;
    super::write_job(&site, &job(""));
    let failed = site.cli("run job.yaml --json").await.exits(1);
    assert_eq!(statuses(&failed), "a completed, b failed, on_failure completed");
    mend(&site).await;
    assert_eq!(statuses(&site.cli("run job.yaml --json").await.exits(0)), "a completed, b completed");
    let [late, broken] = logged(&site).await.try_into().unwrap();
    assert!(late.starts_with("/the job passed its deadline"), "{late}");
    assert!(broken.starts_with("b/job.yaml line 4: statement 1"), "{broken}");
}

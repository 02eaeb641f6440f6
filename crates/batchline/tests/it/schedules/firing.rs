use batchline_testkit::eventually;
use serde_json::Value;

use crate::support::{Cluster, Site};

const YEARLY: &str = "params: { year: { type: integer } }
schedule:
  cron: '@yearly'
  params: { year: 'extract(year from :scheduled_at)::integer' }";
const SETTLED: &str = "SELECT bool_and(next_at > now()) FROM batchline.schedules";

fn write_job(site: &Site, name: &str, keys: &str) {
    let steps = "steps: [{ name: s, sql: { run: SELECT 1 AS one } }]";
    site.write(&format!("{name}.yaml"), format!("job: {name}\ntimezone: UTC\n{keys}\n{steps}\n"));
}

async fn add(site: &Site, cluster: &Cluster<'_>, name: &str, keys: &str) {
    write_job(site, name, keys);
    cluster.cli(&format!("schedule add {name}.yaml")).await.exits(0);
}

/// As if no coordinator had run since the start of an earlier year.
async fn rewind(site: &Site, years: u32) {
    let then = format!("date_trunc('year', now() AT TIME ZONE 'UTC') - interval '{years} years'");
    site.sql(&format!("UPDATE batchline.schedules SET next_at = ({then}) AT TIME ZONE 'UTC'")).await;
}

/// For each execution, how many years ago its parameter is.
async fn ages(site: &Site, job: &str) -> Vec<String> {
    let age = "extract(year FROM now() AT TIME ZONE 'UTC') - (given::json->>'year')::integer";
    site.sql(&format!("SELECT {age} FROM batchline.executions WHERE job = '{job}' ORDER BY id")).await
}

async fn listed(cluster: &Cluster<'_>) -> Value {
    cluster.cli("schedule list --json").await.exits(0).json()["schedules"].take()
}

#[tokio::test]
async fn two_coordinators_make_up_missed_times_once_and_a_refusal_blocks_nothing() {
    let site = Site::new().await;
    let cluster = Cluster::start(&site).await;
    let sibling = cluster.sibling().await;
    for missed in ["all", "latest", "skip"] {
        add(&site, &cluster, missed, &format!("{YEARLY}\n  missed: {missed}")).await;
    }
    add(&site, &cluster, "plain", "schedule: { cron: '@yearly', missed: all }").await;
    let next_year = site.row("SELECT extract(year FROM now() AT TIME ZONE 'UTC') + 1").await;
    let only_next = format!("'1 / (extract(year from :scheduled_at)::integer / {next_year})'");
    let broken = YEARLY.replace("'extract(year from :scheduled_at)::integer'", &only_next);
    add(&site, &cluster, "broken", &broken).await;

    rewind(&site, 20).await;
    site.until(SETTLED).await;
    assert_eq!(ages(&site, "all").await, (0..=20).rev().map(|age| age.to_string()).collect::<Vec<_>>());
    assert_eq!(ages(&site, "latest").await, ["0"]);
    assert_eq!(ages(&site, "skip").await, [""; 0]);
    assert_eq!(site.row("SELECT count(*) FROM batchline.instances WHERE job = 'plain'").await, "21");
    assert_eq!(listed(&sibling).await[1]["last_outcome"], "refused");
    cluster.cli("schedule list").await.exits(0).says("error in broken: broken.yaml line 6").says("by zero");
    let count = |event| cluster.events(event).len() + sibling.events(event).len();
    let logged = || ["schedule.fired", "schedule.missed", "schedule.failed"].map(count);
    eventually("each is logged once", async || (logged() == [43, 3, 1]).then_some(())).await;
}

#[tokio::test]
async fn a_crash_between_launching_and_moving_on_fires_once() {
    let site = Site::new().await;
    let cluster = Cluster::start(&site).await;
    add(&site, &cluster, "plain", "schedule: { cron: '@yearly' }").await;
    let mut gate = site.connect().await;
    sqlx::raw_sql("SELECT pg_advisory_lock(7)").execute(&mut gate).await.unwrap();
    site.sql(
        "CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(7); RETURN NEW; END';
        CREATE TRIGGER hold BEFORE UPDATE OF last_at ON batchline.schedules FOR EACH ROW EXECUTE FUNCTION hold()",
    )
    .await;
    rewind(&site, 0).await;
    site.until("SELECT count(*) = 1 FROM batchline.executions").await;
    cluster.coordinator.kill();
    drop(gate);
    assert_eq!(site.row(SETTLED).await, "f");

    let sibling = cluster.sibling().await;
    site.until(SETTLED).await;
    let only = site.row("SELECT id FROM batchline.executions").await;
    assert_eq!(listed(&sibling).await[0]["last_execution"].to_string(), only);
}

#[tokio::test]
async fn the_clock_fires_it_and_failed_work_is_resumed_before_anything_new() {
    let site = Site::new().await;
    let cluster = Cluster::start(&site).await;
    let _worker = cluster.worker("").await;
    site.sql("CREATE SEQUENCE calls MINVALUE 0").await;
    for (name, param, set, sql) in [
        ("named", "", "n: '1'", "SELECT 1 AS one"),
        ("onward", ", default: 0, default_from: last.s.one", "", "SELECT 1 / nextval('calls') AS one"),
    ] {
        let schedule = format!("schedule: {{ cron: '* * * * * *', params: {{ {set} }} }}");
        let params = format!("params: {{ n: {{ type: integer{param} }}, r: {{ type: text }} }}");
        let steps = format!("steps: [{{ name: s, sql: {{ run: \"{sql}\" }} }}]");
        site.write("job.yaml", format!("job: {name}\ntimezone: Asia/Seoul\n{params}\n{schedule}\n{steps}"));
        cluster.cli("schedule add job.yaml -p r=eu").await.exits(0).says("+09:00");
    }
    let onward = "FROM batchline.executions WHERE job = 'onward'";
    site.until(&format!("SELECT count(*) >= 2 {onward} AND status = 'completed'")).await;
    let history =
        format!("SELECT dense_rank() OVER (ORDER BY instance), status {onward} ORDER BY id LIMIT 3");
    assert_eq!(site.sql(&history).await, ["1|failed", "1|completed", "2|completed"]);
    site.until("SELECT last_outcome = 'already_completed' FROM batchline.schedules WHERE job = 'named'")
        .await;
    assert_eq!(site.row("SELECT count(*) FROM batchline.executions WHERE job = 'named'").await, "1");
}

#[tokio::test]
async fn it_is_paused_replaced_resumed_and_removed() {
    let site = Site::new().await;
    write_job(&site, "annual", &format!("{YEARLY}\n  missed: all"));
    site.cli("schedule add annual.yaml").await.exits(0).says("only a cluster's coordinator fires");
    rewind(&site, 3).await;
    site.cli("schedule pause annual").await.exits(0).says("paused");

    let cluster = Cluster::start(&site).await;
    add(&site, &cluster, "annual", &format!("{YEARLY}\n  missed: all\n# corrected")).await;
    assert_eq!(listed(&cluster).await[0]["paused"], true);
    assert_eq!(site.row("SELECT text LIKE '%corrected%' FROM batchline.schedules").await, "t");
    cluster.cli("schedule resume annual").await.exits(0);
    assert_eq!(site.row(SETTLED).await, "t");
    assert_eq!(ages(&site, "annual").await, [""; 0]);

    cluster.cli("schedule add annual.yaml -p year=1").await.exits(2).says("leave out -p year");
    cluster.cli("schedule remove anual").await.exits(2).says("`annual`");
    cluster.cli("schedule remove annual").await.exits(0);
    assert_eq!(listed(&cluster).await, serde_json::json!([]));
    write_job(&site, "bare", "");
    cluster.cli("schedule add bare.yaml").await.exits(2).says("has no `schedule`");
}

#[tokio::test]
async fn check_finds_every_wrong_expression() {
    let site = Site::new().await;
    let keys = "params: { a: { type: date }, b: { type: date }, c: { type: date }, d: { type: date } }
schedule:
  cron: '@daily'
  params:
    a: ':scheduled_at'
    b: ':schedule_at::date'
    c: 'null'
    d: ':scheduled_at::date - 1'";
    write_job(&site, "job", keys);
    let output = site.cli("check job.yaml --json").await.exits(2).says("(...)::date").says("`scheduled_at`");
    let errors = output.json()["errors"].take();
    assert_eq!(errors.as_array().unwrap().iter().map(|it| it["line"].clone()).collect::<Vec<_>>(), [7, 8, 9]);
}

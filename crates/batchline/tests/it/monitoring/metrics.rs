use std::{collections::BTreeSet, fs, process::Command};

use batchline_testkit::{Process, free_port};

use super::{get, manual, write_job, write_resources};
use crate::support::{Cluster, Output, Site, csv, project_file};

/// The first try at row 5 fails as a deadlock would.
const TABLE: &str = "CREATE TABLE t (n bigint); CREATE SEQUENCE tries;
    CREATE FUNCTION trip() RETURNS trigger LANGUAGE plpgsql
        AS $$BEGIN IF nextval('tries') = 1 THEN RAISE deadlock_detected; END IF; RETURN NEW; END$$;
    CREATE TRIGGER trip BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.n = 5) EXECUTE FUNCTION trip()";

async fn promtool(command: &mut Command) {
    Output::of(&Process::spawn(command)).await.exits(0);
}

async fn scrape(address: &str) -> String {
    let (status, text) = get(address, "/metrics").await;
    assert_eq!(status, 200, "{text}");
    text
}

fn value(text: &str, series: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

fn names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_');
    words.filter(|word| word.starts_with("batchline_")).collect()
}

#[tokio::test]
async fn the_example_alerts_fire_when_they_should() {
    let cases = project_file("crates/batchline/tests/it/monitoring/alerts_test.yaml");
    promtool(Command::new("promtool").args(["check", "rules"]).arg(project_file("deploy/alerts.yaml"))).await;
    promtool(Command::new("promtool").args(["test", "rules"]).arg(cases)).await;
}

#[tokio::test]
async fn the_metrics_are_right_and_are_those_that_the_manual_and_the_alerts_name() {
    let site = Site::new().await;
    site.sql(TABLE).await;
    write_resources(&site, "limit: { rows: 1000/s }");
    site.write("in.csv", csv("n", 200, |n| if n == 150 { "bad".into() } else { n.to_string() }));
    write_job(&site, "in.csv", "chunk: 20");
    let (cluster, http) = (Cluster::start(&site).await, format!("127.0.0.1:{}", free_port()));
    let _worker = cluster.worker(&format!("--slots 2 --http {http}")).await;

    const SUCCESS: &str = r#"batchline_job_last_success_timestamp_seconds{job_name="load"}"#;
    const FAILED: &str = r#"batchline_job_failed{job_name="load"}"#;
    cluster.cli("submit load.yaml").await.exits(1);
    let text = scrape(&cluster.http).await;
    assert_eq!([value(&text, FAILED), value(&text, SUCCESS)], [Some(1.0), None], "{text}");

    let chunks =
        cluster.cli("restart 1 --skip-limit 1 --json").await.exits(0).step("load")["chunks"].as_f64();
    let (text, of_worker) = (scrape(&cluster.http).await, scrape(&http).await);
    for (series, expected) in [
        (r#"batchline_rows_total{job_name="load",outcome="written",step="load"}"#, 199.0),
        (r#"batchline_rows_total{job_name="load",outcome="skipped",step="load"}"#, 1.0),
        (r#"batchline_chunks_total{job_name="load",step="load"}"#, chunks.unwrap()),
        (r#"batchline_retries_total{cause="transient",job_name="load",step="load"}"#, 1.0),
        (r#"batchline_task_failures_total{job_name="load",step="load"}"#, 1.0),
        (r#"batchline_executions_total{job_name="load",status="failed"}"#, 1.0),
        (r#"batchline_executions_total{job_name="load",status="completed"}"#, 1.0),
        (r#"batchline_slots{pool="default"}"#, 2.0),
        (FAILED, 0.0),
    ] {
        assert_eq!(value(&text, series), Some(expected), "{series} in\n{text}");
    }
    assert!(value(&text, r#"batchline_throttled_seconds_total{resource="shop"}"#) > Some(0.0), "{text}");
    assert!(!of_worker.contains("load") && !of_worker.contains("shop"), "{of_worker}");

    // A coordinator that saw none of it knows the last success, though the executions are gone.
    let other = format!("127.0.0.1:{}", free_port());
    site.sql("UPDATE batchline.executions SET created_at = '2000-01-01', ended_at = '2000-01-01'").await;
    let mut retaining =
        cluster.command(&format!("coordinator --listen 127.0.0.1:0 --http {other} --retain 1d"));
    let retaining = Process::spawn(retaining.env("BATCHLINE_DATABASE_URL", &site.url));
    retaining.wait_for_log("removed 2 executions").await;
    let elsewhere = scrape(&other).await;
    let completed = site.row("SELECT date_part('epoch', completed_at) FROM batchline.instances").await;
    assert_eq!(value(&elsewhere, SUCCESS), Some(completed.parse().unwrap()));
    assert!(!elsewhere.contains("batchline_rows_total"));

    let all = text + &of_worker;
    let served: BTreeSet<_> = all.lines().filter(|line| line.starts_with("# TYPE")).flat_map(names).collect();
    assert_eq!(names(&manual()), served);
    let alerts = fs::read_to_string(project_file("deploy/alerts.yaml")).unwrap();
    assert_eq!(&names(&alerts) - &served, BTreeSet::new());
    site.write("scraped.txt", &all);
    promtool(
        Command::new("sh").args(["-c", "promtool check metrics <scraped.txt"]).current_dir(site.path("")),
    )
    .await;
}

#[tokio::test]
async fn an_old_failure_does_not_return_when_the_success_after_it_is_removed() {
    let site = Site::new().await;
    site.write("job.yaml", "job: divide\nparams: { n: { type: integer } }\nsteps: [{ name: a, sql: { run: 'SELECT 1 / :n AS n' } }]");
    site.cli("run job.yaml -p n=0").await.exits(1);
    site.cli("run job.yaml -p n=1").await.exits(0);
    site.sql("UPDATE batchline.executions SET created_at = '2000-01-01', ended_at = '2000-01-01'").await;
    let cluster = Cluster::start(&site).await;
    let mut retaining = cluster.command("coordinator --listen 127.0.0.1:0 --retain 1d");
    let retaining = Process::spawn(retaining.env("BATCHLINE_DATABASE_URL", &site.url));
    retaining.wait_for_log("removed 1 executions").await;
    assert_eq!(value(&scrape(&cluster.http).await, r#"batchline_job_failed{job_name="divide"}"#), Some(0.0));
}

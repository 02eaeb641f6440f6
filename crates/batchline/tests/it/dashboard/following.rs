//! Following a run, and stopping and restarting it from the page.

use batchline_testkit::{Signal, eventually};

use super::{Dashboard, browser::Browser, site_with_a_failed_run};
use crate::support::{
    Cluster, Output, Site, csv,
    gate::{GATED_TABLE, Gate, WAIT},
    load_job,
};

const ROWS_WRITTEN: &str = "#figure-3";

#[tokio::test]
async fn a_browser_follows_a_run_until_it_fails_and_then_restarts_it() {
    let site = Site::new().await;
    site.sql(GATED_TABLE).await;
    site.write("in.csv", csv("n", 100, |n| if n == 85 { "<img src=x>".to_owned() } else { n.to_string() }));
    site.write("job.yaml", load_job(&["chunk: 10", "concurrency: 1"]));
    let (gate, run) = (Gate::shut(&site).await, site.spawn("run job.yaml"));
    let (ui, browser, ()) =
        tokio::join!(Dashboard::ui(&site, "--submitter-token s3cret"), Browser::start(), gate.holds(1));

    browser.open(&format!("{}/runs/1", ui.url)).await;
    browser.type_in("[name=token]", "s3cret").await;
    browser.click("main button").await;
    browser.shows("#status", "running").await;
    browser.shows("#map .legend", "running").await;
    assert_eq!(browser.evaluate("window.neverReloaded = document.cookie").await.unwrap(), "");

    gate.open().await;
    browser.shows("#status", "failed").await;
    browser.shows("#failures", "in.csv line 86").await;
    browser.shows("#failures", "<img src=x>").await;
    browser.shows(ROWS_WRITTEN, "80").await;
    browser.shows("#map .legend", "1 failed").await;
    assert_eq!(browser.evaluate("window.neverReloaded").await.unwrap(), "");
    Output::of(&run).await.exits(1);

    browser.type_in("#restart input", "1").await;
    browser.click("#restart button").await;
    browser.shows("h1", "#2").await;
    browser.shows("#status", "completed").await;
    browser.shows(ROWS_WRITTEN, "99").await;
    browser.shows("#rate", "mean").await;
    assert_eq!(site.row("SELECT count(*), count(DISTINCT n) FROM t").await, "99|99");

    browser.click("#rejects").await;
    browser.shows(".fields", "n=<img src=x>").await;
    assert_eq!(browser.evaluate("document.querySelectorAll('main img').length").await.unwrap(), 0);
}

#[tokio::test]
async fn a_coordinator_shows_what_a_run_waits_for_and_stops_and_restarts_it() {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (n integer)").await;
    site.write("in.csv", "n\n1\n2\n");
    site.write("job.yaml", load_job(&[]));
    let cluster = Cluster::start(&site).await;
    let dashboard = Dashboard::at(format!("http://{}", cluster.http));
    cluster.cli("submit job.yaml --detach").await.exits(0);
    dashboard.page("/runs/1").await.says("a worker in pool `default`");
    dashboard.page("/workers").await.says("No worker takes its steps");

    dashboard.post("/runs/1/stop", &[], "").await.is(303);
    cluster.cli("watch 1").await.exits(3);
    let worker = cluster.worker("").await;
    assert_eq!(dashboard.post("/runs/1/restart", &[], "").await.is(303).header("location"), "/runs/2");
    cluster.cli("watch 2").await.exits(0);
    assert_eq!(site.row("SELECT count(*) FROM t").await, "2");
    dashboard.page("/runs/1").await.says("was resumed as").lacks("/restart");
    dashboard.page("/workers").await.says(&format!("/{}</b>", worker.pid()));
    cluster.cli("limit shop --rows 5000/s").await.exits(0);
    dashboard.page("/limits").await.says("5000/s <span class=\"badge\">set by command");
    site.write("job.yaml", load_job(&[]) + "timezone: Europe/Oslo\nschedule: { cron: '0 2 29 2 *' }\n");
    cluster.cli("schedule add job.yaml").await.exits(0);
    dashboard.page("/schedules").await.says("0 2 29 2 *").says("-02-29 01:00:00 UTC");
}

#[tokio::test]
async fn ending_ui_stops_the_run_that_it_restarted() {
    let site = site_with_a_failed_run().await;
    site.sql(&format!("DROP TABLE t; {GATED_TABLE}")).await;
    site.write("in.csv", "n\n55\n");
    let (gate, ui) = (Gate::shut(&site).await, Dashboard::ui(&site, "").await);
    ui.post("/runs/1/restart", &[], "").await.is(303);
    gate.holds(1).await;
    let process = ui.process.as_ref().unwrap();
    process.signal(Signal::INT);
    site.until("SELECT status = 'stopping' FROM batchline.executions WHERE id = 2").await;
    gate.open().await;
    Output::of(process).await.exits(0);
    assert_eq!(site.row("SELECT count(*) FROM batchline.executions WHERE ended_at IS NULL").await, "0");
}

#[tokio::test]
async fn ui_notices_a_run_that_was_killed() {
    let site = Site::new().await;
    site.write("job.yaml", format!("job: held\nsteps:\n  - name: wait\n    {WAIT}\n"));
    let (gate, run) = (Gate::shut(&site).await, site.spawn("run job.yaml"));
    gate.holds(1).await;
    let ui = Dashboard::ui(&site, "").await;
    ui.page("/runs/1").await.says("/runs/1/stop");
    run.kill();
    eventually("a restart to be offered", async || ui.page("/runs/1").await.body.find("/runs/1/restart"))
        .await;
}

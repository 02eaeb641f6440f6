//! One task that hangs, panics, kills workers or hogs them does not take the rest with it.

use batchline_testkit::eventually;

use super::{LOADED, gated_site};
use crate::support::{
    Cluster, Output, Site, csv,
    gate::{Gate, WAIT},
    load_job,
};

/// The second chunk of `a.csv` is the one at fault.
async fn two_files() -> Site {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (n int)").await;
    site.write("a.csv", csv("n", 20, |n| n.to_string()));
    site.write("b.csv", csv("n", 100, |n| (100 + n).to_string()));
    site.write("job.yaml", load_job(&["chunk: 10"]).replace("in.csv", "'*.csv'"));
    site
}

#[tokio::test]
async fn a_chunk_that_kills_every_worker_fails_by_name_and_the_rest_goes_on() {
    let site = two_files().await;
    let cluster = Cluster::start(&site).await;
    let submit = cluster.spawn("submit job.yaml --json");
    while submit.exit_status().is_none() {
        let worker = batchline_testkit::Process::spawn(
            cluster.command("worker --slots 4").env("BATCHLINE_FAULT", "before_read:@a.csv lines 12-:kill"),
        );
        eventually("the worker's death or the job's end", async || {
            worker.exit_status().or(submit.exit_status())
        })
        .await;
    }
    let failed = Output::of(&submit).await.exits(1).says("a.csv lines 12-21: this work was lost 5 times");
    assert_eq!(
        (failed.counts("load"), failed.step("load")["failures"].as_array().unwrap().len()),
        ([110, 0, 110, 0], 1)
    );
    let _worker = cluster.worker("").await;
    cluster.cli("restart 1").await.exits(0);
    assert_eq!(site.row(LOADED).await, "120|120");
}

#[tokio::test]
async fn a_panic_fails_only_its_task() {
    let site = two_files().await;
    let cluster = Cluster::start(&site).await;
    let worker = cluster.worker_with_fault("", "before_read:@a.csv lines 12-:panic").await;
    cluster.cli("submit job.yaml").await.exits(1).says("a.csv lines 12-21").says("the worker hit a bug");
    assert_eq!((site.row(LOADED).await.as_str(), worker.exit_status()), ("110|110", None));
}

#[tokio::test]
async fn a_timeout_ends_a_hung_call_on_the_server_too() {
    let site = Site::new().await;
    site.write(
        "job.yaml",
        format!("job: test\nsteps: [{{ name: a, {WAIT}, timeout: 1s, retry: {{ attempts: 1 }} }}]"),
    );
    let (cluster, gate) = (Cluster::start(&site).await, Gate::shut(&site).await);
    let _worker = cluster.worker("").await;
    cluster.cli("submit job.yaml").await.exits(1).says("longer than the `timeout` of 1s");
    gate.holds(0).await;
}

#[tokio::test]
async fn a_small_job_passes_a_huge_one() {
    let site = gated_site("").await;
    let endless = "read: { range: { from: 1, to: 1000000000000000 } }, write: { discard: {} }, chunk: 1000";
    site.write("huge.yaml", format!("job: huge\nsteps: [{{ name: a, {endless} }}]"));
    let cluster = Cluster::start(&site).await;
    let _worker = cluster.worker("--slots 1").await;
    let huge = cluster.spawn("submit huge.yaml");
    site.until("SELECT count(*) > 20 FROM batchline.chunks WHERE written > 0").await;
    cluster.cli("submit job.yaml").await.exits(0);
    assert_eq!(
        site.row("SELECT count(*) < 5000 FROM batchline.tasks").await,
        "t",
        "splitting stays a bounded way ahead"
    );
    cluster.cli("stop 1").await.exits(0);
    Output::of(&huge).await.exits(3);
}

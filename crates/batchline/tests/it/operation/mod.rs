//! A cluster from day to day: shutdowns, waits, and work that misbehaves.

mod misbehaving;
mod shutdown;
mod waits;

use batchline_testkit::eventually;

use crate::support::{Cluster, Site, gate::GATED_TABLE};

const LOADED: &str = "SELECT count(*), count(DISTINCT n) FROM t";

/// Loads the numbers 1 to 100, of which 55 waits at the gate. `keys` follow the step's own.
async fn gated_site(keys: &str) -> Site {
    let site = Site::new().await;
    site.sql(GATED_TABLE).await;
    let load = "read: { range: { from: 1, to: 100 } }, write: { postgres: { table: t } }, chunk: 10";
    site.write("job.yaml", format!("job: test\nsteps: [{{ name: load, {load}{keys} }}]"));
    site
}

/// Waits until both `status` and the log say it.
async fn until_waiting_for(cluster: &Cluster<'_>, what: &str) {
    let says =
        async || cluster.cli("status 1").await.stdout.contains(&format!("waiting for {what}")).then_some(());
    eventually(what, says).await;
    cluster.coordinator.wait_for_log(&format!("waits for {what}")).await;
}

#[track_caller]
fn assert_no_setback(cluster: &Cluster<'_>) {
    for event in ["task.lost", "task.retrying", "task.failed"] {
        assert_eq!(cluster.events(event), [(); 0].map(|()| serde_json::Value::Null));
    }
}

//! A run that waits says what for.

use batchline_testkit::Rabbit;

use super::{LOADED, gated_site, until_waiting_for};
use crate::support::{Cluster, Output, Site, gate::Gate};

#[tokio::test]
async fn for_a_worker_and_then_for_a_lock() {
    let site = gated_site("").await;
    let (cluster, gate) = (Cluster::start(&site).await, Gate::shut(&site).await);
    let holder = site.row("SELECT pid FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE objid = 7 AND datname = current_database()").await;
    let submit = cluster.spawn("submit job.yaml");
    until_waiting_for(&cluster, "a worker in pool `default`").await;
    let _worker = cluster.worker("").await;
    until_waiting_for(&cluster, &format!("a lock held by backend {holder}")).await;
    gate.open().await;
    Output::of(&submit).await.exits(0).says("waiting for a worker").says("load: waiting for a lock");
}

#[tokio::test]
async fn for_a_retry() {
    let site = Site::new().await;
    let busy = "DO $$ BEGIN RAISE 'busy' USING ERRCODE = 'lock_not_available'; END $$";
    site.write(
        "job.yaml",
        format!("job: test\nsteps: [{{ name: a, sql: {{ run: \"{busy}\" }}, retry: {{ backoff: 1h }} }}]"),
    );
    let cluster = Cluster::start(&site).await;
    let _worker = cluster.worker("").await;
    let submit = cluster.spawn("submit job.yaml");
    until_waiting_for(&cluster, "a retry at 2").await;
    cluster.cli("status 1").await.says("busy");
    cluster.cli("stop 1").await.exits(0);
    Output::of(&submit).await.exits(3);
}

/// One broker of its own serves both halves, since it is slow to start.
#[tokio::test]
async fn for_the_broker_whose_ack_timeout_a_task_then_outlives() {
    let (site, rabbit) = (gated_site("").await, Rabbit::start());
    let (cluster, gate) = (Cluster::on(&site, rabbit.url()).await, Gate::shut(&site).await);
    let worker = cluster.worker("").await;
    rabbit.ctl(&["stop_app"]);
    let submit = cluster.spawn("submit job.yaml");
    until_waiting_for(&cluster, "the broker").await;

    let impatient = "application:set_env(rabbit, consumer_timeout, 1000, [{persistent, true}]),
        application:set_env(rabbit, channel_tick_interval, 200, [{persistent, true}]), rabbit:start().";
    rabbit.ctl(&["eval", impatient]);
    gate.holds(1).await;
    let outages = || worker.stderr().matches("broker.lost").count();
    let before = outages();
    batchline_testkit::eventually("the broker to give up on an ack", async || {
        (outages() > before).then_some(())
    })
    .await;
    gate.open().await;
    Output::of(&submit).await.exits(0);
    assert_eq!(site.row(LOADED).await, "100|100");
    super::assert_no_setback(&cluster);
}

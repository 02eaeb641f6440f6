//! Steps reach the workers that have their code.

use std::{path::Path, process::Command};

use batchline_testkit::Process;

use crate::support::{Cluster, Site};

const JOB: &str = "job: fees
steps:
  - { name: prepare, sql: { run: 'CREATE TABLE t (amount numeric, currency text, fee numeric)' } }
  - name: load
    pool: default
    read: { csv: { path: in.csv } }
    process: [{ custom: settle }]
    write: { postgres: { table: t } }
";

/// The program with the processor `settle`, which `cargo test` builds unless it is given `--test`.
fn own_worker(cluster: &Cluster<'_>) -> Process {
    let plain = cluster.command("worker --pool fees");
    let mut own = Command::new(Path::new(plain.get_program()).with_file_name("examples/typed_load"));
    own.args(plain.get_args()).current_dir(plain.get_current_dir().unwrap()).env_clear();
    Process::spawn(own.envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?)))))
}

#[tokio::test]
async fn a_job_is_refused_at_the_start_unless_its_pool_has_its_code() {
    let site = Site::new().await;
    site.write("in.csv", "amount,currency,status\n100.00,eur,paid\n5.00,usd,void\n");
    site.write("job.yaml", JOB);
    let cluster = Cluster::start(&site).await;
    let _plain = cluster.worker("").await;
    let refused = cluster.cli("submit job.yaml").await.exits(2);
    refused.says("job.yaml line 7").says("no custom processor `settle`").says("`pool`");
    assert_eq!(site.row("SELECT to_regclass('t') IS NULL").await, "t");

    site.write("job.yaml", JOB.replace("pool: default", "pool: fees"));
    let submitted = cluster.spawn("submit job.yaml");
    submitted.wait_for_log("a worker in pool `fees`").await;
    let _own = own_worker(&cluster);
    crate::support::Output::of(&submitted).await.exits(0);
    assert_eq!(site.row("TABLE t").await, "100.00|EUR|2.90");
}

//! Old history goes, and so does what retired steps left in their targets.

use std::sync::mpsc::{self, TryRecvError};

use batchline_testkit::{Process, Rabbit, eventually};
use mongodb::bson::{Document, doc};

use crate::support::{Cluster, Site, csv};

const RECEIPTS: &str = "SELECT count(*) FROM batchline.receipts";
const KEPT: &str = "SELECT string_agg(id::text, ' ' ORDER BY id) FROM batchline.executions";
const HIDDEN: &str = ".out.csv.batchline";

/// `job.yaml` writes rows 1 to 4 to a table and to parts of a file, and then fails on row 5.
async fn failing_site() -> Site {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (n int CONSTRAINT small CHECK (n < 5))").await;
    site.write("in.csv", csv("n", 6, |n| n.to_string()));
    site.write(
        "job.yaml",
        "job: load\nparams: { day: { type: integer, default: 1 } }\nsteps:
  - name: load
    read: { csv: { path: in.csv } }
    write: [{ postgres: { table: t } }, { csv: { path: out.csv } }]
    chunk: 2
    concurrency: 1",
    );
    site
}

async fn assert_is_littered(site: &Site) {
    assert_eq!(site.row(RECEIPTS).await, "2");
    assert!(site.path(HIDDEN).exists());
}

async fn assert_is_clean(site: &Site) {
    assert_eq!(site.row(RECEIPTS).await, "0");
    assert!(!site.path(HIDDEN).exists());
}

async fn age(site: &Site, executions: &str) {
    site.sql(&format!(
        "UPDATE batchline.executions SET created_at = created_at - interval '1 day', ended_at = ended_at - interval '1 day'
        WHERE id IN ({executions})"
    ))
    .await;
}

/// Its first pass begins at once.
async fn retaining(site: &Site, age: &str) -> Process {
    let amqp_url = tokio::task::spawn_blocking(|| Rabbit::shared().vhost()).await.unwrap();
    site.spawn(&format!("coordinator --amqp-url {amqp_url} --listen 127.0.0.1:0 --retain {age}"))
}

async fn until_kept(site: &Site, executions: &str) {
    site.until(&format!("SELECT coalesce(({KEPT}), '') = '{executions}'")).await;
    site.until("SELECT NOT EXISTS (SELECT FROM batchline.step_runs WHERE removed)").await;
}

#[tokio::test]
async fn a_removed_instance_is_still_known_to_have_completed() {
    let site = Site::new().await;
    site.write(
        "job.yaml",
        "job: count\nparams: { day: { type: integer }, since: { type: integer, default: 0, default_from: last.day, identifying: false } }
steps: [{ name: a, read: { range: { from: 1, to: 9 } }, write: { discard: {} } }]",
    );
    site.cli("run job.yaml -p day=7").await.exits(0);
    // More chunks than one batch takes.
    site.sql(
        "INSERT INTO batchline.chunks (step_run, partition, position, place, bounds, rows, carried)
        SELECT step_run, partition, position || n::bigint, place, bounds, rows, 'rows' FROM batchline.chunks, generate_series(1, 4500) n",
    )
    .await;
    age(&site, "1").await;
    let coordinators = [retaining(&site, "1h").await, retaining(&site, "1h").await];
    until_kept(&site, "").await;
    for table in ["definitions", "step_executions", "step_runs", "partitions", "chunks"] {
        assert_eq!(site.row(&format!("SELECT count(*) FROM batchline.{table}")).await, "0", "{table}");
    }
    assert!(coordinators.iter().all(|it| !it.stderr().contains("retention.failed")));

    let again = site.cli("run job.yaml -p day=7 --json").await.exits(4).says("history has been removed");
    assert_eq!(again.json()["status"], "completed");
    for command in ["status 1", "restart 1", "rejects 1", "abandon 1"] {
        site.cli(command).await.exits(2).says("execution 1 was removed").says("ended completed");
    }
    site.cli("status 99").await.exits(2).says("there is no execution 99");
    assert_eq!(site.cli("run job.yaml -p day=8 --json").await.exits(0).json()["params"]["since"], "7");
    assert_eq!(site.cli("run job.yaml -p day=7 --again --json").await.exits(0).counts("a"), [9, 0, 9, 0]);
}

#[tokio::test]
async fn what_can_be_resumed_is_kept_whole_and_what_was_abandoned_still_refuses() {
    let site = failing_site().await;
    site.cli("run job.yaml").await.exits(1);
    site.cli("run job.yaml -p day=2").await.exits(1);
    site.cli("abandon 2").await.exits(0);
    age(&site, "1, 2").await;
    let _coordinator = retaining(&site, "1h").await;
    until_kept(&site, "1").await;
    site.cli("run job.yaml -p day=2").await.exits(2).says("it was abandoned, and has been removed");

    site.sql("ALTER TABLE t DROP CONSTRAINT small").await;
    assert_eq!(site.cli("run job.yaml --json").await.exits(0).counts("load"), [6, 0, 6, 0]);
    assert_eq!(site.row("SELECT count(*) FROM t").await, "10");
    assert_eq!(std::fs::read_to_string(site.path("out.csv")).unwrap(), csv("n", 6, |n| n.to_string()));
}

#[tokio::test]
async fn an_instance_and_its_replays_go_together() {
    let site = failing_site().await;
    let step =
        "name: load, read: { csv: { path: in.csv } }, write: { postgres: { table: t } }, skip: { limit: 9 }";
    site.write("job.yaml", format!("job: load\nsteps: [{{ {step} }}]"));
    site.cli("run job.yaml").await.exits(0);
    site.sql("ALTER TABLE t DROP CONSTRAINT small; ALTER TABLE t RENAME TO away").await;
    site.cli("replay 1 --step load").await.exits(1);
    site.sql("ALTER TABLE away RENAME TO t").await;
    // Its removal shows that a pass has seen the others.
    site.write("other.yaml", "job: other\nsteps: [{ name: a, sql: { run: SELECT 1 AS n } }]");
    site.cli("run other.yaml").await.exits(0);
    age(&site, "1, 2, 3").await;
    let coordinator = retaining(&site, "1h").await;
    until_kept(&site, "1 2").await;
    drop(coordinator);

    assert_eq!(site.cli("restart 2 --json").await.exits(0).counts("load"), [2, 0, 2, 0]);
    assert_eq!(site.row("SELECT count(*) FROM t").await, "6");
    let _coordinator = retaining(&site, "1s").await;
    until_kept(&site, "").await;
    for table in ["rejects", "replayed"] {
        assert_eq!(site.row(&format!("SELECT count(*) FROM batchline.{table}")).await, "0", "{table}");
    }
    site.cli("replay 1 --step load").await.exits(2).says("was removed");
}

#[tokio::test]
async fn abandon_fences_and_discards_and_may_be_repeated_if_that_fails() {
    let site = failing_site().await;
    site.cli("run job.yaml").await.exits(1);
    assert_is_littered(&site).await;
    let epoch = site.row("SELECT epoch FROM batchline.fences").await;

    site.cli("abandon 1 --config gone.yaml").await.exits(0).says("stays there").says("abandoned");
    assert_is_littered(&site).await;
    site.sql("ALTER TABLE batchline.receipts RENAME key TO hidden").await;
    site.cli("abandon 1").await.exits(0).says("may have left receipts");
    site.sql("ALTER TABLE batchline.receipts RENAME hidden TO key").await;

    site.cli("abandon 1").await.exits(0);
    assert_is_clean(&site).await;
    assert!(!site.path("out.csv").exists());
    assert_eq!(site.row(&format!("SELECT epoch > {epoch} FROM batchline.fences")).await, "t");
    assert_eq!(site.cli("status 1 --json").await.counts("load"), [4, 0, 4, 0]);
    assert_eq!(site.row("SELECT count(*) FROM t").await, "4");
}

#[tokio::test]
async fn a_step_that_is_set_aside_or_replaced_leaves_no_receipts() {
    for command in ["restart 1 --from load --force", "run job.yaml --again"] {
        let site = failing_site().await;
        site.cli("run job.yaml").await.exits(1);
        assert_is_littered(&site).await;
        site.sql("ALTER TABLE t DROP CONSTRAINT small").await;
        site.cli(command).await.exits(0);
        assert_is_clean(&site).await;
        assert_eq!(site.row("SELECT count(*) FROM t").await, "10");
    }
}

#[tokio::test]
async fn only_the_last_execution_of_a_replaced_instance_can_be_abandoned() {
    let site = failing_site().await;
    for command in ["run job.yaml", "restart 1", "run job.yaml --again"] {
        site.cli(command).await.exits(1);
    }
    site.cli("abandon 1").await.exits(2).says("was resumed").says("see execution 2");
    site.cli("abandon 2").await.exits(0);
}

#[tokio::test]
async fn an_output_opens_although_a_clean_up_takes_its_empty_hidden_folder() {
    let site = failing_site().await;
    site.sql("ALTER TABLE t DROP CONSTRAINT small").await;
    let (hidden, (running, ended)) = (site.path(HIDDEN), mpsc::channel::<()>());
    let clean_up = std::thread::spawn(move || {
        while std::fs::remove_dir(&hidden).is_err() && ended.try_recv() == Err(TryRecvError::Empty) {}
    });
    site.cli("run job.yaml").await.exits(0);
    drop(running);
    clean_up.join().unwrap();
}

#[tokio::test]
async fn a_cluster_gives_up_on_a_pool_that_is_gone_and_retention_tries_again() {
    let site = failing_site().await;
    let cluster = Cluster::start(&site).await;
    let worker = cluster.worker("").await;
    cluster.cli("submit job.yaml").await.exits(1);
    drop(worker);
    cluster.cli("abandon 1").await.exits(0).says("abandoned");
    assert_eq!(site.row("SELECT 'shop' = ANY(uses) FROM batchline.step_executions WHERE cleanup").await, "t");
    site.sql("UPDATE batchline.step_executions SET abort_at = now() WHERE cleanup").await;
    eventually("the clean-up is given up", async || cluster.events("cleanup.failed").pop()).await;
    assert_is_littered(&site).await;

    age(&site, "1").await;
    let _worker = cluster.worker("").await;
    let mut command = cluster.command("coordinator --listen 127.0.0.1:0 --retain 1s");
    let _retaining = Process::spawn(command.env("BATCHLINE_DATABASE_URL", &site.url));
    until_kept(&site, "").await;
    assert_is_clean(&site).await;
}

#[tokio::test]
async fn abandon_leaves_only_the_fence_in_mongodb() {
    let Some((site, database)) = Site::with_mongo().await else { return };
    let step =
        "name: a, read: { range: { from: 1, to: 4 } }, write: { mongodb: { collection: c } }, chunk: 2";
    site.write("job.yaml", format!("job: load\nsteps: [{{ {step}, expect: ':a.written = 5' }}]"));
    site.cli("run job.yaml").await.exits(1).says("expected");
    let count = async |name| database.collection::<Document>(name).count_documents(doc! {}).await.unwrap();
    assert!(count("batchline_ledger").await > 1);
    site.cli("abandon 1").await.exits(0);
    assert_eq!([count("batchline_ledger").await, count("c").await], [1, 4]);
}

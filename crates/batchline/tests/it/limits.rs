//! Limits on a resource. These tests bound the load from above, which holds on a busy machine too;
//! `make drills` measures how closely a rate is met.

use batchline_testkit::{Process, eventually};

use crate::support::{Cluster, Output, Site, gate::Gate};

const TABLE: &str = "CREATE TABLE t (n bigint, at timestamptz DEFAULT clock_timestamp(), tx xid8 DEFAULT pg_current_xact_id());
    CREATE TABLE alarm (ringing boolean)";
const FIRST_ROW_WAITS: &str =
    "CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(7, 7); RETURN NEW; END';
    CREATE TRIGGER wait BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.n = 1) EXECUTE FUNCTION wait()";
const LARGEST_COMMIT: &str = "SELECT max(count) FROM (SELECT count(*) FROM t GROUP BY tx) each";

/// With a resource `shop` that has these further keys, and jobs `a` and `b` that each write so many rows.
async fn site(keys: &str, rows: u64, step: &str) -> Site {
    let site = Site::new().await;
    site.sql(TABLE).await;
    site.write(
        "batchline.yaml",
        format!("resources:\n  shop:\n    postgres: {{ url: '{}' }}\n    {keys}\n", site.url),
    );
    for (job, from) in [("a", 1), ("b", rows + 1)] {
        let read = format!("range: {{ from: {from}, to: {} }}", from + rows - 1);
        let step = format!("name: load, read: {{ {read} }}, write: {{ postgres: {{ table: t }} }}, {step}");
        site.write(&format!("{job}.yaml"), format!("job: {job}\nsteps: [{{ {step} }}]"));
    }
    site
}

async fn assert_each_once(site: &Site, rows: u64) {
    assert_eq!(
        site.row("SELECT count(*), count(DISTINCT n), max(n) FROM t").await,
        format!("{rows}|{rows}|{rows}")
    );
}

/// Returns once the one worker has heard of it.
async fn set_rows_limit(site: &Site, cluster: &Cluster<'_>, rate: &str) {
    cluster.cli(&format!("limit shop --rows {rate}")).await.exits(0).says(&format!("{rate} (set)"));
    let set_at = site.row("SELECT now()").await;
    site.until(&format!("SELECT seen_at > '{set_at}'::timestamptz + '1s' FROM batchline.workers")).await;
}

async fn complete(jobs: &[Process]) {
    for job in jobs {
        Output::of(job).await.exits(0);
    }
}

#[tokio::test]
async fn a_rate_holds_over_workers_coordinators_and_jobs() {
    let site = site("limit: { rows: 2000/s }", 3000, "").await;
    let cluster = Cluster::start(&site).await;
    let sibling = cluster.sibling().await;
    let _workers = [cluster.worker("--slots 4").await, sibling.worker("--slots 4").await];
    let jobs = [cluster.spawn("submit a.yaml"), sibling.spawn("submit b.yaml")];
    jobs[0].wait_for_log("waiting for the limit on shop (rows 2000/s)").await;
    complete(&jobs).await;
    assert_each_once(&site, 6000).await;
    assert_eq!(site.row(LARGEST_COMMIT).await, "100");
    let since_the_first_began =
        "SELECT max(at) - (SELECT min(started_at) FROM batchline.executions) > '2.75s' FROM t";
    assert_eq!(site.row(since_the_first_began).await, "t");
    assert!(cluster.events("task.retrying").is_empty() && cluster.events("task.lost").is_empty());
}

#[tokio::test]
async fn requests_are_limited_under_run_too() {
    let site = site("limit: { requests: 600/min }", 20, "chunk: 1").await;
    site.cli("run a.yaml").await.exits(0);
    assert_eq!(
        site.row("SELECT max(at) - (SELECT started_at FROM batchline.executions) > '1.7s' FROM t").await,
        "t"
    );
    site.cli("limit").await.exits(0).says("shop      -     10/s");
}

#[tokio::test]
async fn connections_follow_the_concurrency_limit() {
    let site = site("limit: { concurrency: 2 }", 300, "chunk: 10").await;
    site.sql(
        "CREATE TABLE seen (writers bigint);
         CREATE FUNCTION look() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             INSERT INTO seen SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND mode = 'RowExclusiveLock'
                 AND database = (SELECT oid FROM pg_database WHERE datname = current_database());
             PERFORM pg_sleep(0.03); RETURN NULL; END $$;
         CREATE TRIGGER look AFTER INSERT ON t EXECUTE FUNCTION look()",
    )
    .await;
    let cluster = Cluster::start(&site).await;
    let _workers = [cluster.worker("--slots 4").await, cluster.worker("--slots 4").await];
    complete(&[cluster.spawn("submit a.yaml"), cluster.spawn("submit b.yaml")]).await;
    assert_each_once(&site, 600).await;
    assert_eq!(site.row("SELECT max(writers) FROM seen").await, "2");
    // Well before an idle connection would be closed anyway.
    let none_left = "SELECT count(*) = 0 FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'batchline'";
    tokio::time::timeout(std::time::Duration::from_secs(20), site.until(none_left)).await.unwrap();
}

#[tokio::test]
async fn a_limit_set_in_mid_run_divides_the_chunks_that_were_cut_before_it() {
    let site = site("", 6000, "chunk: 2000, concurrency: 1").await;
    site.sql(FIRST_ROW_WAITS).await;
    let (cluster, gate) = (Cluster::start(&site).await, Gate::shut(&site).await);
    let _worker = cluster.worker("").await;
    let job = cluster.spawn("submit a.yaml --json");
    gate.holds(1).await;
    set_rows_limit(&site, &cluster, "4000/s").await;
    gate.open().await;
    assert_eq!(Output::of(&job).await.exits(0).counts("load"), [6000, 0, 6000, 0]);
    assert_each_once(&site, 6000).await;
    assert_eq!(
        site.row("SELECT max(count) FROM (SELECT count(*) FROM t WHERE n > 2000 GROUP BY tx) each").await,
        "200"
    );
    assert_eq!(site.row("SELECT count(carried) FROM batchline.chunks").await, "0");
    assert_eq!(cluster.events("limit.changed")[0]["message"], "shop now has rows 4000/s");
}

#[tokio::test]
async fn a_limit_is_lifted_live_and_reset() {
    let site = site("limit: { rows: 1/h, concurrency: 3 }", 500, "").await;
    let cluster = Cluster::start(&site).await;
    let _worker = cluster.worker("").await;
    let job = cluster.spawn("submit a.yaml");
    site.until("SELECT count(*) = 1 FROM t").await;
    let lifted = cluster.cli("limit shop --rows unlimited --json").await.exits(0).json();
    assert_eq!(
        lifted["resources"][0]["limit"].to_string(),
        r#"{"rows":null,"requests":null,"concurrency":"3"}"#
    );
    complete(&[job]).await;
    assert_each_once(&site, 500).await;
    assert!(site.row(LARGEST_COMMIT).await.parse::<u32>().unwrap() > 100, "chunks grow again");
    cluster.cli("limit shop --reset").await.exits(0).says("shop      1/h");
    cluster.cli("limit shpo --rows 5/s").await.exits(2).says("did you mean `shop`?");
    cluster.cli("limit shop --rows 5000").await.exits(2).says("as 5000/s");
}

#[tokio::test]
async fn work_waits_while_a_probe_objects_and_says_why() {
    let probes = "slow_down_when: [ replica_lag: 5s, sql: SELECT bool_or(ringing) FROM alarm ]";
    let site = site(&format!("limit: {{ rows: 1000/s }}\n    {probes}"), 100_000, "").await;
    let cluster = Cluster::start(&site).await;
    let _worker = cluster.worker("").await;
    let job = cluster.spawn("submit a.yaml");
    site.until("SELECT count(*) > 0 FROM t").await;
    site.sql("INSERT INTO alarm VALUES (true)").await;
    let why = r#"waiting for shop to calm down: "SELECT bool_or(ringing) FROM alarm" is true"#;
    job.wait_for_log(why).await;
    cluster.cli("status 1").await.says(why);
    site.until("SELECT count(*) = 0 FROM batchline.tasks WHERE published_at IS NOT NULL").await;
    let (paused_at, rows) = (site.row("SELECT now()").await, site.row("SELECT count(*) FROM t").await);
    site.until(&format!("SELECT read_at > '{paused_at}'::timestamptz + '1s' FROM batchline.limits")).await;
    assert_eq!(site.row("SELECT count(*) FROM t").await, rows);

    site.sql("TRUNCATE alarm").await;
    job.wait_for_log("being eased back to full speed").await;
    site.until(&format!("SELECT count(*) > {rows} FROM t")).await;
    site.sql("DROP TABLE alarm").await;
    job.wait_for_log("a probe under `slow_down_when` failed").await;
    cluster.cli("stop 1").await.exits(0);
    Output::of(&job).await.exits(3);
    eventually("the log", async || (cluster.events("limit.paused").len() == 2).then_some(())).await;
}

#[tokio::test]
async fn a_replica_that_falls_behind_holds_work_back() {
    let primary = batchline_testkit::Postgres::start();
    let site = Site::on(&primary).await;
    site.sql(TABLE).await;
    let shop = format!(
        "postgres: {{ url: '{}' }}, limit: {{ rows: 500/s }}, slow_down_when: {{ replica_lag: 300ms }}",
        site.url
    );
    site.write("batchline.yaml", format!("resources: {{ shop: {{ {shop} }} }}"));
    let step = "name: load, read: { range: { from: 1, to: 100000 } }, write: { postgres: { table: t } }";
    site.write("a.yaml", format!("job: a\nsteps: [{{ {step} }}]"));
    // It takes the log as a replica does, and never replays any.
    std::fs::create_dir(site.path("wal")).unwrap();
    let program = site.row("SELECT setting || '/pg_receivewal' FROM pg_config WHERE name = 'BINDIR'").await;
    let mut replica = std::process::Command::new(program);
    let _replica =
        Process::spawn(replica.args(["--synchronous", "-d", &site.url, "-D"]).arg(site.path("wal")));
    site.spawn("run a.yaml").wait_for_log(r#"the replica "pg_receivewal" is more than 300ms behind"#).await;
}

#[tokio::test]
async fn a_wrong_limit_is_refused_by_its_line() {
    for (keys, said) in [
        ("limit: { rows: 0/s }", "line 4: `0/s` is not a rate"),
        ("limit: { row: 5/s }", "did you mean `rows`?"),
        ("limits: { rows: 5/s }", "did you mean `limit`?"),
        ("limit: { concurrency: -1 }", "a whole number above 0"),
        ("slow_down_when: [ replica_lags: 5s ]", "did you mean `replica_lag`?"),
    ] {
        site(keys, 1, "").await.cli("run a.yaml").await.exits(2).says(said);
    }
}

#[tokio::test]
async fn a_probe_holds_back_the_first_chunk_and_the_first_call() {
    let site = site("slow_down_when: { sql: SELECT true }", 10, "").await;
    site.write("call.yaml", "job: call\nsteps: [{ name: a, sql: { run: INSERT INTO t VALUES (1) } }]");
    for job in ["a.yaml", "call.yaml"] {
        site.spawn(&format!("run {job}")).wait_for_log("waiting for shop to calm down").await;
        site.sql("DELETE FROM batchline.limits").await;
    }
    assert_eq!(site.row("SELECT count(*) FROM t").await, "0");
}

#[tokio::test]
async fn a_chunk_that_committed_unreported_is_not_divided() {
    let site = site("", 2000, "chunk: 1000, concurrency: 1").await;
    let cluster = Cluster::start(&site).await;
    let doomed = cluster.worker_with_fault("", "after_commit:1:kill").await;
    let job = cluster.spawn("submit a.yaml");
    Output::of(&doomed).await;
    cluster.cli("limit shop --rows 2000/s").await.exits(0);
    let _worker = cluster.worker("").await;
    complete(&[job]).await;
    assert_each_once(&site, 2000).await;
    assert_eq!(site.row("SELECT count(DISTINCT tx) FROM t").await, "11");
}

#[tokio::test]
async fn a_limit_lowered_on_what_is_only_read_divides_its_ranges() {
    let site = site("", 0, "").await;
    site.sql(
        "CREATE TABLE source (n bigint PRIMARY KEY); INSERT INTO source SELECT generate_series(1, 3000)",
    )
    .await;
    let postgres = format!("{{ postgres: {{ url: '{}' }} }}", site.url);
    site.write("batchline.yaml", format!("resources: {{ shop: {postgres}, archive: {postgres} }}"));
    let ends =
        "read: { postgres: { use: shop, table: source } }, write: { postgres: { use: archive, table: t } }";
    site.write("a.yaml", format!("job: a\nsteps: [{{ name: load, {ends}, chunk: 1000, concurrency: 1 }}]"));
    let cluster = Cluster::start(&site).await;
    site.sql(FIRST_ROW_WAITS).await;
    let gate = Gate::shut(&site).await;
    let _worker = cluster.worker("").await;
    let job = cluster.spawn("submit a.yaml --json");
    gate.holds(1).await;
    site.until("SELECT count(*) = 3 FROM batchline.chunks").await;
    set_rows_limit(&site, &cluster, "2000/s").await;
    gate.open().await;
    assert_eq!(Output::of(&job).await.exits(0).counts("load"), [3000, 0, 3000, 0]);
    assert_each_once(&site, 3000).await;
    assert_eq!(site.row("SELECT count(DISTINCT tx) FROM t").await, "21");
}

#[tokio::test]
async fn skips_reserved_for_a_chunk_go_when_it_is_divided() {
    let site = site("", 1000, "process: [require: n <> 7], skip: { limit: 1 }").await;
    let cluster = Cluster::start(&site).await;
    let doomed = cluster.worker_with_fault("", "before_commit:1:kill").await;
    let job = cluster.spawn("submit a.yaml --json");
    Output::of(&doomed).await;
    cluster.cli("limit shop --rows 2000/s").await.exits(0);
    let _worker = cluster.worker("").await;
    assert_eq!(Output::of(&job).await.exits(0).counts("load"), [1000, 0, 999, 1]);
}

use batchline_testkit::Process;
use serde_json::json;

use super::{before_insert, site_with, with_fault};
use crate::support::{Cluster, Site};

fn range_job(to: u64, rest: &str) -> String {
    format!("job: sum\nsteps:\n  - {{ name: sum, read: {{ range: {{ from: 1, to: {to} }} }}, {rest} }}\n")
}

#[tokio::test]
async fn forks_of_forks_join_exactly_after_crashes() {
    const LAST: u64 = 1_100_000;
    let site = Site::new().await;
    let rest = "chunk: 2000, process: [filter: n % 100 = 1], write: { postgres: { table: t } },
        totals: { cents: sum(n * 0.01), rows: count(*), low: min(n), high: max(n) }";
    site.sql("CREATE TABLE t (n bigint)").await;
    site.write("job.yaml", range_job(LAST, rest));
    for fault in ["after_commit:40:kill", "before_report:9:kill"] {
        assert_eq!(with_fault(&site, "run job.yaml --slots 3", fault).await.code, None);
    }
    let output = site.cli("run job.yaml --json").await.exits(0);
    let cents: u64 = (1..=LAST).step_by(100).sum();
    let cents = format!("{}.{:02}", cents / 100, cents % 100);
    let totals = json!({ "cents": cents, "rows": "11000", "low": "1", "high": "1099901" });
    assert_eq!(
        (output.counts("sum"), &output.step("sum")["totals"]),
        ([LAST, LAST - 11_000, 11_000, 0], &totals)
    );
    assert_eq!(site.row("SELECT count(*), sum(n * 0.01) FROM t").await, format!("11000|{cents}"));
    assert_eq!(site.row("SELECT max(cardinality(position)) FROM batchline.partitions").await, "3");
}

#[tokio::test]
async fn work_is_spread_over_all_workers_and_the_others_take_a_slow_ones_share() {
    const ROLES: [&str; 3] = ["sharer_a", "sharer_b", "sharer_c"];
    let hook = before_insert(
        "IF NEW.n % 10000 = 0 THEN
            PERFORM pg_sleep(CASE WHEN current_user IN (TABLE slow) THEN 0.6 ELSE 0.06 END);
        END IF",
    );
    let roles = ROLES.map(|role| format!("CREATE ROLE {role} LOGIN SUPERUSER;")).concat();
    let tables = format!(
        "{roles} CREATE TABLE slow (who name); CREATE TABLE t (n bigint, who name DEFAULT current_user); {hook}"
    );
    let rest = "chunk: 10000, process: [filter: n % 10000 = 0], write: { postgres: { table: t } }";
    let site = site_with(&tables, &range_job(600_000, rest), "").await;
    let cluster = Cluster::start(&site).await;
    let mut workers = Vec::new();
    for role in ROLES {
        let url = format!("postgres://{role}@{}", site.url.split_once('@').unwrap().1);
        let worker = Process::spawn(cluster.command("worker --slots 1").env("SHOP_URL", url));
        cluster.coordinator.wait_for_log(&format!("/{}\"", worker.pid())).await;
        workers.push(worker);
    }
    let shares = async |setting: &str| {
        site.sql(setting).await;
        assert_eq!(cluster.cli("submit job.yaml --again --json").await.exits(0).counts("sum")[2], 60);
        let counts = ROLES.map(|role| format!("count(*) FILTER (WHERE who = '{role}')")).join(",");
        let counts = site.row(&format!("SELECT {counts} FROM t")).await;
        counts.split('|').map(|count| count.parse().unwrap()).collect::<Vec<u32>>()
    };
    let even = shares("TRUNCATE t").await;
    assert!(even.iter().all(|share| *share >= 8), "{even:?}");
    let uneven = shares("TRUNCATE t; INSERT INTO slow VALUES ('sharer_a')").await;
    assert!(uneven[0] <= 13 && uneven[1..].iter().all(|share| *share > uneven[0]), "{uneven:?}");
    println!("shares of 60 chunks: {even:?}, and with the first worker slowed {uneven:?}");
}

#[tokio::test]
async fn slow_tiny_chunks_do_not_stay_with_one_slot() {
    let site = Site::new().await;
    // The last ten chunks begin as one task. Each is slow, and notes how many of them are under way.
    site.sql(
        "CREATE TABLE t (n bigint, beside bigint);
        CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            PERFORM pg_advisory_xact_lock_shared(1), pg_sleep(0.3);
            NEW.beside = (SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND (classid, objid) = (0, 1)
                AND database = (SELECT oid FROM pg_database WHERE datname = current_database()));
            RETURN NEW; END $$;
        CREATE TRIGGER dawdle BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.n > 210) EXECUTE FUNCTION dawdle()",
    )
    .await;
    let step = "name: a, read: { range: { from: 1, to: 220 } }, write: { postgres: { table: t } }, chunk: 1";
    site.write("job.yaml", format!("job: j\nsteps: [{{ {step} }}]"));
    site.cli("run job.yaml --slots 4").await.exits(0);
    assert_eq!(site.row("SELECT count(*), sum(n), max(beside) > 1 FROM t").await, "220|24310|t");
}

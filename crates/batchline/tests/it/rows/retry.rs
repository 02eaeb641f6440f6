use super::{before_insert, rejects_of, site_with};
use crate::support::{Site, csv, load_job};

/// Row 15 of 30 runs `mishap` on its first `times` tries. A sequence counts them, since it is never rolled back.
async fn site(times: u32, mishap: &str, keys: &[&str]) -> Site {
    let hook = before_insert(&format!(
        "IF NEW.n = 15 THEN IF nextval('tries') <= {times} THEN {mishap}; END IF; END IF"
    ));
    let job = load_job(&[&["chunk: 10", "skip: { limit: unlimited }"], keys].concat());
    site_with(
        &format!("CREATE TABLE t (n int); CREATE SEQUENCE tries; {hook}"),
        &job,
        csv("n", 30, |n| n.to_string()),
    )
    .await
}

const TRIES: &str = "SELECT last_value FROM tries";
const DEADLOCK: &str = "RAISE 'busy' USING ERRCODE = '40P01'";

#[tokio::test]
async fn a_transient_failure_is_retried_without_being_asked() {
    for mishap in [DEADLOCK, "PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(5)"] {
        let site = site(1, mishap, &[]).await;
        assert_eq!(site.cli("run job.yaml --json").await.exits(0).counts("load"), [30, 0, 30, 0]);
        assert_eq!([site.row(TRIES).await, site.row("SELECT count(*) FROM t").await], ["2", "30"]);
    }
}

#[tokio::test]
async fn spent_retries_fail_the_step_and_skip_nothing() {
    let site = site(4, DEADLOCK, &["retry: { attempts: 3, backoff: 5ms }"]).await;
    let failed =
        site.cli("run job.yaml --json").await.exits(1).says("busy (tried 3 times)").says("in.csv lines 12");
    assert_eq!((failed.counts("load")[3], site.row(TRIES).await), (0, "3".to_owned()));
    assert!(rejects_of(&site, 1).await.is_empty());
    assert_eq!(site.cli("restart 1 --json").await.exits(0).counts("load"), [30, 0, 30, 0]);
}

#[tokio::test]
async fn a_fatal_failure_is_neither_retried_nor_skipped() {
    let site = site(9, "PERFORM FROM nowhere", &[]).await;
    let failed = site.cli("run job.yaml --json").await.exits(1).says("nowhere").says("create it");
    assert_eq!((failed.counts("load")[3], site.row(TRIES).await), (0, "1".to_owned()));
}

#[tokio::test]
async fn a_chunk_that_outlasts_its_timeout_is_cut_short_and_retried() {
    let site = site(1, "PERFORM pg_sleep(600)", &["timeout: 1s", "retry: { attempts: 1 }"]).await;
    site.cli("run job.yaml").await.exits(1).says("longer than the `timeout` of 1s");
    site.sql("SELECT setval('tries', 1, false)").await;
    site.write("job.yaml", load_job(&["chunk: 10", "timeout: 1s", "retry: { backoff: 5ms }"]));
    assert_eq!(site.cli("run job.yaml --json").await.exits(0).counts("load"), [30, 0, 30, 0]);
    assert_eq!(site.row("SELECT count(*), count(DISTINCT n) FROM t").await, "30|30");
}

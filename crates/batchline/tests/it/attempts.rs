//! Claims and reports at moments that a worker seldom hits, made by hand.

use std::time::Duration;

use batchline_proto::{
    Attempt, ClaimRequest, Empty, Link, ReportRequest,
    report_request::{Committed, Outcome},
};
use batchline_testkit::{Process, eventually};

use crate::support::{Cluster, Output, Site};

/// Its job is one call, which adds a row to `t`.
async fn site() -> Site {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (n int)").await;
    site.write("job.yaml", "job: j\nsteps: [{ name: a, sql: { run: INSERT INTO t VALUES (1) } }]");
    site
}

#[tokio::test]
async fn a_claim_may_be_repeated_but_fails_if_another_attempt_came_and_went_while_it_waited() {
    let site = site().await;
    let cluster = Cluster::start(&site).await;
    cluster.cli("submit job.yaml --detach").await.exits(0);
    site.until("SELECT published_at IS NOT NULL FROM batchline.tasks WHERE id = 1").await;
    let link = Link::new(&cluster.address, None).unwrap();
    let claim = async |number: u128| {
        let id = uuid::Uuid::from_u128(number).to_string();
        let attempt = Some(Attempt { task: 1, claim: id.clone() });
        let request = ClaimRequest { attempt, worker: id, worker_name: "w".into() };
        let answer = link.work(Duration::ZERO, async |mut client| client.claim(request.clone()).await).await;
        answer.map(|assignment| assignment.attempt_number).map_err(|failure| failure.kind)
    };

    let mut other = site.connect().await;
    sqlx::raw_sql("BEGIN; UPDATE batchline.tasks SET attempt = 1").execute(&mut other).await.unwrap();
    let (overtaken, ()) = tokio::join!(claim(1), async {
        site.until(
            "SELECT true FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
        )
        .await;
        sqlx::raw_sql("COMMIT").execute(&mut other).await.unwrap();
    });
    assert_eq!(overtaken, Err(batchline_model::Kind::Lost));
    assert_eq!([claim(2).await, claim(2).await, claim(3).await], [Ok(2), Ok(2), overtaken]);
}

#[tokio::test]
async fn a_call_that_is_given_back_with_its_receipt_is_not_made_again() {
    let site = site().await;
    let cluster = Cluster::start(&site).await;
    site.write("before_report", "");
    let held = Process::spawn(cluster.command("worker").env("BATCHLINE_HOLD", site.path("")));
    let submit = cluster.spawn("submit job.yaml");
    eventually("the worker to be held", async || (!site.path("before_report").exists()).then_some(())).await;
    let request = ReportRequest {
        attempt: Some(Attempt {
            task: site.row("SELECT id FROM batchline.tasks").await.parse().unwrap(),
            claim: site.row("SELECT claim FROM batchline.tasks").await,
        }),
        committed: vec![Committed {
            key: 1,
            receipt_json: site.row("SELECT receipt FROM batchline.receipts").await,
            output: None,
        }],
        outcome: Some(Outcome::Released(Empty {})),
    };
    let link = Link::new(&cluster.address, None).unwrap();
    link.work(Duration::ZERO, async |mut client| client.report(request.clone()).await).await.unwrap();
    drop(held);
    let _worker = cluster.worker("").await;
    Output::of(&submit).await.exits(0);
    assert_eq!(site.row("SELECT count(*) FROM t").await, "1");
}

#[tokio::test]
async fn an_execution_that_cannot_start_keeps_no_dead_worker_s_task_from_being_redone() {
    let site = site().await;
    let cluster = Cluster::start(&site).await;
    site.sql(
        "SET search_path = batchline; INSERT INTO definitions VALUES ('', 'no job');
         INSERT INTO instances (job, identity, serial, now_micros, inherited) VALUES ('broken', '', 1, 0, '{}');
         INSERT INTO executions (instance, request, job, definition, file, given, params, scope, status)
            VALUES (1, gen_random_uuid(), 'broken', '', '', '{}', '{}', 0, 'waiting')",
    )
    .await;
    let doomed = cluster.worker_with_fault("", "before_report:1:kill").await;
    let submit = cluster.spawn("submit job.yaml");
    doomed.wait_for_log("fault fired").await;
    let _worker = cluster.worker("").await;
    Output::of(&submit).await.exits(0);
    let [told] = cluster.events("sweep.failed").try_into().unwrap();
    assert!(told.to_string().contains("cannot start execution 1"), "{told}");
}

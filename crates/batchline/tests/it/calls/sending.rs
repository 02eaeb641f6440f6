//! The `http` writer and tasklet within a job.

use batchline_testkit::{MockApi, Process, Reply};
use serde_json::json;

use super::{declare, resource};
use crate::support::{Output, Site};

const JOB: &str = "job: send
on_failure: { http: { path: /alerts, body: { step: '{job.failed_step}', text: 'failed: {job.error}' } } }
steps:
  - name: open
    http: { path: /exports, set: { id: /id } }
  - name: send
    read: { range: { from: 1, to: 30 } }
    write: { http: { path: '/exports/{open.id}/{n}' } }
    chunk: 4
";

#[tokio::test]
async fn rows_go_in_order_a_failure_is_told_and_a_restart_repeats_keys() {
    let api = MockApi::start(|request| match (request.path(), request.repeats) {
        ("/exports/x7/22", 0) => Reply::status(422).body("\"no\""),
        _ => Reply::json(json!({ "id": "x7" })),
    });
    let site = Site::new().await;
    declare(&site, json!({ "api": resource(api.url(), json!({ "concurrency": 8 })) }));
    site.write("job.yaml", JOB);

    site.cli("run job.yaml --slots 4").await.exits(1).says("at least once");
    let alert = api.requests().pop().unwrap().json();
    assert_eq!(alert["step"], "send");
    assert!(alert["text"].as_str().unwrap().contains("api POST /exports/x7/22"), "{alert}");

    site.cli("run job.yaml --slots 4").await.exits(0);
    let rows: Vec<_> = api.requests().into_iter().filter(|it| it.target.starts_with("/exports/")).collect();
    let numbers: Vec<_> = rows.iter().map(|it| it.json()["n"].as_u64().unwrap()).collect();
    assert_eq!(numbers, (1..=22).chain(21..=30).collect::<Vec<_>>());
    assert_eq!(rows[20].header("idempotency-key").unwrap(), rows[22].header("idempotency-key").unwrap());
    assert_eq!(api.most_at_once(), 1);
}

#[tokio::test]
async fn keys_outlast_a_restart_before_any_chunk_has_committed() {
    let api = MockApi::start(|request| match (request.path(), request.repeats) {
        ("/rows/3", 0) => Reply::status(422),
        _ => Reply::status(200),
    });
    let site = Site::new().await;
    declare(&site, json!({ "api": resource(api.url(), json!({})) }));
    let step = "read: { range: { from: 1, to: 3 } }, write: { http: { path: '/rows/{n}', concurrency: 8 } }";
    site.write("job.yaml", format!("job: send\nsteps: [{{ name: send, {step}, ordered: true }}]"));
    site.cli("run job.yaml").await.exits(1);
    site.cli("run job.yaml").await.exits(0);
    let keys: Vec<_> =
        api.requests().iter().map(|it| it.header("idempotency-key").unwrap().to_owned()).collect();
    assert_eq!(keys[..3], keys[3..]);
    assert_eq!(api.most_at_once(), 1);
}

#[tokio::test]
async fn a_variable_in_the_url_is_hidden_when_the_server_echoes_it() {
    let api = MockApi::start(|_| Reply::status(400).body("bad token s3cret"));
    let site = Site::new().await;
    declare(&site, json!({ "api": resource(&format!("{}/bot${{TOKEN}}", api.url()), json!({})) }));
    site.write("job.yaml", "job: j\nsteps: [{ name: a, http: { path: /send } }]");
    let run = Process::spawn(site.command("run job.yaml").env("TOKEN", "s3cret"));
    Output::of(&run).await.exits(1).says("bad token ***");
}

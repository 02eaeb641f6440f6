//! A credential reaches its server, and nothing that the engine prints or keeps.

use batchline_testkit::{MockApi, Process, Reply};
use serde_json::json;

use super::{declare, number, resource};
use crate::support::{Cluster, Site};

const SECRET: &str = "planted-7f3a9c";
const JOB: &str = "job: load
on_failure: { http: { path: /500 } }
steps:
  - name: load
    read: { http: { path: /list, items: /items, columns: { n: integer }, paginate: { cursor: after, next: /next } } }
    process: [ http: { path: '/{n}', set: { ok: /ok }, on_error: skip } ]
    write: { stage: rows }
    skip: { limit: 5 }
  - name: more
    read: { http: { path: /401, items: /items, columns: { n: integer } } }
    write: { discard: {} }
";

#[tokio::test]
async fn a_credential_is_in_no_output_log_or_repository_row() {
    // As some servers do, this one quotes what it was sent when it refuses.
    let api = MockApi::start(|request| match request.path() {
        "/list" => Reply::json(json!({ "items": [{ "n": 200 }, { "n": 404 }, { "n": 429 }, { "n": 500 }] })),
        "/200" => Reply::json(json!({ "ok": true })),
        _ => Reply::status(number(request) as u16)
            .header("retry-after", 0)
            .body(format!("refused {}", request.header("authorization").unwrap_or_default())),
    });
    let site = Site::new().await;
    let mut declared = resource(api.url(), json!({ "concurrency": 2 }));
    declared["http"]["headers"] = json!({ "Authorization": "Bearer ${TOKEN}" });
    declare(&site, json!({ "api": declared }));
    site.write("job.yaml", JOB);
    let cluster = Cluster::start(&site).await;
    let worker = Process::spawn(cluster.command("worker").env("TOKEN", SECRET));

    let submitted = cluster.cli("submit job.yaml --json").await.exits(1).says("401");
    assert_eq!(submitted.counts("load"), [4, 0, 1, 3]);
    let mut texts = vec![format!("{submitted:?}"), site.repository().await];
    for command in ["status 1", "status 1 --job-text", "rejects 1", "limit", "list"] {
        texts.push(format!("{:?}", cluster.cli(command).await.exits(0)));
    }
    texts.extend([&worker, &cluster.coordinator].map(|it| it.stderr() + &it.stdout()));
    assert!(texts[1].contains("401"), "the repository keeps the failure");
    for text in texts {
        assert!(!text.contains(SECRET), "{text}");
    }
    let bearer = format!("Bearer {SECRET}");
    assert!(api.requests().iter().all(|it| it.header("authorization") == Some(&bearer)));
}

//! A planted secret reaches its server, and nothing that the engine prints, keeps, sends or shows.

use std::collections::BTreeSet;

use batchline_testkit::{MockApi, Reply, Tap};
use serde_json::json;
use tokio::task::JoinHandle;

use super::*;

/// The shared broker's password.
const GUEST: &str = "guest";

/// Another way to the broker, and a task that ends if a connection sends these texts in order.
async fn watched(url: String, texts: &'static [&'static str]) -> (String, JoinHandle<()>) {
    let (tap, port) = (Tap::default(), port_of(&url));
    let (caught, near) = (tap.catch(texts), tap.route(port, 0).await);
    (url.replace(&format!(":{port}/"), &format!(":{near}/")), tokio::spawn(async { drop(caught.await) }))
}

/// Each page and asset that a link from `/` leads to, and the metrics.
async fn pages(cluster: &Guarded) -> Vec<(String, String)> {
    let mut waiting = ["/", "/metrics", "/backlog/default"].map(str::to_owned).to_vec();
    let (mut seen, mut pages) = (BTreeSet::from_iter(waiting.clone()), Vec::new());
    while let Some(path) = waiting.pop() {
        let reply = cluster.get(&path, SUBMITTER).await;
        assert_eq!(reply.status(), 200, "{path}");
        let page = format!("{:?}", reply.headers()) + &reply.text().await.unwrap();
        let links = ["href=\"", "src=\""].iter().flat_map(|attribute| page.split(attribute).skip(1));
        let links =
            links.filter_map(|rest| rest.split(['"', '#']).next()).filter(|link| link.starts_with('/'));
        waiting.extend(links.map(|link| link.replace("&amp;", "&")).filter(|link| seen.insert(link.clone())));
        pages.push((path, page));
    }
    pages
}

fn resources(cluster: &Guarded, api: &str) -> String {
    let closed = format!("127.0.0.1:{}", free_port());
    let script = r#"echo "key $KEY" >&2; exit 1"#;
    let resources = json!({
        "shop": { "postgres": { "url": "${SHOP_URL}" } },
        "locked": { "postgres": { "url": cluster.database_url.replace("planted-d7", WRONG) } },
        "gone": { "postgres": { "url": format!("postgres://me:planted-g@{closed}/a?pasword=planted-h") } },
        "inbox": { "files": { "root": "inbox" } },
        "lake": { "files": {
            "root": "s3://lake", "endpoint": api, "region": "eu-west-1",
            "access_key_id": "id", "secret_access_key": "${KEY}", "session_token": "${KEY}-session",
        } },
        "api": { "http": { "url": format!("{api}?key=planted-q"), "headers": { "Authorization": "Bearer ${KEY}" } } },
        "away": { "http": { "url": format!("http://me:planted-u@{closed}/?key=planted-q"), "retry": { "attempts": 1 } } },
        "archive": { "mongodb": {
            "url": format!("mongodb://me:planted-m@{closed}/?serverSelectionTimeoutMS=50"), "database": "a",
        } },
        "tool": { "command": { "run": ["sh", "-c", script], "env": { "KEY": "${KEY}" } } },
    });
    json!({ "resources": resources }).to_string()
}

#[tokio::test]
async fn a_planted_secret_is_in_no_log_row_message_metric_or_page() {
    let api = MockApi::start(|request| {
        let sent =
            ["authorization", "x-amz-security-token"].map(|name| request.header(name).unwrap_or_default());
        let status = if request.path() == "/1" { 404 } else { 403 };
        Reply::status(status).body(format!("refused {} {}", request.target, sent.join(" ")))
    });
    let (amqp_url, work_sent) = watched(vhost().await, &["batchline.default.work"]).await;
    let (amqp_url, secret_sent) = watched(amqp_url, &[PLANTED]).await;
    let (amqp_url, password_sent) = watched(amqp_url, &["batchline.default", GUEST]).await;
    let cluster = Guarded::on(amqp_url).await;
    cluster.site.write("batchline.yaml", resources(&cluster, api.url()));
    cluster.site.write("inbox/one.csv", "n\n1\n");
    let worker_http = format!("127.0.0.1:{}", free_port());
    let worker = Process::spawn(
        cluster.command(WORKER, &format!("worker --http {worker_http}")).env("KEY", "planted-k"),
    );

    let mut texts = Vec::new();
    let read = "read: { csv: { use: inbox, path: one.csv } }";
    let load = |to: &str| format!("{read}, write: {{ postgres: {{ use: {to}, table: t }} }}");
    let call =
        "process: [http: { use: api, path: '/{n}', set: { a: /a }, on_error: skip }], skip: { limit: 1 }";
    let steps = [
        (load("shop"), 0, "completed"),
        (format!("{read}, {call}, write: {{ discard: {{}} }}"), 0, "completed"),
        (load("locked"), 1, "password authentication failed"),
        (load("gone"), 1, "refused"),
        ("http: { use: api, path: /a }".into(), 1, "403"),
        ("http: { use: away, path: /a }".into(), 1, "away"),
        ("read: { csv: { use: lake, path: a.csv } }, write: { discard: {} }".into(), 1, "a.csv"),
        (format!("{read}, write: {{ mongodb: {{ collection: a }} }}"), 1, "archive"),
        ("command: { use: tool }".into(), 1, "key ***"),
    ];
    for (id, (step, code, words)) in (1..).zip(steps) {
        let output = cluster.submit_step(&format!("{step}, retry: {{ attempts: 1 }}"), "").await;
        texts.push((step, format!("{:?}", output.exits(code).says(words))));
        for command in [format!("status {id} --json"), format!("rejects {id}")] {
            let output = cluster.cli(VIEWER, &command).await.exits(0);
            texts.push((command, format!("{output:?}")));
        }
    }
    let wrong_database = cluster.database_url.replace("planted-d7", WRONG);
    // Not by the watched way, since a login rightly sends its password.
    let wrong_broker = Rabbit::shared().url().replace(":guest", ":planted-b");
    for (command, code) in [
        ("list".to_owned(), 0),
        ("limit".to_owned(), 0),
        ("workers".to_owned(), 0),
        ("coordinator --help".to_owned(), 0),
        (format!("coordinator --database-url {wrong_database}"), 1),
        (format!("worker --amqp-url {wrong_broker}"), 2),
        (format!("list --coordinator {}", cluster.address.replace("//", "//me:planted-c@")), 2),
    ] {
        let output = cluster.cli(VIEWER, &command).await.exits(code);
        texts.push((command, format!("{output:?}")));
    }
    let pages = pages(&cluster).await;
    assert!(
        pages.iter().any(|(_, page)| page.contains("password authentication failed")),
        "runs were crawled"
    );
    texts.extend(pages);
    let (status, metrics) = plain_get(format!("http://{worker_http}/metrics")).await;
    assert_eq!(status, 200);
    texts.push(("the worker's metrics".into(), metrics));
    texts.push(("the repository".into(), cluster.site.repository().await));
    texts.extend([&worker, &cluster.coordinator].map(|it| ("a log".into(), it.stderr() + &it.stdout())));

    let leaks = texts.iter().flat_map(|(place, text)| text.lines().map(move |line| (place, line)));
    let leaks: Vec<_> = leaks.filter(|(_, line)| line.contains(PLANTED) || line.contains(GUEST)).collect();
    assert!(leaks.is_empty(), "{leaks:#?}");
    assert_eq!([work_sent, secret_sent, password_sent].map(|it| it.is_finished()), [true, false, false]);
    assert!(api.requests().iter().any(|it| it.header("authorization") == Some("Bearer planted-k")));
}

//! What one API sees of two workers and two jobs.

use std::{collections::BTreeSet, sync::Mutex, time::Duration};

use batchline_testkit::{MockApi, Process, Reply, Request, eventually};
use serde_json::{Value, json};

use super::{assert_within, declare, mishap, number, resource};
use crate::support::{Cluster, Output, Site};

const LATENCY: Duration = Duration::from_millis(10);

fn double(request: &Request) -> Reply {
    Reply::json(json!({ "double": 2 * number(request) }))
}

fn unreliable() -> MockApi {
    MockApi::start(|request| mishap(request).unwrap_or(double(request)).after(LATENCY))
}

/// With jobs `a` and `b` that each enrich so many rows, with so many calls at once.
async fn site(api: &MockApi, limit: Value, rows: u64, at_once: u32) -> Site {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (n bigint, double bigint)").await;
    let mut api = resource(api.url(), limit);
    api["http"]["headers"] = json!({ "Worker": "${WORKER}" });
    declare(&site, json!({ "api": api }));
    for (job, from) in [("a", 1), ("b", rows + 1)] {
        let step = json!({
            "name": "load",
            "read": { "range": { "from": from, "to": from + rows - 1 } },
            "process": [{ "http": { "path": "/{n}", "set": { "double": "/double" }, "concurrency": at_once } }],
            "write": { "postgres": { "table": "t" } },
            "chunk": 20,
        });
        site.write(&format!("{job}.yaml"), format!("job: {job}\nsteps: [{step}]"));
    }
    site
}

async fn worker(cluster: &Cluster<'_>, name: &str, slots: u32) -> Process {
    let worker = Process::spawn(cluster.command(&format!("worker --slots {slots}")).env("WORKER", name));
    worker.wait_for_log("worker.started").await;
    worker
}

/// Each worker has a coordinator of its own.
async fn complete(site: &Site, jobs: &[&str], slots: u32, rows: u64) {
    let cluster = Cluster::start(site).await;
    let sibling = cluster.sibling().await;
    let _workers = [worker(&cluster, "first", slots).await, worker(&sibling, "second", slots).await];
    let submitted: Vec<_> = jobs.iter().map(|job| cluster.spawn(&format!("submit {job}.yaml"))).collect();
    for job in &submitted {
        Output::of(job).await.exits(0);
    }
    let right = "SELECT count(*), count(DISTINCT n) FILTER (WHERE double = 2 * n) FROM t";
    assert_eq!(site.row(right).await, format!("{rows}|{rows}"));
}

fn caller(request: &Request) -> String {
    request.header("worker").unwrap().to_owned()
}

#[track_caller]
fn assert_both_called_and_retried(api: &MockApi) {
    let requests = api.requests();
    assert_eq!(requests.iter().map(caller).collect::<BTreeSet<_>>().len(), 2);
    assert!(requests.iter().filter(|it| it.repeats > 0).count() > 10);
}

#[tokio::test]
async fn a_resource_gets_no_more_calls_at_once_than_its_limit() {
    let api = unreliable();
    complete(&site(&api, json!({ "concurrency": 5 }), 160, 10).await, &["a", "b"], 2, 320).await;
    assert_within(&api, 5, usize::MAX);
    assert_both_called_and_retried(&api);
}

#[tokio::test]
async fn a_resource_gets_no_more_calls_in_any_second_than_its_limit() {
    let api = unreliable();
    complete(&site(&api, json!({ "requests": "100/s" }), 100, 10).await, &["a", "b"], 2, 200).await;
    assert_within(&api, 20, 100);
    assert_both_called_and_retried(&api);
}

#[tokio::test]
async fn a_processors_concurrency_is_for_the_whole_step() {
    let api = unreliable();
    complete(&site(&api, json!({}), 200, 4).await, &["a"], 2, 200).await;
    assert_within(&api, 4, usize::MAX);
    assert_both_called_and_retried(&api);
}

#[tokio::test]
async fn one_429_pauses_the_other_worker_too() {
    const PAUSE: Duration = Duration::from_secs(3);
    /// For the news to spread, on a busy machine.
    const GRACE: Duration = Duration::from_millis(1500);
    let callers = Mutex::new(BTreeSet::new());
    // The second worker's first call is refused. Until then the first makes slow progress, so it has work left.
    let api = MockApi::start(move |request| {
        let mut callers = callers.lock().unwrap();
        match (callers.insert(caller(request)), callers.len()) {
            (true, 2) => Reply::status(429).header("retry-after", PAUSE.as_secs()),
            (_, 1) => double(request).after(Duration::from_millis(200)),
            _ => double(request).after(Duration::from_millis(50)),
        }
    });
    complete(&site(&api, json!({}), 40, 1).await, &["a", "b"], 1, 80).await;
    let requests = api.requests();
    let refusal = requests.iter().find(|it| it.status == 429).unwrap();
    let calls_from = |delay| requests.iter().filter(move |it| it.at >= refusal.at + delay);
    assert_eq!(calls_from(GRACE).count(), calls_from(PAUSE).count());
    assert!(calls_from(PAUSE).any(|it| caller(it) != caller(refusal)), "the other worker had calls left");
}

#[tokio::test]
async fn the_calls_of_a_worker_that_dies_go_to_another() {
    let api = MockApi::start(|request| match caller(request).as_str() {
        "doomed" => double(request).when(std::future::pending()),
        _ => double(request),
    });
    let site = site(&api, json!({ "concurrency": 2 }), 40, 10).await;
    let cluster = Cluster::start(&site).await;
    let (doomed, job) = (worker(&cluster, "doomed", 1).await, cluster.spawn("submit a.yaml --json"));
    eventually("two calls", async || (api.most_at_once() == 2).then_some(())).await;
    doomed.kill();
    let _heir = worker(&cluster, "heir", 1).await;
    assert_eq!(Output::of(&job).await.exits(0).counts("load"), [40, 0, 40, 0]);
    assert_within(&api, 2, usize::MAX);
}

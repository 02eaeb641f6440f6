//! The `http` writer and tasklet.

use std::{collections::HashSet, ops::Range, sync::Arc, time::Duration};

use batchline_api::{BadRow, Cx, Kind, Result, Rows, Scope, Type, Value};
use batchline_connectors::http;
use batchline_testkit::{MockApi, Reply, Request};
use serde_json::json;

use super::declare;
use crate::{
    assert_mentions, build,
    postgres::fixture::{fresh, origins, rows, strict, tolerant, typed},
};

async fn write(api: &MockApi, options: &str, cx: &Cx, rows: &Rows) -> Result<Vec<BadRow>> {
    let writer = build(http::writer, &declare(api.url(), ""), options)?;
    writer.open(cx, &[rows.batch.schema()]).await?;
    fresh(&*writer, cx, cx.chunk).await.write(cx, rows).await
}

fn ids(ids: Range<i64>) -> Rows {
    rows([("id", typed("bigint", ids))])
}

fn key(request: &Request) -> String {
    request.header("idempotency-key").unwrap().to_owned()
}

fn batch_ids(request: &Request) -> Vec<i64> {
    request.json().as_array().unwrap().iter().map(|row| row["id"].as_i64().unwrap()).collect()
}

#[tokio::test]
async fn a_row_has_one_key_in_every_attempt_and_shares_it_with_none() {
    let api = MockApi::start(|request| Reply::status(if request.repeats == 0 { 500 } else { 201 }));
    let (options, cx) = ("{ path: '/orders/{id}', method: PUT, concurrency: 4 }", strict());
    let restarted = Cx { step_run: cx.step_run, epoch: 2, ..strict() };
    write(&api, options, &cx, &ids(0..5)).await.unwrap();
    write(&api, options, &restarted, &ids(0..5).slice(2, 3)).await.unwrap();
    let keys = || api.requests().iter().map(key).collect::<HashSet<_>>().len();
    let pairs: HashSet<_> = api.requests().iter().map(|it| (key(it), it.target.clone())).collect();
    assert_eq!((api.requests().len(), keys(), pairs.len()), (13, 5, 5));
    assert!(
        api.requests()
            .iter()
            .all(|it| it.method == "PUT" && it.target == format!("/orders/{}", it.json()["id"]))
    );
    write(&api, options, &Cx { chunk: 1, ..cx }, &ids(0..5)).await.unwrap();
    write(&api, options, &strict(), &ids(0..5)).await.unwrap();
    assert_eq!(keys(), 15);
}

#[tokio::test]
async fn by_default_rows_go_one_at_a_time_in_order_through_retries() {
    let api = MockApi::start(|request| match (request.path(), request.repeats) {
        ("/1", 0 | 1) => Reply::status(500),
        ("/2", _) => Reply::status(422).body("no such store"),
        _ => Reply::status(204).after(Duration::from_millis(2)),
    });
    let bad = write(&api, "path: '/{id}'", &tolerant(), &ids(0..4)).await.unwrap();
    assert_eq!((api.targets().concat().as_str(), api.most_at_once()), ("/0/1/1/1/2/3", 1));
    assert_eq!(origins(&bad), [2]);
    assert_mentions(&bad[0].reason, &["api POST /2", "422", "no such store"]);
    let terms = build(http::writer, &declare(api.url(), ""), "{}").unwrap().terms();
    assert_eq!(terms.guarantee(), "at least once, in input order");
}

#[tokio::test]
async fn a_refused_batch_is_halved_and_no_accepted_row_is_sent_again() {
    let api = MockApi::start(|request| {
        Reply::status(if batch_ids(request).iter().any(|id| [3, 17].contains(id)) { 400 } else { 200 })
    });
    let bad = write(&api, "batch: 8", &tolerant(), &ids(0..20)).await.unwrap();
    let accepted: Vec<_> = api.requests().iter().filter(|it| it.status == 200).flat_map(batch_ids).collect();
    assert_eq!(origins(&bad), [3, 17]);
    assert_eq!(accepted, (0..20).filter(|id| ![3, 17].contains(id)).collect::<Vec<_>>());
    assert_eq!(api.requests().iter().map(key).collect::<HashSet<_>>().len(), api.requests().len());
}

#[tokio::test]
async fn other_refusals_blame_the_whole_batch_and_an_outage_blames_no_row() {
    let api = MockApi::start(|request| Reply::status(if request.path() == "/down" { 503 } else { 409 }));
    let bad = write(&api, "batch: 4", &strict(), &ids(0..100)).await.unwrap();
    assert_eq!((origins(&bad), api.requests().len()), (vec![0, 1, 2, 3], 1));
    let failure = write(&api, "{ path: /down, batch: 4 }", &tolerant(), &ids(0..100)).await.unwrap_err();
    assert_eq!((failure.kind, api.requests().len()), (Kind::Row, 1 + 3));
    assert_mentions(failure, &["api POST /down", "503"]);
}

#[tokio::test]
async fn a_tasklet_sends_values_as_data_and_hands_on_the_reply() {
    let api = MockApi::start(|request| match request.repeats {
        0 => Reply::status(502),
        _ => Reply::json(r#"{"ticket":{"id":9007199254740993}}"#),
    });
    let options = r#"{ path: /alerts, set: { ticket: { at: /ticket/id, type: bigint }, url: /url },
        body: { text: "failed: {job.error}", rows: "{load.read}", tags: [1, "1", true, null, {}] } }"#;
    let tasklet = build(http::tasklet, &declare(api.url(), ""), options).unwrap();
    let step_run = strict().step_run;
    let failed_with = |error: &str| {
        let values = [("job.error", Value::text(error)), ("load.read", Value::count(3))];
        let values = values.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Cx { step_run, scope: Arc::new(Scope { values, ..Scope::default() }), ..strict() }
    };
    let error = "\"x\", {y}\n\\";
    let totals = tasklet.call(&failed_with(error), 0, None).await.unwrap().tally.totals;
    assert_eq!(totals["ticket"].value, Value::count(9_007_199_254_740_993));
    assert_eq!(totals["url"].value, Value::null(Type::Text));
    for error in [error, "another"] {
        tasklet.call(&failed_with(error), 0, None).await.unwrap();
    }
    let requests = api.requests();
    let body = json!({ "text": format!("failed: {error}"), "rows": 3, "tags": [1, "1", true, null, {}] });
    assert_eq!((requests[0].method.as_str(), requests[0].json()), ("POST", body));
    let is_alike: Vec<_> = requests.iter().map(|it| key(it) == key(&requests[0])).collect();
    assert_eq!(is_alike, [true, true, true, false]);
}

#[tokio::test]
async fn what_cannot_work_is_refused() {
    let api = MockApi::start(|_| Reply::status(404));
    let resources = declare(api.url(), "");
    for (options, part) in [
        ("{ method: GET, body: x }", "no body"),
        ("set: { status: /status }", "already hands on `status`"),
        ("body: { text: {job.error} }", "\"{job.error}\" in quotes"),
    ] {
        assert_mentions(build(http::tasklet, &resources, options).err().unwrap(), &[part]);
    }
    for (options, part) in [
        ("method: GET", "writes nothing"),
        ("batch: 0", "from 1"),
        ("concurrency: 0", "from 1"),
        ("path: '/{ids}'", "did you mean `id`"),
        ("json: [ids]", "did you mean `id`"),
    ] {
        assert_mentions(write(&api, options, &strict(), &ids(0..1)).await.unwrap_err(), &[part]);
    }
    let failure = build(http::tasklet, &resources, "path: /x").unwrap().call(&strict(), 0, None).await;
    assert_mentions(failure.unwrap_err(), &["api POST /x", "404"]);
    assert_eq!(api.requests().len(), 1);
}

#[tokio::test]
async fn only_the_answer_to_the_write_itself_says_what_became_of_a_row() {
    let cx = Cx::detached(Default::default());
    let to_login = MockApi::start(|request| match request.path() {
        "/login" => Reply::status(200),
        _ => Reply::status(303).header("location", "/login"),
    });
    let failure = write(&to_login, "{ path: /rows }", &cx, &ids(0..1)).await.unwrap_err();
    assert!(failure.message.contains("303"), "{failure}");
    let wordy = MockApi::start(|_| Reply::status(201).body("x".repeat(17 << 20)));
    assert_eq!(write(&wordy, "{ path: /rows }", &cx, &ids(0..1)).await.unwrap(), []);
}

#[tokio::test]
async fn a_chunk_that_stops_sending_gives_too_many_bad_rows_to_commit() {
    let is_resting = Arc::new(tokio::sync::Notify::new());
    let api = MockApi::start(move |request| match batch_ids(request)[..] {
        [0, ..] | [2, _] => Reply::status(422),
        [1] => {
            is_resting.notify_one();
            Reply::status(500).header("retry-after", 1)
        }
        [2] => Reply::status(422).when(is_resting.clone().notified_owned()),
        _ => Reply::status(200),
    });
    let bad =
        write(&api, "{ batch: 2, concurrency: 2 }", &Cx { skip_limit: 1, ..strict() }, &ids(0..4)).await;
    assert_eq!(origins(&bad.unwrap()), [0, 2]);
}

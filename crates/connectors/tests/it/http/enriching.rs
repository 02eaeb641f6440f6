//! The `http` processor.

use std::{sync::Arc, time::Duration};

use batchline_api::{Cx, Kind, Processor, Resources, Result, Rows};
use batchline_connectors::http;
use batchline_testkit::{DEADLINE, MockApi, Reply, Request};
use serde_json::json;
use tokio::{sync::Notify, time::timeout};

use super::{declare, gated};
use crate::{
    assert_mentions, build,
    postgres::{
        fixture::{ids, rows, text},
        reader::lines,
    },
};

fn store(request: &Request) -> Reply {
    match &request.path()["/stores/".len()..] {
        "gone" => Reply::status(404),
        "down" => Reply::status(500),
        "odd" => Reply::status(422),
        "html" => Reply::json("<html>"),
        "typo" => Reply::json(r#"{"rate":"x"}"#),
        id => Reply::json(json!({ "at": { "city": format!("c{id}") }, "rate": 2 })),
    }
}

fn enrich(resources: &Resources, more: &str) -> Box<dyn Processor> {
    let set = "{ city: /at/city, rate: { at: /rate, type: 'numeric(3,1)' } }";
    build(http::processor, resources, &format!("{{ path: '/stores/{{id}}', set: {set}, {more} }}")).unwrap()
}

fn tolerant(at_once: usize) -> Cx {
    Cx { skip_limit: u64::MAX, ..gated(at_once).0 }
}

async fn run(processor: &dyn Processor, cx: &Cx, rows: Rows) -> Result<(Vec<String>, Vec<String>)> {
    let sifted = timeout(DEADLINE, processor.process(cx, rows)).await.expect("the pool stalled")?;
    Ok((lines(&sifted.rows), sifted.bad.iter().map(|row| format!("{} {}", row.origin, row.reason)).collect()))
}

#[tokio::test]
async fn each_row_settles_by_itself_and_none_is_asked_again() {
    for (not_found, kept, bad_count) in
        [("", "", 7), ("not_found: skip", "", 5), ("not_found: keep", "gone|~|~ ~|~|~ ", 5)]
    {
        let api = MockApi::start(store);
        let processor = enrich(&declare(api.url(), ""), &format!("on_error: skip, {not_found}"));
        let input = rows([("id", text(["1", "down", "odd", "html", "typo", "../x", "gone", "~", "2"]))]);
        let (lines, bad) = run(&*processor, &tolerant(10), input).await.unwrap();
        assert_eq!((lines.join(" "), bad.len()), (format!("1|c1|2.0 {kept}2|c2|2.0"), bad_count));
        let reasons = ["1 api GET /stores/down", "422", "not JSON", "4 column rate", "URL's path"];
        bad.iter().zip(reasons).for_each(|(row, reason)| assert_mentions(row, &[reason]));
        assert_eq!(api.requests().len(), 6 + 3);
    }
}

#[tokio::test]
async fn a_slow_first_row_holds_up_no_other_and_stays_first() {
    let last_came = Arc::new(Notify::new());
    let api = MockApi::start(move |request| {
        let last_came = last_came.clone();
        match request.path() {
            "/stores/0" => store(request).when(async move { last_came.notified().await }),
            "/stores/49" => store(request).when(async move { last_came.notify_one() }),
            _ => store(request),
        }
    });
    let (lines, _) =
        run(&*enrich(&declare(api.url(), ""), "concurrency: 2"), &tolerant(2), ids(0..50)).await.unwrap();
    assert_eq!(lines, (0..50).map(|id| format!("{id}|c{id}|2.0")).collect::<Vec<_>>());
}

#[tokio::test]
async fn rows_in_backoff_give_their_places_to_others() {
    let api = MockApi::start(|request| match (&request.path()["/stores/".len()..], request.repeats) {
        ("1" | "3" | "5" | "7" | "9" | "11", 0) => Reply::status(500).header("retry-after", 1),
        _ => store(request),
    });
    let (lines, _) =
        run(&*enrich(&declare(api.url(), ""), "concurrency: 1"), &tolerant(1), ids(0..20)).await.unwrap();
    assert_eq!((lines.len(), api.requests().iter().position(|it| it.repeats > 0)), (20, Some(20)));
}

#[tokio::test]
async fn the_cache_is_shared_by_chunks_and_forgets_failures() {
    let api = MockApi::start(|request| store(request).after(Duration::from_millis(20)));
    let (processor, cx) = (enrich(&declare(api.url(), ""), "cache: true, on_error: skip"), tolerant(10));
    let chunk = || run(&*processor, &cx, rows([("id", text(["1", "gone", "1", "down", "down"]))]));
    let (first, second) = tokio::join!(chunk(), chunk());
    assert_eq!(api.requests().len(), 2 + 3);
    assert_eq!((&second, &chunk().await), (&first, &first));
    assert_eq!((first.unwrap().0.join(" "), api.requests().len()), ("1|c1|2.0 1|c1|2.0".to_owned(), 2 + 6));
}

#[tokio::test]
async fn a_server_that_is_down_is_not_sent_the_whole_chunk() {
    let api = MockApi::start(|_| Reply::status(500));
    let failure = run(&*enrich(&declare(api.url(), ""), "concurrency: 2"), &tolerant(2), ids(0..1000))
        .await
        .unwrap_err();
    assert_eq!(failure.kind, Kind::Row);
    assert_mentions(failure, &["api GET /stores/", "500", "tried 3 times", "on_error: skip"]);
    assert!(api.requests().len() <= 8 * 3, "{} calls", api.requests().len());
}

#[tokio::test]
async fn a_chunk_that_cannot_commit_stops_calling() {
    let api = MockApi::start(|_| Reply::status(404));
    let (_, bad) =
        run(&*enrich(&declare(api.url(), ""), "concurrency: 2"), &gated(2).0, ids(0..1000)).await.unwrap();
    assert_eq!((bad.len(), api.requests().len()), (4, 4));
}

#[tokio::test]
async fn a_name_that_is_no_column_is_refused_with_no_rows() {
    let api = MockApi::start(store);
    let processor = enrich(&declare(api.url(), ""), "");
    let failure = run(&*processor, &tolerant(1), rows([("ids", text([""; 0]))])).await.unwrap_err();
    assert_mentions(failure, &["`id`", "did you mean `ids`"]);
}

//! Paging, restarts and replies that are wrong.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use arrow_array::cast::AsArray;
use batchline_api::{Cut, Cx, Failure, Json, Kind, Read, Source};
use batchline_connectors::http;
use batchline_testkit::{MockApi, Reply, Request, eventually};
use futures::StreamExt;
use serde_json::json;

use super::{declare, gated};
use crate::{assert_mentions, build};

fn reader(url: &str, options: &str) -> Box<dyn Source> {
    build(http::reader, &declare(url, ""), &format!("{{ {options} }}")).unwrap()
}

#[derive(Default)]
struct Walked {
    chunks: Vec<(String, Read)>,
    cursor: Option<Json>,
    failure: Option<Failure>,
}

impl Walked {
    /// Each row's cells, joined by `|`.
    fn rows(&self) -> Vec<String> {
        let batches = self.chunks.iter().map(|(_, read)| &read.rows.batch);
        let rows = batches.flat_map(|batch| {
            (0..batch.num_rows()).map(|row| {
                batch
                    .columns()
                    .iter()
                    .map(|it| it.as_string::<i32>().value(row))
                    .collect::<Vec<_>>()
                    .join("|")
            })
        });
        rows.collect()
    }
}

async fn walk(source: &dyn Source, cx: &Cx, cursor: Option<Json>) -> Walked {
    let (spec, mut walked) = (source.survey(cx).await.unwrap().partitions.remove(0).spec, Walked::default());
    let mut cuts = source.split(cx, spec.clone(), cursor);
    while let Some(cut) = cuts.next().await {
        match cut {
            Ok(Cut::Carried(chunk, bytes)) => {
                walked.chunks.push((chunk.place, source.unpack(cx, &spec, &chunk.bounds, bytes).unwrap()));
            }
            Ok(Cut::Cursor(cursor)) => walked.cursor = Some(cursor),
            Ok(other) => panic!("{other:?}"),
            Err(failure) => walked.failure = Some(failure),
        }
    }
    walked
}

fn number(request: &Request) -> u64 {
    request.query("p").map_or(1, |text| text.parse().unwrap())
}

fn numbers(last: u64) -> Vec<String> {
    (1..=last).map(|id| id.to_string()).collect()
}

#[tokio::test]
async fn every_kind_of_paging_goes_on_from_the_page_that_failed() {
    for paginate in [
        "{ page: p }",
        "{ page: p, pages: /pages }",
        "{ offset: p, from: 1 }",
        "{ cursor: p, next: /cursor }",
        "{ link: /link }",
        "link",
    ] {
        let is_down = Arc::new(AtomicBool::new(true));
        let seen_down = is_down.clone();
        let api = MockApi::start(move |request| {
            assert_eq!(request.target.matches("key=secret").count(), 1);
            let page = number(request);
            let next = format!("?key=secret&a=1,2&p={}", page + 1);
            let reply = |cursor: Json, link: &str| {
                Reply::json(json!({ "items": [{ "id": page }], "pages": 5, "cursor": cursor, "link": link }))
            };
            match page {
                3 if seen_down.load(SeqCst) => Reply::status(500),
                ..5 => reply(json!(page + 1), &next).header("link", "</a>; rel=first").header(
                    "link",
                    format!(r#"</b>; title="\", <c>; rel=next"; rel=prev, <{next}>; REL="last next""#),
                ),
                5 => reply(Json::Null, ""),
                _ => Reply::json(json!({ "items": [] })),
            }
        });
        let url = format!("{}?key=secret", api.url());
        let (source, cx) = (reader(&url, &format!("items: /items, paginate: {paginate}")), gated(4).0);
        let first = walk(&*source, &cx, None).await;
        assert_eq!(first.rows(), ["1", "2"], "{paginate}");
        let (failure, cursor) = (first.failure.unwrap(), first.cursor.unwrap());
        assert_eq!((failure.kind, failure.place.as_deref()), (Kind::Row, Some("api page 3")));
        assert!(!cursor.to_string().contains("secret"), "{cursor}");
        is_down.store(false, SeqCst);
        let second = walk(&*source, &cx, Some(cursor)).await;
        assert_eq!((second.rows().join(" "), second.chunks.len(), second.failure), ("3 4 5".into(), 3, None));
        assert_eq!(api.requests().iter().filter(|request| number(request) < 3).count(), 2);
    }
}

#[tokio::test]
async fn counted_pages_are_fetched_together_a_few_ahead_and_cut_in_order() {
    let together = Arc::new(tokio::sync::Barrier::new(3));
    let api = MockApi::start(move |request| {
        let (page, together) = (number(request), together.clone());
        // The count grows while the pages are read.
        let reply =
            Reply::json(json!({ "items": [{ "id": page }], "pages": if page < 9 { 20 } else { 22 } }));
        let reply = reply.when(async move {
            if (2..5).contains(&page) {
                together.wait().await;
            }
        });
        reply.after(Duration::from_millis(page % 3 * 3))
    });
    let source = reader(api.url(), "items: /items, concurrency: 3, paginate: { page: p, pages: /pages }");
    let (cx, gate) = gated(3);
    let mut cuts = source.split(&cx, json!("api"), None);
    assert_eq!(cuts.by_ref().take(4).count().await, 4);
    let is_idle = || api.requests().len() == 7 && gate.places.available_permits() == 3;
    eventually("the pages ahead to arrive while no cut is taken", async || is_idle().then_some(())).await;
    assert_eq!(*gate.permits.lock().unwrap(), 7);
    assert_eq!(walk(&*source, &cx, None).await.rows(), numbers(22));
    assert_eq!(api.most_at_once(), 3);
}

#[tokio::test]
async fn a_loop_is_an_error_before_any_row_repeats_and_at_each_restart() {
    for (last, back_to) in [(2, 2), (7, 3), (40, 2), (6, 1)] {
        let api = MockApi::start(move |request| {
            let page = number(request);
            Reply::json(
                json!({ "items": [{ "id": page }], "next": if page == last { back_to } else { page + 1 } }),
            )
        });
        let (source, cx) =
            (reader(api.url(), "items: /items, paginate: { cursor: p, next: /next }"), gated(1).0);
        let first = walk(&*source, &cx, None).await;
        assert_eq!(first.rows(), numbers(if back_to == 1 { last } else { last - 1 }));
        let second = walk(&*source, &cx, first.cursor).await;
        assert!(second.chunks.is_empty() && first.failure.is_some());
        assert_eq!(second.failure, first.failure);
    }
}

#[tokio::test]
async fn a_loop_is_found_though_the_splitter_restarts_at_every_page() {
    let api = MockApi::start(|request| Reply::json(json!({ "items": [], "next": number(request) % 11 + 1 })));
    let (source, cx) = (reader(api.url(), "items: /items, paginate: { cursor: p, next: /next }"), gated(1).0);
    let mut cursor = None;
    for _ in 0..11 {
        let Some(Ok(Cut::Cursor(next))) = source.split(&cx, json!("api"), cursor.clone()).next().await else {
            panic!("an empty page gives only a cursor");
        };
        cursor = Some(next);
    }
    let calls = api.requests().len();
    assert_mentions(walk(&*source, &cx, cursor).await.failure.unwrap(), &["loops"]);
    assert_eq!(api.requests().len(), calls + 1);
}

#[tokio::test]
async fn a_reply_that_is_wrong_fails_by_resource_and_page() {
    let other = MockApi::start(|_| Reply::json("[]"));
    let away = format!(r#"{{"items": [], "next": "{}"}}"#, other.url());
    let deep = format!(r#"{{"items": {}}}"#, "[".repeat(100_000));
    for (body, paginate, said) in [
        ("<p>Sign in</p>", "{ page: p }", ["api page 1", "not JSON", "Sign in"]),
        (r#"{"items": [{}]"#, "{ page: p, from: 0 }", ["api page 0", "not JSON", "the end"]),
        (r#"{"error": "oops"}"#, "{ page: p }", ["api page 1", "no array at /items", "oops"]),
        (r#"{"items": null}"#, "link", ["api page 1", "no array at /items", "null"]),
        (&deep, "link", ["api page 1", "nested", "128"]),
        (r#"{"items": [{"id": 1}]}"#, "{ page: p }", ["api page 2", "same items", "`p`"]),
        (r#"{"items": [{"id": 1}]}"#, "{ offset: p }", ["api page 2", "same items", "`p`"]),
        (r#"{"items": []}"#, "{ page: p, pages: /n }", ["api page 1", "nothing at /n", "`pages`"]),
        (r#"{"items": [], "n": -1}"#, "{ page: p, pages: /n }", ["api page 1", "-1", "`pages`"]),
        (r#"{"items": [], "n": {}}"#, "{ cursor: p, next: /n }", ["api page 1", "/n", "not a string"]),
        (&away, "{ link: /next }", ["api page 1", "`next` link", "another origin"]),
    ] {
        let body = body.to_owned();
        let api = MockApi::start(move |_| Reply::json(&body));
        let source = reader(api.url(), &format!("items: /items, paginate: {paginate}"));
        let failure = walk(&*source, &gated(1).0, None).await.failure.unwrap();
        assert_eq!(failure.kind, Kind::Row);
        assert_mentions(failure, &said);
    }
    assert!(other.requests().is_empty());
}

#[tokio::test]
async fn a_large_page_is_cut_up_and_keeps_every_key_and_digit() {
    let api = MockApi::start(|request| match number(request) {
        1 => Reply::json("\u{feff}[{\"a\": 9007199254740993}, {\"a\": 0.10}, {\"b\": {\"c\": 1e400}}, 7]"),
        2 => Reply::json(r#"[{"d": "x"}]"#),
        _ => Reply::json("[]"),
    });
    let cx = Cx { chunk_rows: 2, ..gated(1).0 };
    let walked = walk(&*reader(api.url(), "paginate: { page: p }"), &cx, None).await;
    assert_eq!(walked.rows(), ["9007199254740993|", "0.10|", r#"|{"c": 1e400}"#, "||x"]);
    let (place, read) = &walked.chunks[1];
    assert_eq!(place, "api page 1 items 3-4");
    assert_eq!((read.place)(read.unreadable[0].row.origin), "api page 1 item 4");
}

#[test]
fn options_that_cannot_work_are_refused() {
    for (options, said) in [
        ("paginate: { page: p, offset: o }", "no kind of paging"),
        ("paginate: { cursor: c }", "no kind of paging"),
        ("paginate: links", "no kind of paging"),
        ("paginate: { page: p }, query: { p: 1 }", "both"),
        ("use: [api, api]", "each once"),
        ("use: []", "one or more"),
        ("use: [apy]", "did you mean `api`"),
        ("concurrency: 0", "from 1"),
    ] {
        let built = build(http::reader, &declare("http://localhost", ""), &format!("{{ {options} }}"));
        assert_mentions(built.err().unwrap(), &[said]);
    }
}

//! Retries, limits, redirects and credentials.

use std::{future::pending, time::Duration};

use batchline_api::{Cx, Kind, Result};
use batchline_connectors::http::{self, Address, Caller, Request, Server};
use batchline_testkit::{MockApi, Reply, eventually};

use super::{declare, gated};
use crate::assert_mentions;

fn caller(url: &str, more: &str) -> Caller {
    Caller::new(&declare(url, more).get::<Server>(None).unwrap(), 1, 1)
}

async fn get(caller: &Caller, cx: &Cx) -> Result<Vec<u8>> {
    let reply: http::Reply = caller.call(cx, &Request::get(Address::default())).await?;
    Ok(caller.accept(reply)?.body)
}

#[tokio::test]
async fn each_try_and_each_hop_takes_a_permit() {
    let api = MockApi::start(|request| match (request.path(), request.repeats) {
        ("/", _) => Reply::status(302).header("location", "/moved"),
        (_, 0) => Reply::status(500),
        (_, 1) => Reply::json("[1").cut_short(),
        _ => Reply::json("[1]"),
    });
    let (cx, gate) = gated(1);
    assert_eq!(get(&caller(api.url(), ""), &cx).await.unwrap(), b"[1]");
    assert_eq!(api.targets(), ["/", "/moved", "/moved", "/moved"]);
    assert_eq!((*gate.permits.lock().unwrap(), gate.pauses.lock().unwrap().len()), (4, 0));
}

#[tokio::test]
async fn a_busy_server_holds_everyone_off_and_the_wait_keeps_no_permit() {
    for (status, after, seconds) in
        [(429, "7", 7), (503, "Sun, 06 Nov 1994 08:50:00 GMT", 60), (429, "99999999999999999999999", 900)]
    {
        let api = MockApi::start(move |_| {
            Reply::status(status).header("retry-after", after).header("date", "Sun, 06 Nov 1994 08:49:00 GMT")
        });
        let ((cx, gate), caller) = (gated(1), caller(api.url(), ""));
        let paused = eventually("a pause", async || gate.pauses.lock().unwrap().first().copied());
        tokio::select! {
            ended = get(&caller, &cx) => panic!("{ended:?}"),
            pause = paused => assert_eq!(pause, Duration::from_secs(seconds)),
        }
        assert_eq!(api.requests().len(), 1);
    }
    let api =
        MockApi::start(|request| Reply::status(429).header("retry-after", [600, 0][request.repeats.min(1)]));
    let ((cx, gate), caller) = (gated(1), caller(api.url(), ""));
    let other = async {
        eventually("a pause", async || gate.pauses.lock().unwrap().first().copied()).await;
        gate.places.available_permits()
    };
    tokio::select! {
        ended = get(&caller, &cx) => panic!("{ended:?}"),
        free = other => assert_eq!(free, 1),
    }
}

#[tokio::test]
async fn only_what_may_pass_is_tried_again() {
    for (status, kind, tries, pauses) in [
        (500, Kind::Row, 3, 0),
        (503, Kind::Row, 3, 0),
        (429, Kind::Row, 3, 2),
        (404, Kind::Row, 1, 0),
        (401, Kind::Fatal, 1, 0),
        (403, Kind::Fatal, 1, 0),
    ] {
        let api =
            MockApi::start(move |_| Reply::status(status).header("retry-after", "soon").body("not now"));
        let (cx, gate) = gated(1);
        let failure = get(&caller(api.url(), ""), &cx).await.unwrap_err();
        assert_eq!(
            (failure.kind, api.requests().len(), gate.pauses.lock().unwrap().len()),
            (kind, tries, pauses)
        );
        assert_mentions(failure, &[&status.to_string(), "not now"]);
    }
}

#[tokio::test]
async fn a_slow_or_large_reply_is_refused() {
    let cx = gated(1).0;
    let slow = MockApi::start(|_| Reply::json("[]").when(pending()));
    assert_mentions(get(&caller(slow.url(), "timeout: 20ms"), &cx).await.unwrap_err(), &["20ms", "3 times"]);
    for has_length in [true, false] {
        let large = MockApi::start(move |_| {
            let reply = Reply::json(" ".repeat(1025));
            if has_length { reply } else { reply.cut_short() }
        });
        let failure = get(&caller(large.url(), "reply_limit: 1KB"), &cx).await.unwrap_err();
        assert_mentions(failure, &["larger than 1KB", "reply_limit"]);
        assert_eq!(large.requests().len(), 1);
    }
}

#[tokio::test]
async fn a_redirect_neither_leaves_the_origin_nor_loops_nor_drops_a_write() {
    let (cx, other) = (gated(1).0, MockApi::start(|_| Reply::json("[]")));
    let elsewhere = other.url().to_owned();
    for (location, said) in [
        (&*elsewhere, "another origin"),
        (&elsewhere["http:".len()..], "another origin"),
        ("/", "more than 5"),
    ] {
        let location = location.to_owned();
        let api = MockApi::start(move |_| Reply::status(307).header("location", &location));
        assert_mentions(get(&caller(api.url(), ""), &cx).await.unwrap_err(), &[said]);
    }
    assert!(other.requests().is_empty());
    let api = MockApi::start(|_| Reply::status(302).header("location", "/moved"));
    let post = Request { method: "POST".parse().unwrap(), ..Request::get(Address::default()) };
    assert_mentions(caller(api.url(), "").call(&cx, &post).await.err().unwrap(), &["302"]);
    assert_eq!(api.targets(), ["/"]);
}

#[tokio::test]
async fn credentials_are_sent_and_never_quoted() {
    let api = MockApi::start(|request| {
        let [login, token] = ["authorization", "x-token"].map(|name| request.header(name).unwrap());
        Reply::status(400).body(format!("{} {login} {} pass!word", request.target, &token["Bearer ".len()..]))
    });
    let url = api.url().replace("//", "//user:pass%21word@") + "/v1?key=query-secret";
    let failure =
        get(&caller(&url, "headers: { X-Token: Bearer header-secret }"), &gated(1).0).await.unwrap_err();
    assert_eq!(failure.message, r#"the server answered 400 Bad Request: "/v1?key=*** *** *** ***""#);
    assert_eq!(api.requests()[0].header("authorization"), Some("Basic dXNlcjpwYXNzIXdvcmQ="));
    assert_eq!(api.targets(), ["/v1?key=query-secret"]);
}

#[test]
fn a_wrong_resource_is_refused_without_its_secrets() {
    for (url, more, said) in [
        ("ftp://user:secret@localhost", "", "not valid"),
        ("http://user:1#secret@localhost", "", "not valid"),
        ("http://localhost", r#"headers: { A: "secret\r\nB: 1" }"#, "line break"),
        ("http://localhost", "headers: { 'A secret': b }", "name of a header"),
        ("http://localhost", "reply_limit: 9999MB", "256MB"),
        ("http://localhost", "timeout: 0s", "more than 0"),
    ] {
        let failure = declare(url, more).get::<Server>(None).err().unwrap().to_string();
        assert!(failure.contains(said) && !failure.contains("secret"), "{failure}");
    }
}

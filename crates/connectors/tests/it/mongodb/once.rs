//! Every row once, whichever attempts die or come late.

use std::sync::Arc;

use batchline_api::{BadRow, Begun, Cx, Key, Kind, Progress, Receipt, Rows, Sink};
use batchline_testkit::{Mongo, Tap};
use bson::{Document, doc};
use uuid::Uuid;

use super::Docs;
use crate::postgres::fixture::{commit, fresh, origins, receipt, rows, text, tolerant, typed};

fn again(cx: &Cx) -> Cx {
    Cx { claim: Uuid::new_v4(), ..cx.clone() }
}

fn restarted(cx: &Cx) -> Cx {
    Cx { epoch: cx.epoch + 1, ..again(cx) }
}

fn values(values: &str) -> Rows {
    rows([("v", text(values.split(' ')))])
}

fn keyed(ids: &[i32], values: &str) -> Rows {
    rows([("_id", typed("integer", ids)), ("v", text(values.split(' ')))])
}

async fn abandon(writer: &dyn Sink, cx: &Cx, key: Key, rows: &Rows) -> Vec<BadRow> {
    fresh(writer, cx, key).await.write(cx, rows).await.unwrap()
}

async fn one_attempt_commits(docs: Docs) {
    let first = tolerant();
    let (writer, second) = (docs.writer("", &first).await, again(&first));
    let mut slow = fresh(&*writer, &first, 0).await;
    slow.write(&first, &values("a a wrong")).await.unwrap();
    assert_eq!(commit(&*writer, &second, 0, &values("a a")).await, []);
    assert_eq!(slow.commit(&first, &receipt(&first)).await.unwrap_err().kind, Kind::Lost);
    let Begun::Committed(found) = writer.begin(&again(&first), 0).await.unwrap() else {
        panic!("no receipt")
    };
    assert_eq!((*found, docs.show("v").await), (receipt(&second), "a a".to_owned()));

    let closing = restarted(&first);
    assert_eq!(writer.fence(&closing, &[0, 1]).await.unwrap(), [(0, receipt(&second))]);
    writer.finish(&closing).await.unwrap();
    assert_eq!(
        docs.database.collection::<Document>("batchline_ledger").count_documents(doc! {}).await.unwrap(),
        1
    );
    assert_eq!(writer.begin(&first, 0).await.err().unwrap().kind, Kind::Lost);
    assert!(writer.knows(&closing, first.step_run).await.unwrap());
    assert!(!writer.knows(&closing, Uuid::new_v4()).await.unwrap());
    assert_eq!(docs.show("v").await, "a a");
}

#[tokio::test]
async fn one_attempt_commits_on_a_standalone_server_and_on_a_replica_set() {
    let Some(docs) = Docs::new().await else { return };
    one_attempt_commits(docs).await;
    let set = Mongo::replica_set().await;
    one_attempt_commits(Docs::on(&set, &set.url()).await).await;
    super::resource::assert_no_lag(&set).await;
}

#[tokio::test]
async fn a_fence_removes_what_did_not_commit_and_nothing_else() {
    let Some(docs) = Docs::new().await else { return };
    docs.c().insert_one(doc! { "_id": 2, "v": "before" }).await.unwrap();
    let cx = tolerant();
    let writer = docs.writer("", &cx).await;
    commit(&*writer, &cx, 0, &keyed(&[1], "committed")).await;
    let next = Cx { chunk: 1, ..cx.clone() };
    let bad = abandon(&*writer, &next, 1, &keyed(&[1, 2, 3, 4], "committed before c d")).await;
    assert_eq!(origins(&bad), [0, 1]);
    abandon(&*writer, &Cx { chunk: 2, ..cx.clone() }, 2, &values("x y")).await;
    docs.c().replace_one(doc! { "_id": 4 }, doc! { "v": "theirs" }).await.unwrap();
    writer.fence(&restarted(&cx), &[]).await.unwrap();
    assert_eq!(docs.show("v").await, "committed before theirs");
}

#[tokio::test]
async fn a_second_attempt_refuses_the_same_duplicates_as_the_first() {
    let Some(docs) = Docs::new().await else { return };
    docs.c().insert_one(doc! { "_id": 2, "v": "b" }).await.unwrap();
    let (cx, written) = (tolerant(), keyed(&[1, 2, 1, 3, 3], "a b a c d"));
    let writer = docs.writer("", &cx).await;
    assert_eq!(origins(&abandon(&*writer, &cx, 0, &written).await), [1, 2, 4]);
    assert_eq!(origins(&commit(&*writer, &again(&cx), 0, &written).await), [1, 2, 4]);
    assert_eq!(docs.show("v").await, "a b c");
}

#[tokio::test]
async fn pieces_take_over_from_what_they_were_cut_from_and_not_from_each_other() {
    for (parent, written) in
        [(0, values("a b c d")), (7, values("a b c d")), (7, keyed(&[1, 2, 3, 4], "a b c d"))]
    {
        let Some(docs) = Docs::new().await else { return };
        let cx = Cx { identity: Some(Arc::new(|origin| u64::from(origin) * 1000)), ..tolerant() };
        let (writer, one, other) = (docs.writer("", &cx).await, again(&cx), again(&cx));
        abandon(&*writer, &cx, parent, &written).await;
        let giving_up = again(&cx);
        let divided = Receipt { progress: Progress::Divided, ..receipt(&giving_up) };
        fresh(&*writer, &giving_up, parent).await.commit(&giving_up, &divided).await.unwrap();
        assert_eq!(docs.show("v").await, "");
        // The origins of a piece that its source has cut begin at zero again.
        let other = Cx { identity: Some(Arc::new(|origin| u64::from(origin + 2) * 1000)), ..other };
        let second_half = Rows { origin: vec![0, 1].into(), ..written.slice(2, 2) };
        let mut running = fresh(&*writer, &one, 8).await;
        assert_eq!(running.write(&one, &written.slice(0, 2)).await.unwrap(), []);
        assert_eq!(commit(&*writer, &other, 9, &second_half).await, []);
        running.commit(&one, &receipt(&one)).await.unwrap();
        assert!(
            matches!(writer.begin(&again(&cx), parent).await, Ok(Begun::Committed(it)) if *it == divided)
        );
        writer.fence(&restarted(&cx), &[]).await.unwrap();
        assert_eq!(docs.show("v").await, "a b c d");
    }
}

async fn tapped() -> Option<(Docs, Tap)> {
    if Mongo::is_missing() {
        return None;
    }
    let (server, tap) = (Mongo::shared(), Tap::default());
    let port = tap.route(server.port(), 0).await;
    Some((Docs::on(server, &server.url().replace(&server.port().to_string(), &port.to_string())).await, tap))
}

#[tokio::test]
async fn an_insert_that_lands_after_its_step_has_ended_is_not_doubled_by_a_new_plan() {
    let Some((docs, tap)) = tapped().await else { return };
    let (cx, written) = (tolerant(), values("belated"));
    let (writer, caught) = (docs.writer("", &cx).await, tap.catch(&["belated"]));
    let replanned = Cx { chunk: 5, ..restarted(&cx) };
    let overtake = async {
        let _held = caught.await.unwrap();
        writer.fence(&replanned, &[]).await.unwrap();
        commit(&*writer, &replanned, 5, &written).await;
    };
    tokio::join!(abandon(&*writer, &cx, 0, &written), overtake);
    assert_eq!(docs.show("v").await, "belated belated");
    writer.fence(&restarted(&replanned), &[]).await.unwrap();
    assert_eq!(docs.show("v").await, "belated");
}

/// The first attempt's command is held on the wire until the second has committed.
async fn overtaken(options: &str, late: Rows, later: Rows) {
    let Some((docs, tap)) = tapped().await else { return };
    let cx = tolerant();
    let (writer, caught) = (docs.writer(options, &cx).await, tap.catch(&["belated"]));
    let mut slow = fresh(&*writer, &cx, 0).await;
    let overtake = async {
        let held = caught.await.unwrap();
        assert_eq!(commit(&*writer, &again(&cx), 0, &later).await, []);
        drop(held);
    };
    let (written, ()) = tokio::join!(slow.write(&cx, &late), overtake);
    assert!(matches!(written.unwrap_err().kind, Kind::Transient | Kind::Lost));
    assert_eq!(docs.show("v").await, "later");
}

#[tokio::test]
async fn a_late_attempt_overwrites_nothing() {
    tokio::join!(
        overtaken("upsert: [_id]", keyed(&[1, 2], "belated extra"), keyed(&[1], "later")),
        overtaken("", values("belated"), values("later")),
    );
}

//! The `files` tasklet in a bucket.

use batchline_api::Value;
use batchline_testkit::S3;

use super::{Inbox, assert_mentions, bucket::counting};

#[tokio::test]
async fn objects_of_any_size_move() {
    if S3::is_missing() {
        return;
    }
    let ((inbox, prefix), big) = (Inbox::in_bucket(&["a.csv", "c.txt", "d/e.csv"]), counting(9 << 20));
    prefix.put("big.csv", big.clone());
    prefix.put("empty.csv", "");
    assert_eq!(inbox.run("move: { from: '*.csv', to: 'done/{day}/' }").await, 3);
    assert_eq!(inbox.run("move: { from: c.txt, to: d/e.csv, overwrite: true }").await, 1);
    assert_eq!(inbox.run("move: { from: '*.xml', to: xml/, allow_empty: true }").await, 0);
    assert_eq!(prefix.paths(), ["d/e.csv", "done/02/a.csv", "done/02/big.csv", "done/02/empty.csv"]);
    assert_eq!(prefix.get("d/e.csv").unwrap(), b"c.txt");
    assert!(prefix.get("done/02/big.csv").unwrap() == big);
}

#[tokio::test]
async fn mistakes_are_refused_and_lose_nothing() {
    if S3::is_missing() {
        return;
    }
    let paths = ["a", "b", "x/a", "y/a"];
    let (inbox, prefix) = Inbox::in_bucket(&paths);
    for (options, part) in [
        ("move: { from: none, to: b }", "no file `none`"),
        ("move: { from: a, to: b }", "overwrite: true"),
        ("move: { from: a, to: x }", "`/` at its end"),
        ("move: { from: a, to: ., overwrite: true }", "`/` at its end"),
        ("move: { from: a, to: new/. }", "`/` at its end"),
        ("move: { from: a, to: ./, overwrite: true }", "same file"),
        ("move: { from: '*/a', to: z/ }", "both become"),
        ("move: { from: a, to: ../other/ }", "leaves its folder"),
        ("move: { from: x, to: z }", "is a folder"),
        ("delete: x", "is a folder"),
        ("delete: '../*/a'", "leaves its folder"),
    ] {
        inbox.refuses(options, part).await;
    }
    assert_eq!(prefix.paths(), paths);
    assert_eq!(paths.map(|path| prefix.get(path).unwrap()), paths.map(str::as_bytes));
}

#[tokio::test]
async fn a_repeated_move_leaves_what_came_since() {
    if S3::is_missing() {
        return;
    }
    let (inbox, prefix) = Inbox::in_bucket(&["copied", "moved", "replaced"]);
    let options = "move: { from: '*', to: done/ }";
    let (state, _) = inbox.again(options, None).await;
    prefix.put("done/copied", "copied");
    inbox.call(options, Some(&state)).await.unwrap();
    prefix.put("replaced", "the next delivery");
    prefix.put("late", "");
    for options in [options, "move: { from: '*', to: done/, overwrite: true }"] {
        assert_eq!(inbox.finish(options, Some(state.clone())).await.unwrap().written, 3);
    }
    assert_eq!(prefix.paths(), ["done/copied", "done/moved", "done/replaced", "late", "replaced"]);
    assert_eq!(prefix.get("done/replaced").unwrap(), b"replaced");
    prefix.delete("done/moved");
    assert_mentions(inbox.finish(options, Some(state)).await.unwrap_err(), &["`moved` is gone"]);
}

#[tokio::test]
async fn delete_takes_only_the_objects_that_it_listed() {
    if S3::is_missing() {
        return;
    }
    let ((inbox, prefix), options) =
        (Inbox::in_bucket(&["a.tmp", "b.tmp", "c.tmp/d", "e"]), "delete: '*.tmp'");
    let (state, _) = inbox.again(options, None).await;
    prefix.put("b.tmp", "other");
    let tally = inbox.finish(options, Some(state)).await.unwrap();
    assert_eq!((tally.read, tally.written, tally.filtered), (2, 1, 1));
    assert_eq!([inbox.run("delete: e").await, inbox.run("delete: none/a").await], [1, 0]);
    assert_eq!(prefix.paths(), ["b.tmp", "c.tmp/d"]);
}

#[tokio::test]
async fn a_wait_ends_once_the_objects_have_settled() {
    if S3::is_missing() {
        return;
    }
    let (inbox, prefix) = Inbox::in_bucket(&[]);
    let options = "wait_for: { path: 'in/{day}-*', stable_for: 50ms }";
    let (state, waiting) = inbox.again(options, None).await;
    assert_eq!(waiting.unwrap(), "the file in/02-*");
    prefix.put("in/02-a", "one");
    let (state, _) = inbox.again(options, Some(&state)).await;
    inbox.finish(options, Some(state.clone())).await.unwrap();
    prefix.put("in/02-a", "two");
    let (state, _) = inbox.again(options, Some(&state)).await;
    assert_eq!(
        inbox.finish(options, Some(state)).await.unwrap().totals["path"].value,
        Value::text("in/02-a")
    );
}

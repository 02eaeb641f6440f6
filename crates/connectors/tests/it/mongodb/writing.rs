use arrow_schema::Schema;
use batchline_api::{BadRow, Column, Rows, Type, with_key_part};
use bson::{DateTime, Decimal128, doc};

use super::Docs;
use crate::{
    assert_mentions,
    postgres::fixture::{commit, origins, rows, strict, text, tolerant, typed},
};

pub async fn load(docs: &Docs, options: &str, rows: &Rows) -> Vec<BadRow> {
    let cx = tolerant();
    commit(&*docs.writer(options, &cx).await, &cx, 0, rows).await
}

#[tokio::test]
async fn every_type_is_stored_exactly_by_insert_and_by_upsert() {
    for options in ["", "upsert: [_id]"] {
        let Some(docs) = Docs::new().await else { return };
        let written = rows([
            ("small", typed("smallint", ["-7"])),
            ("_id", typed("bigint", [i64::MAX])),
            ("price", typed("numeric(38,2)", ["-99999999999999999999999999999999.90"])),
            ("free", typed("numeric", ["0.00100"])),
            ("ratio", typed("real", ["0.5"])),
            ("on.day", typed("date", ["1969-12-31"])),
            ("on.time", typed("time", ["01:02:03.000004"])),
            ("at", typed("timestamptz", ["1969-12-31 23:59:59.999+00"])),
            ("ok", typed("boolean", ["~"])),
            ("note", text(["$x"])),
        ]);
        assert_eq!(load(&docs, options, &written).await, []);
        let decimal = |text: &str| text.parse::<Decimal128>().unwrap();
        let expected = doc! {
            "_id": i64::MAX, "small": -7, "price": decimal("-99999999999999999999999999999999.90"),
            "free": decimal("0.00100"), "ratio": 0.5,
            "on": { "day": DateTime::from_millis(-86_400_000), "time": "01:02:03.000004" },
            "at": DateTime::from_millis(-1), "ok": null, "note": "$x",
        };
        assert_eq!(docs.all().await, [expected]);
    }
}

#[tokio::test]
async fn a_value_that_would_change_is_a_bad_row() {
    let Some(docs) = Docs::new().await else { return };
    let long = format!("1.{}", "0".repeat(34));
    let written = rows([
        ("_id", typed("integer", ["1", "2", "3", "~", "5"])),
        ("fixed", typed("numeric(38,34)", [&long, "~", "~", "~", "~"])),
        ("free", typed("numeric", ["~", &long, "~", "~", "~"])),
        ("at", typed("timestamptz", ["~", "~", "1969-12-31 23:59:59.9999+00", "~", "~"])),
    ]);
    let bad = load(&docs, "", &written).await;
    assert_eq!(origins(&bad), [0, 1, 2, 3]);
    assert_mentions(&bad[1].reason, &["column free", "34 digits"]);
    assert_mentions(&bad[2].reason, &["column at", "timestamps: truncate"]);
    assert_eq!(load(&docs, "timestamps: truncate", &written.slice(2, 1)).await, []);
    assert_eq!(*docs.all().await[0].get_datetime("at").unwrap(), DateTime::from_millis(-1));
}

#[tokio::test]
async fn a_refused_document_is_one_bad_row() {
    for options in ["", "upsert: [_id]"] {
        let Some(docs) = Docs::new().await else { return };
        docs.run(doc! { "create": "c", "validator": { "mail": { "$ne": "banned" } } }).await;
        docs.unique_index("mail").await;
        let (huge, large) = ("x".repeat(16 << 20), "x".repeat(15 << 20));
        let written = rows([
            ("_id", typed("integer", 1..=6)),
            ("mail", text(["a", "banned", "a", "b", "c", "d"])),
            ("body", text(["", "", "", &huge, &large, ""])),
        ]);
        let bad = load(&docs, options, &written).await;
        assert_eq!((origins(&bad), docs.show("mail").await), (vec![1, 2, 3], "a c d".to_owned()));
        for (row, reason) in bad.iter().zip(["validation", "duplicate key", "16 MiB"]) {
            assert_mentions(&row.reason, &[reason]);
        }
    }
}

#[tokio::test]
async fn an_upsert_keeps_other_fields_and_the_last_row_wins() {
    let Some(docs) = Docs::new().await else { return };
    docs.unique_index("k").await;
    docs.c().insert_one(doc! { "_id": 1, "k": "a", "v": "old", "other": "kept" }).await.unwrap();
    let written = rows([("k", text(["a", "b", "~", "a", "b"])), ("v", text(1..=5))]);
    assert_eq!(origins(&load(&docs, "upsert: [k]", &written).await), [2]);
    assert_eq!([docs.show("v").await, docs.show("other").await], ["4 5", "kept -"]);
}

#[tokio::test]
async fn a_key_that_looks_like_an_operator_matches_nothing_else() {
    let Some(docs) = Docs::new().await else { return };
    docs.c().insert_one(doc! { "_id": 1, "v": "mine" }).await.unwrap();
    let written = rows([("_id", text([r#"{"$ne": null}"#, "2"])), ("v", text(["x", "y"]))]);
    for options in ["json: [_id]", "json: [_id]\nupsert: [_id]"] {
        assert_eq!(origins(&load(&docs, options, &written).await), [0]);
        assert_eq!(docs.show("v").await, "mine y");
    }
}

#[tokio::test]
async fn opening_refuses_what_cannot_be_written_and_orders_only_what_can_collide() {
    let Some(docs) = Docs::new().await else { return };
    let cx = strict();
    let open =
        async |options, rows: &Rows| docs.writer(options, &cx).await.open(&cx, &[rows.batch.schema()]).await;
    let plain = rows([("k", typed("integer", [3, 9]))]);
    assert_mentions(open("upsert: [k]", &plain).await.unwrap_err(), &["no unique index", "createIndex"]);
    assert_mentions(open("upsert: [key]", &plain).await.unwrap_err(), &["no column `key`"]);
    assert_mentions(open("", &rows([("$set", text([1]))])).await.unwrap_err(), &["$set", "rename"]);
    assert_mentions(open("", &rows([("a", text([1])), ("a.b", text([1]))])).await.unwrap_err(), &["a.b"]);
    assert!(!open("", &plain).await.unwrap().ordered);
    docs.unique_index("k").await;
    assert!(open("upsert: [k]", &plain).await.unwrap().ordered);
    assert_eq!(docs.writer("upsert: [k]", &cx).await.key_span(&cx, &plain).await.unwrap(), Some((3, 9)));
    let marked = plain.columns().map(|(field, array)| (with_key_part((*field).clone(), 0, 1).into(), array));
    assert!(
        !open("upsert: [k]", &Rows::from_columns(plain.origin.clone(), marked).unwrap())
            .await
            .unwrap()
            .ordered
    );
}

#[tokio::test]
async fn no_number_in_json_is_rounded() {
    let (whole, fraction) = ("12345678901234567890123", "0.12345678901234567890123");
    let good = format!(
        r#"{{"n": [{whole}, {fraction}, 1e400, -1.50, 2.2250738585072011e-308, 0.9163453718085519, 7, "\"0.5"]}}"#
    );
    let long = format!("0.{}", "1".repeat(35));
    let bad = [&long, "1e-9999", "1.25e-32768", "10e32767", "1e99999", "01.5"]
        .map(|it| format!(r#"{{"n": {it}}}"#));
    let written = rows([("j", text([good].into_iter().chain(bad)))]);
    let decimal = |text: &str| text.parse::<Decimal128>().unwrap();
    let expected = doc! { "n": [
        decimal(whole), decimal(fraction), decimal("1e400"), -1.5, decimal("2.2250738585072011e-308"), 0.9163453718085519, 7, "\"0.5",
    ] };
    for (options, expected) in [("json: [j]", doc! { "j": &expected }), ("spread: j", expected)] {
        let Some(docs) = Docs::new().await else { return };
        assert_eq!(origins(&load(&docs, options, &written).await), [1, 2, 3, 4, 5, 6]);
        let mut stored = docs.all().await.remove(0);
        stored.remove("_id");
        assert_eq!(stored, expected);
    }
}

#[tokio::test]
async fn spread_fields_merge_with_nested_columns_or_make_a_bad_row() {
    let more =
        [r#"{"address": {"city": "lost", "zip": 1}, "x": 2}"#, r#"{"address": "text"}"#, r#"{"a.b": 3}"#];
    let written =
        rows([("_id", typed("integer", 1..=3)), ("address.city", text(["c"; 3])), ("more", text(more))]);
    let merged = doc! { "_id": 1, "address": { "city": "c", "zip": 1 }, "x": 2 };
    let dotted = doc! { "_id": 3, "address": { "city": "c" }, "a.b": 3 };
    for (options, bad, stored) in [
        ("spread: more", vec![1], vec![merged.clone(), dotted]),
        ("spread: more\nupsert: [_id]", vec![1, 2], vec![merged]),
    ] {
        let Some(docs) = Docs::new().await else { return };
        assert_eq!((origins(&load(&docs, options, &written).await), docs.all().await), (bad, stored));
    }
}

#[tokio::test]
async fn a_unique_key_of_times_may_repeat_once_it_is_truncated() {
    let Some(docs) = Docs::new().await else { return };
    let (cx, field) = (strict(), with_key_part(Column::field("_id", Type::Timestamptz), 0, 1));
    let schemas = [Schema::new(vec![field]).into()];
    for (options, ordered) in [
        ("upsert: [_id]", false),
        ("upsert: [_id]\ntimestamps: truncate", true),
        ("timestamps: truncate", true),
    ] {
        assert_eq!(
            docs.writer(options, &cx).await.open(&cx, &schemas).await.unwrap().ordered,
            ordered,
            "{options}"
        );
    }
}

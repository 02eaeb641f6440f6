//! What the writer makes of a table before any row moves.

use batchline_api::{Cx, Result, Rows, Terms};
use batchline_connectors::postgres;

use super::fixture::*;

async fn open(db: &Db, cx: &Cx, options: &str, rows: &Rows) -> Result<Terms> {
    db.build(postgres::writer, options)?.open(cx, &[rows.batch.schema()]).await
}

#[tokio::test]
async fn refuses_what_cannot_be_written() {
    let db = Db::new(
        "CREATE TABLE orders (id int NOT NULL, note text, twice int GENERATED ALWAYS AS (id * 2) STORED,
                              ab int, a_b int);
         CREATE VIEW seen AS TABLE orders",
    )
    .await;
    let with = |name| rows([("id", text([1])), (name, text([1]))]);
    for (table, rows, expected) in [
        ("order", ids([1]), "did you mean `orders`?"),
        ("orders; DROP TABLE orders", ids([1]), "is not the name of a table"),
        ("seen", ids([1]), "is not a table"),
        ("orders", with("notes"), "`drop` it, or `rename` it: did you mean `note`?"),
        ("orders", with("twice"), "is generated"),
        ("orders", with("A B"), "could mean `ab` or `a_b`"),
        ("orders", with("ID"), "would both be written"),
        ("orders", rows([("note", text([1]))]), "`id` of public.orders is NOT NULL"),
        ("orders", rows([("id", typed("date", ["2026-01-01"]))]), "is integer, to which date cannot"),
    ] {
        let failure = open(&db, &strict(), &format!("\ntable: {table}"), &rows).await.unwrap_err();
        assert!(failure.to_string().contains(expected) && failure.line == Some(2), "{failure}");
    }
    open(&db, &strict(), "{ table: orders, columns: [id] }", &with("notes")).await.unwrap();
    let tenant = db.as_new_role("tenant").await;
    let refusal = async || open(&tenant, &strict(), "table: orders", &ids([1])).await.unwrap_err().message;
    assert!(refusal().await.contains("permission denied"));
    db.run("GRANT ALL ON orders TO tenant; ALTER TABLE orders ENABLE ROW LEVEL SECURITY").await;
    open(&tenant, &strict(), "table: orders", &ids([1])).await.unwrap();
}

#[tokio::test]
async fn awkward_names_stay_names() {
    let db = Db::new(
        r#"CREATE SCHEMA "Sales Data"; CREATE TABLE "Sales Data"."order" ();
           CREATE TABLE "Sales Data"."Order" ("ID" int PRIMARY KEY, id int, "size 5""" text CHECK ("size 5""" > ''),
                                              "주문'일" date, store_id int, serial int GENERATED ALWAYS AS IDENTITY)"#,
    )
    .await;
    let (cx, table) = (tolerant(), r#""Sales Data"."Order""#);
    let chunk = rows([
        ("id", text([1, 1, 1])),
        ("ID", text([2, 2, 3])),
        ("size 5\"", text(["s", "s", ""])),
        ("주문'일", text(["2024-01-02"; 3])),
        ("Store ID", text([3; 3])),
    ]);
    assert_eq!(origins(&commit(&*db.writer(table, &cx).await, &cx, 0, &chunk).await), [1, 2]);
    assert_eq!(
        db.show(&format!("SELECT to_jsonb(o) - 'serial' FROM {table} o")).await,
        r#"{"ID": 2, "id": 1, "size 5\"": "s", "store_id": 3, "주문'일": "2024-01-02"}"#
    );
}

#[tokio::test]
async fn order_matters_only_where_rows_can_collide() {
    let db = Db::new(
        "CREATE TABLE heap (id int, n serial PRIMARY KEY);
         CREATE TABLE keyed (id int PRIMARY KEY);
         CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY HASH (id);
         CREATE TABLE part PARTITION OF parted FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         CREATE TABLE twice (id int PRIMARY KEY); CREATE UNIQUE INDEX ON twice (abs(id));
         CREATE TABLE apart (id int, EXCLUDE USING gist (int4range(id, id + 5) WITH &&));
         CREATE TABLE tree (id int PRIMARY KEY, parent int REFERENCES tree)",
    )
    .await;
    let chunk = rows([("id", text(["7", "~", "-3", "x"]))]);
    for (table, when_strict, when_tolerant, span) in [
        ("heap", false, false, None),
        ("keyed", false, true, Some((-3, 7))),
        ("parted", false, true, Some((-3, 7))),
        ("twice", false, true, None),
        ("apart", false, true, None),
        ("tree", true, true, None),
    ] {
        for (cx, ordered) in [(strict(), when_strict), (tolerant(), when_tolerant)] {
            assert_eq!(
                open(&db, &cx, &format!("table: {table}"), &chunk).await.unwrap().ordered,
                ordered,
                "{table}"
            );
        }
        let writer = db.writer(table, &strict()).await;
        assert_eq!(writer.key_span(&tolerant(), &chunk).await.unwrap(), span, "{table}");
    }
}

#[tokio::test]
async fn follows_a_column_whose_type_changes() {
    let (db, cx) = (Db::new("CREATE TABLE t (id bigint)").await, strict());
    let writer = db.writer("t", &cx).await;
    commit(&*writer, &cx, 0, &ids([1])).await;
    db.run("ALTER TABLE t ALTER id TYPE double precision").await;
    commit(&*writer, &cx, 1, &ids([2])).await;
    assert_eq!(db.show("TABLE t").await, "1 2");
}

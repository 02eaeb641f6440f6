//! When the writer lets chunks commit out of order.

use std::sync::Arc;

use batchline_api::{Column, Component, Node, Registry, Resources, Rows, Setup, with_key_part};
use batchline_connectors::postgres;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::fixture::*;

const CASELESS: &str = "CREATE EXTENSION citext; CREATE DOMAIN short AS varchar(3);
    CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level2', deterministic = false)";

/// No rows, from a source whose unique key is the first `parts` of `a` and `b`.
fn keyed(ty: &str, parts: usize) -> Rows {
    let none = || typed(ty, [""; 0]);
    let columns = ["a", "b", "n"].into_iter().enumerate().map(|(at, name)| {
        let field = Column::field(name, none().ty);
        (Arc::new(if at < parts { with_key_part(field, at, parts) } else { field }), none().array)
    });
    Rows::from_columns(ids([]).origin, columns).unwrap()
}

async fn is_ordered(db: &Db, mode: &str, rows: &Rows) -> bool {
    let writer = db.build(postgres::writer, &format!("{{ table: t, {mode} }}")).unwrap();
    writer.open(&strict(), &[rows.batch.schema()]).await.unwrap().ordered
}

#[tokio::test]
async fn a_unique_source_key_is_ordered_where_conversion_can_merge_two() {
    let db = Db::new(CASELESS).await;
    for (source, apart, merged) in [
        ("bigint", "int; numeric; numeric(9,2); text", "real; double precision; numeric(9,-2)"),
        ("numeric(9,2)", "numeric(9,2); numeric(12,3); numeric", "numeric(9,1); bigint; real"),
        ("numeric", "numeric", "numeric(9,2); numeric(50,2); bigint"),
        ("double precision", "double precision", "real; numeric; bigint"),
        ("timestamp", "timestamp; timestamp(6)", "timestamp(0); timestamptz; date; time"),
        ("timestamptz", "timestamptz", "timestamptz(3); timestamp"),
        ("text", "text; varchar", "int; numeric; uuid; jsonb; inet; name"),
        ("text", "text COLLATE \"C\"", "char(3); bpchar; varchar(3); short; citext; text COLLATE caseless"),
    ] {
        let targets = |list: &'static str, ordered| list.split("; ").map(move |target| (target, ordered));
        for (target, ordered) in targets(apart, false).chain(targets(merged, true)) {
            db.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (a {target} UNIQUE, b text, n text)"))
                .await;
            for mode in ["upsert: [a]", "update: [a]"] {
                assert_eq!(
                    is_ordered(&db, mode, &keyed(source, 1)).await,
                    ordered,
                    "{source} to {target}, {mode}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_unique_source_key_is_ordered_unless_all_of_it_arrives_unchanged() {
    let db = Db::new("CREATE TABLE t (a int, b int, n int, PRIMARY KEY (a, b))").await;
    let mut registry = Registry::new(Arc::new(batchline_expr::Sql));
    batchline_expr::register(&mut registry);
    for (processor, options, ordered) in [
        ("set", "n: a + 1", false),
        ("set", "{ n: a, a: b, b: n }", false),
        ("set", "a: a / 2", true),
        ("set", "b: a", true),
        ("set", "b: n", true),
        ("set", "{ n: a, a: n / 2 }", true),
        ("rename", "{ a: b, b: a }", false),
        ("rename", "{ a: n, n: a }", true),
    ] {
        let component =
            Component { kind: processor.to_owned(), line: 1, options: Node::parse(options).unwrap() };
        let built =
            registry.processor(&component, &Setup { resources: &Resources::default(), known: None }).unwrap();
        let rows = built.process(&strict(), keyed("integer", 2)).await.unwrap().rows;
        for mode in ["upsert: [a, b]", "ignore_duplicates: [a, b]", "update: [a, b]"] {
            assert_eq!(is_ordered(&db, mode, &rows).await, ordered, "{processor}: {options}, {mode}");
        }
    }
    let rows = keyed("integer", 2);
    assert!(is_ordered(&db, "update: [a], columns: [n]", &rows).await);
    db.run("CREATE UNIQUE INDEX ON t (n)").await;
    assert!(is_ordered(&db, "upsert: [a, b]", &rows).await);
    assert!(!is_ordered(&db, "upsert: [a, b], columns: [a]", &rows).await);
}

#[tokio::test]
async fn an_update_that_moves_its_own_key_is_ordered_whatever_the_keys() {
    let db =
        Db::new("CREATE TABLE t (n int, a int GENERATED ALWAYS AS (n + 1) STORED); INSERT INTO t VALUES (0)")
            .await;
    assert!(is_ordered(&db, "update: [a], columns: [n]", &keyed("integer", 1)).await);
    let chunk = rows([("a", text([1, 2])), ("n", text([1, 7]))]);
    assert_eq!(origins(&db.write("{ table: t, update: [a] }", &strict(), &chunk).await), [0; 0]);
    assert_eq!(db.show("TABLE t").await, "7");
}

fn word(random: &mut StdRng) -> String {
    let stem = ["a", "A", "é", "e\u{301}", "É", "ab", "aB"].choose(random).unwrap();
    format!("{stem}{}", " ".repeat(random.random_range(0..4)))
}

fn uuid(random: &mut StdRng) -> String {
    let uuid =
        uuid::Uuid::from_u128(*[0xa << 124, 0xab << 56, 0xf << 124, 0x7c << 120].choose(random).unwrap());
    let spellings = [uuid.to_string(), uuid.simple().to_string(), uuid.braced().to_string()];
    let text = spellings.choose(random).unwrap();
    if random.random() { text.to_uppercase() } else { text.clone() }
}

fn decimal(random: &mut StdRng) -> String {
    let digits =
        ["0", "0.004", "0.95", "0.999", "1", "01.0", "1.00", "1.04", "1.5", "2"].choose(random).unwrap();
    format!("{}{digits}", if random.random() { "-" } else { "" })
}

/// Chunks of one step may differ in their types, so each draws its own.
#[tokio::test]
async fn chunks_with_keys_that_postgres_holds_equal_overlap() {
    const CHUNKS: usize = 40;
    let (db, cx, mut random) = (Db::new(CASELESS).await, strict(), StdRng::seed_from_u64(6));
    let numbers = ["text", "numeric", "numeric(9,1)", "numeric(9,3)", "double precision"];
    for (targets, sources, key, some_are_apart) in [
        ("text; varchar(2); char(4); bpchar; short", &["text"][..], word as fn(&mut StdRng) -> String, true),
        ("citext; text COLLATE caseless; char(4) COLLATE caseless", &["text"], word, false),
        ("uuid", &["text"], uuid, true),
        ("numeric(9,0); numeric(9,1); numeric(9,2); numeric(20,5)", &numbers, decimal, true),
        ("int", &numbers[1..], decimal, true),
        ("numeric; numeric(9,-1); real", &numbers, decimal, false),
    ] {
        for target in targets.split("; ") {
            db.run(&format!(
                "DROP TABLE IF EXISTS t, seen; CREATE TABLE t (k {target} UNIQUE, chunk int);
                 CREATE TABLE seen (LIKE t)"
            ))
            .await;
            let cx = batchline_api::Cx { step_run: uuid::Uuid::new_v4(), ..cx.clone() };
            let writer = db.build(postgres::writer, "{ table: t, upsert: [k] }").unwrap();
            let (witness, mut spans) = (db.writer("seen", &cx).await, Vec::new());
            for chunk in 0..CHUNKS {
                let keys: Vec<_> = (0..random.random_range(1..3)).map(|_| key(&mut random)).collect();
                let number = text(vec![chunk; keys.len()]);
                let rows =
                    rows([("k", typed(sources.choose(&mut random).unwrap(), keys)), ("chunk", number)]);
                spans.push(writer.key_span(&cx, &rows).await.unwrap().unwrap_or((i64::MIN, i64::MAX)));
                assert_eq!(origins(&commit(&*witness, &cx, chunk as _, &rows).await), [0; 0]);
            }
            let pairs = (0..CHUNKS).flat_map(|one| (0..CHUNKS).map(move |other| [one, other]));
            let apart: Vec<_> = pairs.filter(|&[one, other]| spans[one].1 < spans[other].0).collect();
            let meeting = db.column("SELECT ARRAY[a.chunk, b.chunk] FROM seen a JOIN seen b USING (k) WHERE a.chunk <> b.chunk").await;
            assert!(!meeting.is_empty(), "{target}");
            assert_eq!(!apart.is_empty(), some_are_apart, "{target}");
            for [one, other] in apart {
                assert!(
                    !meeting.contains(&format!("{{{one},{other}}}")),
                    "{target}: chunks {one} and {other}"
                );
            }
        }
    }
}

//! The writer's modes, against running a statement for each row.

use batchline_api::{Cx, Failure, Kind, Rows, Scope, Type, Value};
use batchline_connectors::postgres;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::fixture::*;
use crate::assert_mentions;

#[tokio::test]
async fn each_mode_does_what_a_statement_for_each_row_does() {
    let (db, mut random) = (Db::new("").await, StdRng::seed_from_u64(5));
    let insert = "INSERT INTO t (a, b) OVERRIDING SYSTEM VALUE VALUES (r.a, r.b) ON CONFLICT (a) DO";
    let modes = [
        ("{ table: t, upsert: [a] }", format!("{insert} UPDATE SET b = r.b")),
        ("{ table: t, ignore_duplicates: [a] }", format!("{insert} NOTHING")),
        ("{ table: t, update: [a] }", "UPDATE t SET b = r.b WHERE a = r.a; ASSERT FOUND".to_owned()),
        (
            "sql: UPDATE t SET b = (b * 3 + :b) % 90 WHERE a = :a",
            "UPDATE t SET b = (b * 3 + r.b) % 90 WHERE a = r.a".to_owned(),
        ),
    ];
    for table in [
        "(a int PRIMARY KEY, b int CHECK (b % 7 <> 0))",
        "(a int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, b int UNIQUE, c int GENERATED ALWAYS AS (9 / (b % 11)) STORED)",
        "(a int UNIQUE, b int) PARTITION BY RANGE (a); CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (50)",
    ] {
        let reset = format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t {table};
             INSERT INTO t (a, b) OVERRIDING SYSTEM VALUE SELECT n, n FROM generate_series(1, 40) n WHERE n % 7 * (n % 11) > 0"
        );
        for ((options, statement), repeats) in modes.iter().flat_map(|mode| [(mode, true), (mode, false)]) {
            let a: Vec<i32> =
                (0..60).map(|n| if repeats { random.random_range(0..60) } else { n * 7 % 60 }).collect();
            let b: Vec<i32> = (0..60).map(|_| random.random_range(0..90)).collect();
            db.run(&reset).await;
            let one_by_one = format!(
                "CREATE TEMP TABLE refused (n bigint) ON COMMIT DROP; DO $$ DECLARE r record; BEGIN
                 FOR r IN SELECT * FROM unnest(ARRAY{a:?}, ARRAY{b:?}) WITH ORDINALITY AS given(a, b, n) LOOP
                     BEGIN {statement};
                     EXCEPTION WHEN OTHERS OR assert_failure THEN INSERT INTO refused VALUES (r.n - 1); END;
                 END LOOP; END $$; TABLE refused"
            );
            let refused: Vec<u32> = db.column(&one_by_one).await.iter().map(|n| n.parse().unwrap()).collect();
            let expected = db.show("SELECT t FROM t ORDER BY a").await;
            db.run(&reset).await;
            let bad = db.write(options, &tolerant(), &rows([("a", text(a)), ("b", text(b))])).await;
            assert_eq!(
                (origins(&bad), db.show("SELECT t FROM t ORDER BY a").await),
                (refused, expected),
                "{options} {table}"
            );
        }
    }
}

#[tokio::test]
async fn an_upsert_rewrites_only_what_differs() {
    let db = Db::new(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric, doc json, tags varchar(2)[]);
         INSERT INTO t SELECT generate_series(1, 4), 1.0, '[]', '{a}'",
    )
    .await;
    let before = db.show("SELECT DISTINCT xmin::text FROM t").await;
    let chunk = rows([
        ("id", text(1..=4)),
        ("n", text(["1.0", "1.00", "1.0", "1.0"])),
        ("doc", text(["[]", "[]", "[ ]", "[]"])),
        ("tags", text(["{a}", "{a}", "{a}", "{long}"])),
    ]);
    assert_eq!(origins(&db.write("{ table: t, upsert: [id] }", &tolerant(), &chunk).await), [3]);
    assert_eq!(db.show(&format!("SELECT id FROM t WHERE xmin::text <> '{before}' ORDER BY id")).await, "2 3");
}

#[tokio::test]
async fn the_advised_grants_are_enough_under_row_security() {
    let db = Db::new(
        "CREATE TABLE t (id int PRIMARY KEY, note text); ALTER TABLE t ENABLE ROW LEVEL SECURITY;
         CREATE POLICY low ON t USING (id < 5); GRANT SELECT, INSERT, UPDATE ON t TO PUBLIC",
    )
    .await;
    let teller = db.as_new_role("teller").await;
    let refusal =
        teller.build(postgres::writer, "table: t").unwrap().fence(&strict(), &[]).await.unwrap_err();
    db.run(refusal.advice.unwrap().split_once("run: ").unwrap().1).await;
    for (options, id) in [
        ("table: t", 1),
        ("{ table: t, upsert: [id] }", 2),
        ("{ table: t, ignore_duplicates: [id] }", 3),
        ("{ table: t, update: [id] }", 1),
        ("sql: INSERT INTO t SELECT :id, :note WHERE :note IS NOT NULL RETURNING id", 4),
    ] {
        let note = format!("'; {options}");
        let chunk = rows([("id", text([9, id])), ("note", text([&note; 2]))]);
        assert_eq!(origins(&teller.write(options, &tolerant(), &chunk).await), [0], "{options}");
        assert_eq!(db.show(&format!("SELECT note FROM t WHERE id = {id}")).await, note);
    }
}

#[tokio::test]
async fn columns_leaves_the_others_alone_and_implies_the_keys() {
    let db = Db::new("CREATE TABLE t (store_id int PRIMARY KEY, a text, b text DEFAULT 'default')").await;
    let chunk = rows([
        ("b", text(["x"; 2])),
        ("a", text(["new"; 2])),
        ("Store ID", text([1, 2])),
        ("stray", text([0; 2])),
    ]);
    for (options, bad, expected) in [
        ("upsert: [store_id], columns: [a]", &[][..], "(1,new,old) (2,new,default)"),
        ("upsert: [Store ID], columns: [store_id, a]", &[], "(1,new,old) (2,new,default)"),
        ("upsert: [store_id], columns: [store_id]", &[], "(1,old,old) (2,,default)"),
        ("ignore_duplicates: [store_id], columns: [a]", &[], "(1,old,old) (2,new,default)"),
        ("update: [store_id], columns: [a]", &[1], "(1,new,old)"),
    ] {
        db.run("TRUNCATE t; INSERT INTO t VALUES (1, 'old', 'old')").await;
        let found = db.write(&format!("{{ table: t, {options} }}"), &tolerant(), &chunk).await;
        assert_eq!(origins(&found), bad, "{options}");
        assert_eq!(db.show("SELECT t FROM t ORDER BY store_id").await, expected, "{options}");
    }
}

#[tokio::test]
async fn sql_takes_the_values_of_the_job_and_calls_procedures() {
    let db = Db::new(
        "CREATE TABLE t (id int CHECK (id <> 2), day date, note text);
         CREATE PROCEDURE put(id int, day date, note text) LANGUAGE sql AS 'INSERT INTO t VALUES (id, day, note)';
         CREATE PROCEDURE tell(INOUT id int, day date, note text, OUT said text) LANGUAGE plpgsql
             AS 'BEGIN CALL put(id, day, note); id := 0; END';
         CREATE PROCEDURE early() LANGUAGE plpgsql AS 'BEGIN CALL put(9, NULL, NULL); COMMIT; END'",
    )
    .await;
    let values = [
        ("day", Value { ty: Type::Date, text: Some("2026-03-04".into()) }),
        ("load.note", Value::text("'$1$$:id")),
        ("none", Value::null(Type::Text)),
    ];
    let scope = Scope { values: values.map(|(name, it)| (name.to_owned(), it)).into(), ..Scope::default() };
    let (cx, chunk) = (Cx { scope: scope.into(), ..tolerant() }, ids(1..=3));
    let both = "(1,2026-03-04,'$1$$:id) (3,2026-03-04,'$1$$:id)";
    for (sql, bad, expected) in [
        ("INSERT INTO t VALUES (:id, :day, :load.note)", &[1][..], both),
        ("CALL put(:id, :day, :load.note)", &[1], both),
        ("CALL tell(:id, :day, :load.note, NULL)", &[1], both),
        (
            "CALL tell(:id::int, :none, 'it''s', :none); UPDATE t SET id = -id WHERE id = :id",
            &[1],
            "(-3,,it's) (-1,,it's)",
        ),
        ("INSERT INTO t SELECT 5, :day + 1 WHERE :none IS NULL", &[], &["(5,2026-03-05,)"; 3].join(" ")),
    ] {
        assert_eq!(origins(&db.write(&format!("sql: \"{sql}\""), &cx, &chunk).await), bad, "{sql}");
        assert_eq!(db.show("SELECT t FROM t ORDER BY id; TRUNCATE t").await, expected, "{sql}");
    }
    let writer = db.build(postgres::writer, "sql: SELECT :day").unwrap();
    let refusal = writer.open(&cx, &[rows([("day", text([1]))]).batch.schema()]).await.unwrap_err();
    assert_mentions(refusal, &["both a column and a value"]);
    let writer = db.build(postgres::writer, "sql: CALL early()").unwrap();
    writer.fence(&cx, &[]).await.unwrap();
    let failure = fresh(&*writer, &cx, 0).await.write(&cx, &chunk).await.unwrap_err();
    assert_eq!((failure.kind, db.show("TABLE t").await.as_str()), (Kind::Fatal, ""), "{failure}");
}

async fn refusal(db: &Db, options: &str, rows: &Rows) -> Failure {
    let opened = async { db.build(postgres::writer, options)?.open(&strict(), &[rows.batch.schema()]).await };
    opened.await.expect_err(options)
}

#[tokio::test]
async fn every_mode_refuses_columns_that_do_not_fit() {
    let db = Db::new("CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL, note text)").await;
    let with = |name, column| rows([("id", text([1])), (name, column)]);
    let (stray, dated, short) =
        (with("notes", text([1])), with("n", typed("date", ["2026-01-01"])), with("note", text([1])));
    for mode in ["upsert", "ignore_duplicates", "update"] {
        let options = format!("{{ table: t, {mode}: [id] }}");
        assert_mentions(refusal(&db, &options, &stray).await, &["has no column `notes`", "`note`"]);
        assert_mentions(refusal(&db, &options, &dated).await, &["is integer, to which date cannot"]);
        assert_mentions(refusal(&db, &options, &rows([("n", text([1]))])).await, &["no column `id`"]);
        if mode != "update" {
            assert_mentions(refusal(&db, &options, &short).await, &["`n` of public.t is NOT NULL"]);
        }
    }
    for (options, rows, expected) in [
        ("{ table: t, upsert: [id], columns: [note] }", &short, "list it under `columns`"),
        ("{ table: t, update: [id], columns: [n] }", &short, "the rows have no column `n`"),
        ("{ table: t, update: [id], columns: [id] }", &short, "no column to update but the key"),
        ("sql: UPDATE t SET notes = :notes", &stray, "\"notes\" of relation \"t\" does not exist"),
        ("sql: UPDATE t SET n = :n", &dated, "is of type integer but expression is of type date"),
        ("sql: UPDATE t SET n = :n", &short, "no column, parameter or value `n`"),
        ("sql: CALL absent(:id)", &short, "does not exist"),
    ] {
        assert_mentions(refusal(&db, options, rows).await, &[expected]);
    }
}

#[tokio::test]
async fn refuses_a_mode_that_cannot_work() {
    let db = Db::new(
        "CREATE TABLE t (id int, n int, UNIQUE (id, n)); CREATE UNIQUE INDEX ON t (id) WHERE id > 0;
         CREATE TABLE late (id int UNIQUE DEFERRABLE)",
    )
    .await;
    for (options, expected) in [
        ("{ table: t, upsert: [id] }", "CREATE UNIQUE INDEX ON public.t (\"id\")"),
        ("{ table: t, ignore_duplicates: [id] }", "CREATE UNIQUE INDEX ON public.t (\"id\")"),
        ("{ table: late, upsert: [id] }", "cannot use the deferrable constraint"),
        ("{ table: t, upsert: [id], update: [id] }", "cannot be used together"),
        ("sql: INSERT INTO t VALUES (:id) ON CONFLICT (absent) DO NOTHING", "\"absent\" does not exist"),
    ] {
        assert_mentions(refusal(&db, options, &ids([1])).await, &[expected]);
    }
}

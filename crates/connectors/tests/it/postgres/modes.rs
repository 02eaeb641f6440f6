//! The writer's modes, against running a statement for each row.

use batchline_api::{BadRow, Rows};
use batchline_connectors::postgres;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::fixture::*;

async fn write(db: &Db, options: &str, rows: &Rows) -> Vec<BadRow> {
    let (cx, writer) = (tolerant(), db.build(postgres::writer, options).unwrap());
    writer.open(&cx, &[rows.batch.schema()]).await.unwrap();
    writer.fence(&cx, &[]).await.unwrap();
    commit(&*writer, &cx, 0, rows).await
}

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
            let bad = write(&db, options, &rows([("a", text(a)), ("b", text(b))])).await;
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
    assert_eq!(origins(&write(&db, "{ table: t, upsert: [id] }", &chunk).await), [3]);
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
    let refusal = teller.build(postgres::writer, "table: t").unwrap().fence(&strict(), &[]).await.unwrap_err();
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
        assert_eq!(origins(&write(&teller, options, &chunk).await), [0], "{options}");
        assert_eq!(db.show(&format!("SELECT note FROM t WHERE id = {id}")).await, note);
    }
}

#[tokio::test]
async fn refuses_a_mode_that_cannot_work() {
    let db = Db::new("CREATE TABLE t (id int)").await;
    for (options, expected) in [
        ("{ table: t, upsert: [id] }", "CREATE UNIQUE INDEX ON public.t (\"id\")"),
        ("{ table: t, upsert: [id], update: [id] }", "cannot be used together"),
        ("{ table: t, update: [key] }", "no column `key`"),
        ("sql: SELECT :idd", "no column, parameter or value `idd`"),
    ] {
        let opened =
            async { db.build(postgres::writer, options)?.open(&strict(), &[ids([1]).batch.schema()]).await };
        let failure = opened.await.unwrap_err().to_string();
        assert!(failure.contains(expected), "{failure}");
    }
}

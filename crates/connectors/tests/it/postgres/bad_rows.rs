//! The rows that a table refuses, against inserting them one by one.

use batchline_api::Cx;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::fixture::*;

fn trigger(when: &str, body: &str) -> String {
    format!(
        "CREATE OR REPLACE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body}; RETURN NEW; END $$;
         CREATE TRIGGER f {when} INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()"
    )
}

#[tokio::test]
async fn refuses_the_same_rows_as_inserting_one_by_one() {
    let db = Db::new(
        "CREATE TABLE parent AS SELECT generate_series(0, 350) id; ALTER TABLE parent ADD PRIMARY KEY (id)",
    )
    .await;
    let mut random = StdRng::seed_from_u64(3);
    let raise = "IF NEW.a % 5 = 0 THEN RAISE 'no' USING ERRCODE = 'AB123'; END IF";
    for table in [
        "(a int CHECK (a % 7 <> 0), b int NOT NULL, CHECK (a <> b + 1))".to_owned(),
        "(a int CHECK (100 / (a % 50) > 2), b int)".to_owned(),
        "(a int PRIMARY KEY, b int UNIQUE CHECK (b % 9 <> 0))".to_owned(),
        "(a int UNIQUE, b int REFERENCES parent)".to_owned(),
        "(a int UNIQUE DEFERRABLE INITIALLY DEFERRED, b int REFERENCES parent DEFERRABLE INITIALLY DEFERRED)".to_owned(),
        "(a int, b int); CREATE UNIQUE INDEX ON t ((a / 2)) WHERE b > 100".to_owned(),
        "(a int UNIQUE, b int, EXCLUDE USING gist (int4range(b, b + 2) WITH &&) WHERE (b > 0))".to_owned(),
        "(a int, b int, UNIQUE NULLS NOT DISTINCT (b))".to_owned(),
        "(a int UNIQUE, b int) PARTITION BY RANGE (a); CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (380)".to_owned(),
        format!("(a int, b int UNIQUE); {}", trigger("AFTER", raise)),
        format!("(a int CHECK (a < 200), b int NOT NULL); {}", trigger("BEFORE", "NEW.a := NEW.a * 0.6; NEW.b := 1")),
    ] {
        let mut column = || -> Vec<String> {
            let value = |_| Some(random.random_range(0..400)).filter(|it| it % 40 != 0).map_or("~".into(), |it| it.to_string());
            (0..300).map(value).collect()
        };
        let (a, b) = (column(), column());
        let reset = format!("DROP TABLE IF EXISTS t; CREATE TABLE t {table}; INSERT INTO t VALUES (11, 111)");
        db.run(&reset).await;
        let values: Vec<_> = a.iter().zip(&b).enumerate().map(|(n, (a, b))| format!("({n}, {a}, {b})")).collect();
        let one_by_one = format!(
            "SET CONSTRAINTS ALL IMMEDIATE; CREATE TEMP TABLE refused (n int) ON COMMIT DROP;
             DO $$ DECLARE r record; BEGIN FOR r IN VALUES {} LOOP
                 BEGIN INSERT INTO t VALUES (r.column2, r.column3);
                 EXCEPTION WHEN OTHERS THEN INSERT INTO refused VALUES (r.column1); END;
             END LOOP; END $$; TABLE refused",
            values.join(",").replace('~', "NULL")
        );
        let refused: Vec<u32> = db.column(&one_by_one).await.iter().map(|n| n.parse().unwrap()).collect();
        let (contents, chunk) = ("SELECT t FROM t ORDER BY a, b", rows([("a", text(a)), ("b", text(b))]));
        let expected = db.column(contents).await;
        for skip_limit in [0, 3, u64::MAX] {
            db.run(&reset).await;
            let bad = db.load(&Cx { skip_limit, ..strict() }, &chunk).await;
            assert_eq!(origins(&bad), refused[..=(skip_limit as usize).min(refused.len() - 1)], "{table}");
        }
        assert_eq!(db.column(contents).await, expected, "{table}");
    }
}

#[tokio::test]
async fn reasons_name_the_column_and_value_or_the_constraint() {
    let db = Db::new("CREATE TABLE t (id int PRIMARY KEY CHECK (id > 0), code varchar(2), doc jsonb)").await;
    let chunk = rows([
        ("id", text(["1", "1", "-4", "x", "~", "2", "3", "4"])),
        ("code", text(["é€   ", "", "", "", "", "abc", "a\0", ""])),
        ("doc", text(["1", "1", "1", "1", "1", "1", "1", "{"])),
    ]);
    let bad = db.load(&tolerant(), &chunk).await;
    let expected = [
        "unique constraint \"t_pkey\"",
        "check constraint \"t_id_check\": id is \"-4\"",
        "column id: \"x\"",
        "column id: null",
        "column code: \"abc\" is too long",
        "column code: \"a\\0\" holds a NUL",
        "invalid input syntax for type json",
    ];
    assert_eq!(origins(&bad), [1, 2, 3, 4, 5, 6, 7]);
    for (row, expected) in bad.iter().zip(expected) {
        assert!(row.reason.contains(expected), "{}", row.reason);
    }
}

#[tokio::test]
async fn constraints_are_screened_without_dead_rows() {
    let db = Db::new(
        "CREATE TABLE parent AS SELECT generate_series(0, 20000, 2) id; ALTER TABLE parent ADD PRIMARY KEY (id);
         CREATE TABLE t (id int PRIMARY KEY CHECK (id % 10 <> 4) REFERENCES parent)",
    )
    .await;
    let (cx, half) = (tolerant(), |from: i64| ids((from..from + 10_000).chain(from..from + 500)));
    let writer = db.writer("t", &cx).await;
    assert_eq!(commit(&*writer, &cx, 0, &half(0)).await.len(), 6500);
    db.run("TRUNCATE t").await;
    assert_eq!(commit(&*writer, &cx, 1, &half(10_000)).await.len(), 6500);
    let slots = "SELECT sum(last) FROM (SELECT max((ctid::text::point)[1]) AS last FROM t GROUP BY (ctid::text::point)[0]) pages";
    assert_eq!(db.show(slots).await, "4000");
    db.run("TRUNCATE t; ALTER TABLE t DROP CONSTRAINT t_id_check").await;
    assert_eq!(commit(&*writer, &cx, 2, &ids([4])).await, []);
}

#[tokio::test]
async fn many_refusals_by_a_trigger_keep_few_subtransactions() {
    let refuse = trigger("BEFORE", "IF NEW.id % 2 = 0 THEN RAISE 'even'; END IF");
    let db = Db::new(&format!("CREATE TABLE t (id int); {refuse}")).await;
    assert_eq!(db.load(&tolerant(), &ids(0..570)).await.len(), 285);
    assert_eq!(db.show("SELECT count(*) = 285 AND count(DISTINCT xmin::text) < 60 FROM t").await, "t");
}

#[tokio::test]
async fn a_talkative_trigger_does_not_block_copy() {
    let db = Db::new(&format!(
        "CREATE TABLE t (id text); {}",
        trigger("BEFORE", "RAISE WARNING '%', NEW.id; RETURN NULL")
    ))
    .await;
    let name = db.show("SELECT current_database()").await;
    db.run(&format!("ALTER DATABASE {name} SET log_min_messages = error")).await;
    assert_eq!(db.load(&strict(), &rows([("id", text(vec!["x".repeat(10_000); 3000]))])).await, []);
}

#[tokio::test]
async fn the_screen_refuses_no_row_that_its_reference_would_let_by() {
    let db = Db::new(
        "CREATE TABLE parent (code char(5) PRIMARY KEY); INSERT INTO parent VALUES ('ab');
         CREATE TABLE t (id int PRIMARY KEY, code text, note text); INSERT INTO t VALUES (1, 'gone');
         ALTER TABLE t ADD FOREIGN KEY (code) REFERENCES parent NOT VALID",
    )
    .await;
    let padded = rows([("id", text([2, 3])), ("code", text(["none", "ab   "]))]);
    assert_eq!(origins(&db.load(&tolerant(), &padded).await), [0]);
    let old_orphan =
        rows([("id", text([1, 2])), ("code", text(["gone", "none"])), ("note", text(["a", "b"]))]);
    assert_eq!(origins(&db.write("{ table: t, upsert: [id] }", &tolerant(), &old_orphan).await), [1]);
    assert_eq!(db.show("SELECT concat(id, note) FROM t ORDER BY id").await, "1a 3");
}

#[tokio::test]
async fn every_mode_reads_a_value_as_copy_does() {
    let db = Db::new("CREATE DOMAIN months AS interval month").await;
    for (ty, good, stored, bad) in [
        ("interval day CHECK (v > '0')", "5", "5 days", "-5"),
        ("months", "5", "5 mons", "x"),
        ("interval year[]", "{5}", "{\"5 years\"}", "{"),
        ("varchar(2)[]", "{ab}", "{ab}", "{abc}"),
        ("bit(3)", "101", "101", "1"),
        ("tsvector", "a:1", "'a':1", "a:"),
        ("tsquery", "a", "'a'", "a b"),
        ("jsonpath", "$", "$", "$["),
        ("jsonb", "1", "1", &"[".repeat(200_000)),
    ] {
        for mode in ["", ", upsert: [id]", ", ignore_duplicates: [id]"] {
            db.run(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, v {ty})")).await;
            let chunk = rows([("id", text([1, 1, 2, 3])), ("v", text([bad, good, good, "~"]))]);
            let refused = db.write(&format!("{{ table: t{mode} }}"), &tolerant(), &chunk).await;
            assert_eq!(origins(&refused), [0], "{ty}{mode}");
            assert_eq!(
                db.column("SELECT v FROM t ORDER BY id").await,
                [stored, stored, "null"],
                "{ty}{mode}"
            );
        }
    }
}

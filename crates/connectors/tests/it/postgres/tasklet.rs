//! The `sql` tasklet.

use std::sync::Arc;

use batchline_api::{Cx, Kind, Progress, Receipt, Scope, Type, Value};
use batchline_connectors::postgres;

use super::fixture::*;

const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, n int DEFAULT 0); INSERT INTO t SELECT generate_series(1, 25)";

fn handed_on(receipt: &Receipt) -> Vec<String> {
    receipt
        .tally
        .totals
        .iter()
        .map(|(name, total)| format!("{name} {} {}", total.value.ty, total.value))
        .collect()
}

async fn call(db: &Db, cx: &Cx, options: &str) -> Receipt {
    let cx = Cx { step_run: uuid::Uuid::new_v4(), ..cx.clone() };
    db.tasklet(options, &cx).await.call(&cx, 0, None).await.unwrap()
}

/// The rows that each call changed.
async fn repeat(db: &Db, options: &str) -> Vec<u64> {
    let (cx, mut state, mut changed) = (strict(), None, Vec::new());
    let tasklet = db.tasklet(options, &cx).await;
    loop {
        let receipt = tasklet.call(&cx, changed.len() as i64, state).await.unwrap();
        changed.push(receipt.tally.written);
        match receipt.progress {
            Progress::Again { state: next, .. } => state = Some(next),
            _ => return changed,
        }
    }
}

#[tokio::test]
async fn a_call_is_applied_once_and_under_the_fence() {
    let (db, cx) = (Db::new(TABLE).await, strict());
    let tasklet =
        db.tasklet("run: [UPDATE t SET n = n + 1; TABLE t, DELETE FROM t WHERE id > 20]", &cx).await;
    let first = tasklet.call(&cx, 0, None).await.unwrap();
    assert_eq!((first.tally.read, first.tally.written), (30, 30));
    assert_eq!(
        tasklet.call(&Cx { claim: uuid::Uuid::new_v4(), ..cx.clone() }, 0, None).await.unwrap(),
        first
    );
    tasklet.fence(&Cx { epoch: 2, ..cx.clone() }, &[]).await.unwrap();
    assert_eq!(tasklet.call(&cx, 1, None).await.unwrap_err().kind, Kind::Lost);
    assert_eq!(db.show("SELECT sum(n) FROM t").await, "20");
}

#[tokio::test]
async fn values_are_bound_and_handed_on_with_their_types() {
    let db = Db::new("CREATE TYPE mood AS ENUM ('ok')").await;
    let value = |ty: &str, text: &str| Value { ty: ty.parse().unwrap(), text: Some(text.into()) };
    let values = [
        ("day", value("date", "2026-01-02")),
        ("my-step.fees", value("numeric(4,2)", "12345.60")),
        ("note", Value::text("'; DROP TABLE t; --")),
        ("none", Value::null(Type::Text)),
    ];
    let scope = Scope {
        values: values.map(|(name, it)| (name.to_owned(), it)).into(),
        ..(*in_zone("Asia/Seoul").scope).clone()
    };
    let sql = r#"run: SELECT :day + 1 AS next, :day::timestamptz AS at, :"my-step".fees AS fees, :note AS note,
  1 + :none AS nothing, true AS yes, 'ok'::mood AS mood, ARRAY[:day] AS days, count(*), pg_sleep(0)"#;
    assert_eq!(
        handed_on(&call(&db, &Cx::detached(scope), sql).await),
        [
            "next date 2026-01-03",
            "at timestamptz 2026-01-01 15:00:00+00",
            "fees numeric 12345.60",
            "note text '; DROP TABLE t; --",
            "nothing integer null",
            "yes boolean true",
            "mood text ok",
            "days text {2026-01-02}",
            "count bigint 1",
            "pg_sleep text null",
        ]
    );
    assert_eq!(
        handed_on(&call(&db, &strict(), "run: SELECT 1 AS one WHERE false").await),
        ["one integer null"]
    );
    assert_eq!(handed_on(&call(&db, &strict(), "run: SELECT generate_series(1, 999) AS n").await), [""; 0]);
}

#[tokio::test]
async fn says_what_it_hands_on_and_refuses_what_cannot_work() {
    let db = Db::new("").await;
    let build = |sql: &str| db.build(postgres::tasklet, &format!("run: |\n  SELECT 1;\n  {sql}"));
    for (sql, names) in [
        ("SELECT max(id), t.n, a IS DISTINCT FROM b AS \"Odd\" FROM t", Some("max n Odd")),
        ("WITH x AS (SELECT 1 AS no) DELETE FROM t RETURNING id", Some("id")),
        ("INSERT INTO t SELECT id FROM u", Some("")),
        ("VACUUM t", Some("")),
        ("SELECT * FROM t", None),
        ("CALL p()", None),
    ] {
        assert_eq!(build(sql).unwrap().hands_on().map(|names| names.join(" ")).as_deref(), names, "{sql}");
    }
    for (sql, expected) in [
        ("COMMIT", "take over"),
        ("begin", "take over"),
        ("CREATE INDEX ON t (id) WHERE id > :n", "no parameters in CREATE"),
        ("DO $$ BEGIN PERFORM :n; END $$", "no parameters in DO"),
        ("COPY t FROM STDIN", "STDIN"),
        ("SELECT $1", "has no value"),
        ("SELECT 1 AS read", "already hands on"),
    ] {
        let failure = build(sql).err().unwrap();
        assert!(failure.message.contains(expected) && failure.line == Some(3), "{failure}");
    }
}

#[tokio::test]
async fn repeats_until_nothing_changes_or_the_keys_run_out() {
    let db = Db::new(TABLE).await;
    let keyset = "repeat: true\nrun: WITH done AS (UPDATE t SET n = n + 1 WHERE id IN
      (SELECT id FROM t WHERE :state.last IS NULL OR id > :state.last ORDER BY id LIMIT 10) RETURNING id)
      SELECT max(id) AS last FROM done";
    assert_eq!(repeat(&db, keyset).await, [10, 10, 5, 0]);
    let purge = "repeat: true\nrun: DELETE FROM t WHERE id IN (SELECT id FROM t WHERE n = 1 LIMIT 20)";
    assert_eq!(repeat(&db, purge).await, [20, 5, 0]);
}

#[tokio::test]
async fn session_state_does_not_leak() {
    let db = Db::new("CREATE ROLE visitor").await;
    let untidy =
        "run: CREATE TEMP TABLE mine (); SET search_path = nowhere; SET DateStyle = German; SET ROLE visitor;
      SELECT pg_backend_pid() AS pid, date '2026-01-02' AS day";
    let first = handed_on(&call(&db, &strict(), untidy).await);
    assert_eq!(first[1], "day date 2026-01-02");
    let look =
        "run: SELECT pg_backend_pid() AS pid, current_user = session_user AND current_schema = 'public'
      AND to_regclass('mine') IS NULL AS clean";
    assert_eq!(handed_on(&call(&db, &strict(), look).await), [&first[0], "clean boolean true"]);
}

#[tokio::test]
async fn statements_that_cannot_run_in_a_transaction() {
    let (db, cx) = (Db::new(TABLE).await, strict());
    db.run("CREATE PROCEDURE bump(by int, stop bool) LANGUAGE plpgsql AS 'BEGIN UPDATE t SET n = n + by; IF stop THEN COMMIT; END IF; END'").await;
    let values = [("by".to_owned(), Value { ty: Type::Integer, text: Some("2".into()) })].into();
    let cx = Cx { scope: Arc::new(Scope { values, ..Scope::default() }), ..cx };
    assert_eq!(call(&db, &cx, "run: CALL bump(:by, false)").await.tally.written, 25);
    for (key, sql) in (0..).zip(["VACUUM t", "CREATE INDEX CONCURRENTLY ON t (n)", "CALL bump(:by, true)"]) {
        let failure = db.tasklet(&format!("run: {sql}"), &cx).await.call(&cx, key, None).await.unwrap_err();
        assert!(failure.advice.unwrap().contains("transaction: false"));
        let bare = db.tasklet(&format!("run: {sql}\ntransaction: false"), &cx).await;
        assert!(!bare.open(&cx, &[]).await.unwrap().once);
        assert_eq!(bare.call(&cx, key, None).await.unwrap(), bare.call(&cx, key, None).await.unwrap());
    }
    assert_eq!(db.show("SELECT DISTINCT n FROM t").await, "4");
}

#[tokio::test]
async fn a_failure_names_its_statement_and_undoes_the_others() {
    let (db, cx) = (Db::new(TABLE).await, strict());
    let tasklet = db.tasklet("run: |\n  UPDATE t SET n = 1;\n\n  INSERT INTO t VALUES (1)", &cx).await;
    let failure = tasklet.call(&cx, 0, None).await.unwrap_err();
    assert_eq!((failure.kind, failure.line), (Kind::Fatal, Some(4)));
    assert!(failure.message.starts_with("statement 2") && failure.message.contains("t_pkey"), "{failure}");
    assert_eq!(db.show("SELECT sum(n) FROM t").await, "0");
}

//! Receipts, the fence, blockers and lost connections.

use std::sync::Arc;

use batchline_api::{Begun, Cx, Kind};
use batchline_connectors::postgres::{self, Database};
use batchline_testkit::{Postgres, eventually, free_port};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Notify,
};

use super::fixture::*;

const TABLE: &str = "CREATE TABLE t (id bigint)";
const BLOCKED: &str = "wait_event_type = 'Lock'";

fn another_attempt(cx: &Cx) -> Cx {
    Cx { step_run: cx.step_run, ..strict() }
}

#[tokio::test]
async fn a_second_attempt_waits_and_gets_the_first_ones_receipt() {
    let (db, cx) = (Db::new(TABLE).await, strict());
    let name = db.show("SELECT current_database()").await;
    db.run(&format!("ALTER DATABASE {name} SET default_transaction_isolation = serializable")).await;
    let (writer, second) = (db.writer("t", &cx).await, another_attempt(&cx));
    let mut write = fresh(&*writer, &cx, 7).await;
    write.write(&cx, &ids(1..=3)).await.unwrap();
    let (begun, _) = tokio::join!(writer.begin(&second, 7), async {
        db.until_backends(1, &format!("{BLOCKED} AND application_name = '{}'", second.tag)).await;
        write.commit(&cx, &receipt(&cx)).await.unwrap()
    });
    assert!(matches!(begun.unwrap(), Begun::Committed(found) if *found == receipt(&cx)));
    assert_eq!(db.show("TABLE t").await, "1 2 3");
}

#[tokio::test]
async fn a_dropped_write_leaves_nothing() {
    let (db, cx) = (Db::new(TABLE).await, strict());
    let writer = db.writer("t", &cx).await;
    fresh(&*writer, &cx, 0).await.write(&cx, &ids([1])).await.unwrap();
    commit(&*writer, &cx, 0, &ids([2])).await;
    assert_eq!(db.show("TABLE t").await, "2");
}

#[tokio::test]
async fn the_fence_waits_for_chunks_in_flight_and_shuts_out_later_ones() {
    let (db, cx) = (Db::new(TABLE).await, strict());
    let (writer, ending) = (db.writer("t", &cx).await, Cx { epoch: 2, ..cx.clone() });
    let write = fresh(&*writer, &cx, 1).await;
    let (receipts, _) = tokio::join!(writer.fence(&ending, &[0, 1]), async {
        db.until_backends(1, BLOCKED).await;
        write.commit(&cx, &receipt(&cx)).await.unwrap()
    });
    assert_eq!(receipts.unwrap(), [(1, receipt(&cx))]);
    writer.fence(&cx, &[]).await.unwrap();
    for key in [0, 1] {
        assert_eq!(writer.begin(&cx, key).await.err().unwrap().kind, Kind::Lost);
    }
    db.run("DROP TABLE t").await;
    db.writer("t", &ending).await.finish(&ending).await.unwrap();
    assert_eq!(
        db.show("SELECT count(*) FROM batchline.receipts UNION ALL SELECT epoch FROM batchline.fences").await,
        "0 2"
    );
}

#[tokio::test]
async fn a_close_that_wakes_after_a_restart_drops_no_receipt() {
    let (db, ending) = (Db::new(TABLE).await, strict());
    let restart = Cx { epoch: ending.epoch + 1, ..ending.clone() };
    let writer = db.writer("t", &restart).await;
    commit(&*writer, &restart, 0, &ids([1])).await;
    writer.finish(&ending).await.unwrap();
    assert_eq!(db.show("SELECT count(*) FROM batchline.receipts").await, "1");
}

#[tokio::test]
async fn many_may_create_the_tables_at_once() {
    let db = Db::new(TABLE).await;
    futures::future::join_all((0..8).map(async |_| db.writer("t", &strict()).await)).await;
    assert_eq!(db.show("SELECT count(*) FROM batchline.fences").await, "8");
}

#[tokio::test]
async fn a_role_without_privileges_is_told_what_to_ask_for() {
    let (owner, cx) = (Db::new(TABLE).await, strict());
    let db = owner.as_new_role("clerk").await;
    owner.run("GRANT INSERT (id) ON t TO clerk").await;
    let writer = db.build(postgres::writer, "table: t").unwrap();
    let advice = writer.fence(&cx, &[]).await.unwrap_err().advice.unwrap();
    owner.run(advice.split_once("run: ").unwrap().1).await;
    writer.fence(&cx, &[]).await.unwrap();
    commit(&*writer, &cx, 0, &ids([5])).await;
    assert_eq!(owner.show("TABLE t").await, "5");

    // With a grant on columns alone it cannot lock the table ahead, and must notice a change afterwards.
    let mut write = fresh(&*writer, &cx, 1).await;
    owner.run("ALTER TABLE t ALTER id TYPE double precision").await;
    assert_eq!(write.write(&cx, &ids([6])).await.unwrap_err().kind, Kind::Transient);
}

#[tokio::test]
async fn a_live_blocker_is_named_and_a_dead_one_frozen_in_copy_is_ended() {
    let (db, engine) = (Db::new("CREATE TABLE t (id bigint PRIMARY KEY)").await, Arc::new(Engine::default()));
    let cx = Cx { host: engine.clone(), ..strict() };
    let writer = db.writer("t", &cx).await;
    let mut frozen = PgConnection::connect(&db.url).await.unwrap();
    let hold = format!(
        "BEGIN; SET LOCAL application_name = frozen; INSERT INTO batchline.receipts VALUES ('{}', 0)",
        cx.step_run
    );
    sqlx::raw_sql(AssertSqlSafe(hold)).execute(&mut frozen).await.unwrap();
    let _copy = frozen.copy_in_raw("COPY t FROM STDIN").await.unwrap();
    let pid = db.show("SELECT pid FROM pg_stat_activity WHERE application_name = 'frozen'").await;
    let chunk = ids([1]);
    tokio::join!(commit(&*writer, &cx, 0, &chunk), async {
        eventually("a notice", async || engine.told.lock().unwrap().first().cloned()).await;
        engine.dead.lock().unwrap().push("frozen".into());
    });
    assert_eq!(*engine.told.lock().unwrap(), [Some(format!("a lock held by backend {pid}")), None]);
    assert_eq!(db.show("TABLE t").await, "1");
}

#[tokio::test]
async fn a_cancelled_statement_is_ended_on_the_server_and_no_other() {
    let (db, cx) = (Db::new(TABLE).await, strict());
    let writer = db.writer("t", &cx).await;
    let bystander = fresh(&*writer, &cx, 9).await;
    for transaction in [true, false] {
        let own = Cx { tag: cx.tag.clone(), ..strict() };
        let tasklet =
            db.tasklet(&format!("{{ run: SELECT pg_sleep(600), transaction: {transaction} }}"), &own).await;
        tokio::select! {
            outcome = tasklet.call(&own, 0, None) => panic!("{outcome:?}"),
            () = db.until_backends(1, "wait_event = 'PgSleep'") => {}
        }
        db.until_backends(0, "wait_event = 'PgSleep'").await;
    }
    tokio::select! {
        _ = writer.begin(&cx, 9) => panic!("began twice"),
        () = db.until_backends(1, BLOCKED) => {}
    }
    db.until_backends(0, BLOCKED).await;
    bystander.commit(&cx, &receipt(&cx)).await.unwrap();
}

#[tokio::test]
async fn a_restart_costs_only_the_chunk_in_flight() {
    let server = Postgres::start();
    let (db, cx) = (Db::at(server.database().await), strict());
    db.run(TABLE).await;
    let writer = db.writer("t", &cx).await;
    let in_flight = fresh(&*writer, &cx, 0).await;
    commit(&*writer, &cx, 1, &ids([1])).await;
    server.restart();
    assert_eq!(in_flight.commit(&cx, &receipt(&cx)).await.unwrap_err().kind, Kind::Transient);
    commit(&*writer, &cx, 0, &ids([2])).await;
    assert_eq!(db.show("TABLE t").await, "1 2");
}

#[tokio::test]
async fn a_connection_that_goes_silent_is_given_up() {
    let (direct, cx) = (Db::new(TABLE).await, strict());
    let port = direct.show("SHOW port").await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let db = Db::at(
        direct.url.replace(&format!(":{port}"), &format!(":{}", listener.local_addr().unwrap().port())),
    );
    let silenced = Arc::new(Notify::new());
    let silence = silenced.clone();
    // A network that can lose its open connections, with no word to the client.
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let (mut server, silenced) =
                (TcpStream::connect(format!("127.0.0.1:{port}")).await.unwrap(), silenced.clone());
            tokio::spawn(async move {
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server) => return,
                    () = silenced.notified() => drop(server),
                }
                std::future::pending().await
            });
        }
    });
    let write = fresh(&*db.writer("t", &cx).await, &cx, 0).await;
    silence.notify_waiters();
    direct.until_backends(0, &format!("application_name = '{}'", cx.tag)).await;
    let failure = write.commit(&cx, &receipt(&cx)).await.unwrap_err();
    assert!(failure.kind == Kind::Transient && failure.message.contains("silent"), "{failure}");
}

#[tokio::test]
async fn a_commit_after_a_failed_write_fails() {
    let (db, cx) = (Db::new(TABLE).await, strict());
    db.run(
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM gone; END';
         CREATE TRIGGER f BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION f()",
    )
    .await;
    let mut write = fresh(&*db.writer("t", &cx).await, &cx, 0).await;
    assert_eq!(write.write(&cx, &ids([1])).await.unwrap_err().kind, Kind::Fatal);
    assert!(write.commit(&cx, &receipt(&cx)).await.is_err());
}

#[tokio::test]
async fn failures_name_the_resource_and_never_the_password() {
    let port = Db::new("").await.show("SHOW port").await;
    for (url, kind) in [
        (format!("postgres://nobody:hunter2@127.0.0.1:{port}/postgres"), Kind::Fatal),
        (format!("postgres://nobody:hunter2@127.0.0.1:{}/postgres", free_port()), Kind::Transient),
    ] {
        let writer = Db::at(url).build(postgres::writer, "table: t").unwrap();
        let failure = writer.open(&strict(), &[]).await.unwrap_err();
        assert_eq!(failure.kind, kind);
        assert!(
            failure.message.starts_with("shop at 127.0.0.1:") && !failure.to_string().contains("hunter2")
        );
    }
    assert!(
        !Database::from_url("shop", "mysql://a:hunter2@b").err().unwrap().to_string().contains("hunter2")
    );
}

use std::{env, net::TcpStream, path::Path, process::Command};

use batchline_testkit::{DEADLINE, Postgres, Process, Rabbit, Signal, eventually};
use sqlx::{Connection, PgConnection};

async fn query(url: &str, sql: &'static str) -> Result<String, sqlx::Error> {
    sqlx::query_scalar(sql).fetch_one(&mut PgConnection::connect(url).await?).await
}

fn answers(url: &str) -> bool {
    TcpStream::connect(url.split(['@', '/']).nth(3).unwrap()).is_ok()
}

#[tokio::test]
async fn postgres_keeps_commits_through_a_crash() {
    let postgres = Postgres::start();
    let (url, other) = (postgres.database().await, postgres.database().await);
    let mut connection = PgConnection::connect(&url).await.unwrap();
    sqlx::raw_sql("CREATE TABLE kept AS SELECT 'yes' AS word").execute(&mut connection).await.unwrap();
    postgres.kill();
    assert!(!answers(&url));
    postgres.restart();
    assert_eq!(query(&url, "TABLE kept").await.unwrap(), "yes");
    assert!(query(&other, "TABLE kept").await.is_err());
    drop(postgres);
    assert!(!answers(&url));
}

#[tokio::test]
async fn a_process_can_be_watched_and_signalled() {
    let script = "trap 'echo bye; exit 3' TERM; echo up >&2; while :; do sleep 0.01; done";
    let process = Process::spawn(Command::new("sh").args(["-c", script]));
    process.wait_for_log("up").await;
    process.signal(Signal::TERM);
    assert_eq!(process.wait(DEADLINE).await.code(), Some(3));
    assert_eq!((process.stdout().as_str(), process.stderr().as_str()), ("bye\n", "up\n"));
}

/// Runs itself again as the process to be killed.
#[tokio::test]
async fn servers_and_folders_go_when_the_test_process_is_killed() {
    if env::var_os("VICTIM").is_some() {
        let (database, broker) = (Postgres::shared().database().await, Rabbit::start());
        let vhost = broker.vhost();
        assert!(broker.ctl(&["list_vhosts"]).contains(vhost.rsplit('/').next().unwrap()));
        eprintln!("{database} {vhost} serving");
        return std::future::pending().await;
    }
    let temp = tempfile::tempdir().unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["servers_and_folders_go", "--nocapture"]).env("VICTIM", "1").env("TMPDIR", temp.path());
    let victim = Process::spawn(command);
    victim.wait_for_log("serving").await;
    let printed = victim.stderr();
    let urls: Vec<_> = printed.split(' ').take(2).collect();
    let is_empty = |folder: &Path| folder.read_dir().unwrap().next().is_none();
    assert!(urls.iter().all(|url| answers(url)) && !is_empty(temp.path()));

    victim.kill();
    eventually("the servers to go", async || (!urls.iter().any(|url| answers(url))).then_some(())).await;
    eventually("their folders to go", async || is_empty(temp.path()).then_some(())).await;
}

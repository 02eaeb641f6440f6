//! Batchline's own test of this program, which a crate of yours does not need: whenever a process is killed,
//! each sale is credited once and each voucher is paid for once.

use std::{fmt::Write, process::Command};

use batchline::testing::Sandbox;
use batchline_testkit::{DEADLINE, Process, Rabbit, free_port};

const MEMBERS: i64 = 6;
const SALES: i64 = 600;
/// `prepare` is the first commit, the six chunks of `earn` are next, and the calls of `reward` follow.
const MOMENTS: [(&str, &str); 5] = [
    ("before_commit:3", "200|0"),
    ("after_commit:4", "300|0"),
    ("after_commit:8", "400|2"),
    ("after_commit:10", "0|6"),
    ("before_report:5", ""),
];

async fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new(loyalty::app()).await;
    let mut log = String::new();
    (0..SALES).for_each(|sale| writeln!(log, "m{} spent 100", sale % MEMBERS).unwrap());
    sandbox.write("till.log", log);
    sandbox
        .write("job.yaml", include_str!("../../loyalty.yaml").replace("skip: { limit: 10 }", "chunk: 100"));
    sandbox
}

fn log_path(sandbox: &Sandbox) -> String {
    sandbox.path("till.log").display().to_string()
}

fn loyalty(sandbox: &Sandbox, arguments: &str, fault: &str) -> Process {
    let mut command = Command::new(env!("CARGO_BIN_EXE_loyalty"));
    command.args(arguments.split(' ')).current_dir(sandbox.path("")).env_clear();
    command.env("BATCHLINE_PARAM", format!("log={}", log_path(sandbox)));
    Process::spawn(command.env("BATCHLINE_DATABASE_URL", sandbox.url()).env("BATCHLINE_FAULT", fault))
}

async fn ends_with(process: &Process, code: Option<i32>) {
    assert_eq!(process.wait(DEADLINE).await.code(), code, "{}", process.stderr());
}

async fn points_and_vouchers(sandbox: &Sandbox) -> String {
    sandbox.sql("SELECT sum(points), (SELECT count(*) FROM vouchers) FROM balances").await.remove(0)
}

async fn assert_all_is_done_once(sandbox: &Sandbox) {
    let each =
        "SELECT DISTINCT points, count(*) FROM balances JOIN vouchers USING (member) GROUP BY member, points";
    assert_eq!(sandbox.sql(each).await, ["0|1"]);
    assert_eq!(points_and_vouchers(sandbox).await, "0|6");
}

#[tokio::test]
async fn a_killed_run_resumes() {
    for (moment, committed) in MOMENTS {
        let sandbox = sandbox().await;
        ends_with(&loyalty(&sandbox, "run job.yaml --slots 1", &format!("{moment}:kill")), None).await;
        if !committed.is_empty() {
            assert_eq!(points_and_vouchers(&sandbox).await, committed, "{moment}");
        }
        let others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
            AND backend_type = 'client backend' AND pid <> pg_backend_pid()";
        batchline_testkit::eventually(others, async || (sandbox.sql(others).await == ["0"]).then_some(()))
            .await;
        let run = sandbox.run(sandbox.path("job.yaml"), &[("log", &log_path(&sandbox))]).await.completed();
        assert_eq!((run.step("earn").written, &*run.step("reward").values["issued"]), (600, "6"), "{moment}");
        assert_all_is_done_once(&sandbox).await;
    }
}

#[tokio::test]
async fn a_cluster_outlives_its_workers() {
    let sandbox = sandbox().await.with_resources(&["shop"], &[]);
    let (broker, port) = (Rabbit::shared().vhost(), free_port());
    let coordinator =
        loyalty(&sandbox, &format!("coordinator --amqp-url {broker} --listen 127.0.0.1:{port}"), "");
    coordinator.wait_for_log("coordinator.started").await;
    let cluster = format!("--coordinator http://127.0.0.1:{port}");
    let submit = loyalty(&sandbox, &format!("submit job.yaml {cluster}"), "");
    let worker = |fault| loyalty(&sandbox, &format!("worker {cluster} --amqp-url {broker} --slots 1"), fault);
    for (fault, committed) in [
        ("after_commit:3:kill", "200|0"),
        ("before_commit:2:kill", "300|0"),
        ("after_commit:4:kill", "400|2"),
    ] {
        ends_with(&worker(fault), None).await;
        assert_eq!(points_and_vouchers(&sandbox).await, committed, "{fault}");
    }
    let _last = worker("");
    ends_with(&submit, Some(0)).await;
    assert_all_is_done_once(&sandbox).await;
}

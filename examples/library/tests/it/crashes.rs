//! Batchline's own test of this program, which a crate of yours does not need: whenever a process is killed,
//! each sale is credited once and each voucher is paid for once.

use std::{fmt::Write, fs, io::Write as _, process::Command};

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

/// Gives the coordinator, the client that has submitted the job, and the arguments for a worker.
async fn submit(sandbox: &Sandbox) -> (Process, Process, String) {
    let (broker, port) = (Rabbit::shared().vhost(), free_port());
    let coordinator =
        loyalty(sandbox, &format!("coordinator --amqp-url {broker} --listen 127.0.0.1:{port}"), "");
    coordinator.wait_for_log("coordinator.started").await;
    let cluster = format!("--coordinator http://127.0.0.1:{port}");
    let submit = loyalty(sandbox, &format!("submit job.yaml {cluster}"), "");
    (coordinator, submit, format!("worker {cluster} --amqp-url {broker} --slots 1"))
}

#[tokio::test]
async fn a_reader_that_is_killed_within_a_chunk_goes_on_from_its_checkpoint() {
    const LINE_BYTES: usize = "m0 spent 100\n".len();
    let sandbox = sandbox().await.with_resources(&["shop"], &[]);
    let path = log_path(&sandbox);
    let log = fs::read(&path).unwrap();
    // A pipe that stays open holds the reader in the middle of its third chunk.
    fs::remove_file(&path).unwrap();
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    let mut pipe = fs::File::options().read(true).write(true).open(&path).unwrap();
    pipe.write_all(&log[..250 * LINE_BYTES]).unwrap();
    let (_coordinator, submit, worker) = submit(&sandbox).await;
    let doomed = loyalty(&sandbox, &worker, "after_commit:2:kill");
    ends_with(&doomed, None).await;
    assert_eq!(points_and_vouchers(&sandbox).await, "100|0");
    fs::remove_file(&path).unwrap();
    sandbox.write("till.log", log);
    let heir = loyalty(&sandbox, &worker, "");
    ends_with(&submit, Some(0)).await;
    assert_all_is_done_once(&sandbox).await;
    let began_at = |worker: &Process, line: usize| {
        worker.stderr().contains(&format!("reading the till log from byte {}", line * LINE_BYTES))
    };
    assert!(began_at(&doomed, 0), "{}", doomed.stderr());
    assert!(began_at(&heir, 100) || began_at(&heir, 200), "{}", heir.stderr());
}

#[tokio::test]
async fn run_shows_the_programs_own_events() {
    let sandbox = sandbox().await;
    let run = loyalty(&sandbox, "run job.yaml", "");
    ends_with(&run, Some(0)).await;
    assert!(run.stderr().contains("reading the till log from byte 0"), "{}", run.stderr());
}

#[tokio::test]
async fn a_cluster_outlives_its_workers() {
    let sandbox = sandbox().await.with_resources(&["shop"], &[]);
    let (_coordinator, submit, arguments) = submit(&sandbox).await;
    let worker = |fault| loyalty(&sandbox, &arguments, fault);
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

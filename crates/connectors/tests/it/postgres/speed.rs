//! Timings of the writer alone: `cargo test --release -p batchline-connectors speed -- --ignored --nocapture`.

use std::time::Instant;

use batchline_api::Rows;

use super::fixture::*;

const TABLE: &str =
    "CREATE TABLE t (id bigint PRIMARY KEY, store_id integer NOT NULL, customer text NOT NULL,
    amount numeric(12,2) NOT NULL CHECK (amount >= 0), fee numeric(12,2) NOT NULL, currency text NOT NULL,
    paid_at timestamptz NOT NULL, memo text)";
const ROWS: usize = 200_000;

fn payments(dirty: bool) -> Rows {
    let each = |value: &dyn Fn(usize) -> String| (0..ROWS).map(value).collect::<Vec<_>>();
    let sign = |n| if dirty && n % 1000 == 999 { "-" } else { "" };
    rows([
        ("id", text(1_000_000..1_000_000 + ROWS)),
        ("store_id", text(each(&|n| (n * 7919 % 500).to_string()))),
        ("customer", text(each(&|n| format!("customer-{}", n * 7919 % 100_000)))),
        (
            "amount",
            typed("numeric(12,2)", each(&|n| format!("{}{}.{:02}", sign(n), 1 + n * 7919 % 2000, n % 100))),
        ),
        ("fee", typed("numeric(18,2)", each(&|n| format!("{}.{:02}", n * 7919 % 58, n % 97)))),
        ("currency", text(each(&|_| "EUR".into()))),
        ("paid_at", text(each(&|n| format!("2026-01-{:02}T{:02}:{:02}:07Z", 1 + n % 28, n % 24, n % 60)))),
        ("memo", text(each(&|n| if n * 7919 % 13 < 9 { "~".into() } else { format!("order {n}") }))),
    ])
}

/// Nanoseconds that this thread has spent on a processor.
fn cpu_time() -> u64 {
    let statistics = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
    statistics.split(' ').next().unwrap().parse().unwrap()
}

/// Two tasks, each on a thread of its own as in a worker.
#[test]
#[ignore = "a measurement, for release builds on Linux"]
fn two_hundred_thousand_rows() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let db = runtime.block_on(Db::new(TABLE));
    for (name, dirty, chunk) in
        [("clean", false, 50_000), ("dirty", true, 50_000), ("small", false, 100)].repeat(3)
    {
        runtime.block_on(db.run("TRUNCATE t"));
        let (cx, rows) = (tolerant(), payments(dirty));
        let writer = runtime.block_on(db.writer("t", &cx));
        let task = async |first: usize| {
            let mut bad = 0;
            for start in (first..first + ROWS / 2).step_by(chunk) {
                bad += commit(&*writer, &cx, start as i64, &rows.slice(start, chunk)).await.len();
            }
            assert_eq!(bad, if dirty { ROWS / 2000 } else { 0 });
            cpu_time()
        };
        let (started, task, runtime) = (Instant::now(), &task, runtime.handle());
        let cpu: u64 = std::thread::scope(|scope| {
            let threads = [0, ROWS / 2].map(|first| scope.spawn(move || runtime.block_on(task(first))));
            threads.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        println!(
            "{name}: {} ms, and {} ns of the tasks' CPU a row",
            started.elapsed().as_millis(),
            cpu / ROWS as u64
        );
    }
}

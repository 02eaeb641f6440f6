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

#[tokio::test]
#[ignore = "a measurement, for release builds on Linux"]
async fn two_hundred_thousand_rows() {
    let db = Db::new(TABLE).await;
    for (name, dirty, chunk) in
        [("clean", false, 50_000), ("dirty", true, 50_000), ("small", false, 100)].repeat(3)
    {
        db.run("TRUNCATE t").await;
        let (cx, rows) = (tolerant(), payments(dirty));
        let writer = db.writer("t", &cx).await;
        let (started, cpu, mut bad) = (Instant::now(), cpu_time(), 0);
        for start in (0..ROWS).step_by(chunk) {
            bad += commit(&*writer, &cx, start as i64, &rows.slice(start, chunk)).await.len();
        }
        println!(
            "{name}: {:.0?}, and {} ns of our CPU a row",
            started.elapsed(),
            (cpu_time() - cpu) / ROWS as u64
        );
        assert_eq!(bad, if dirty { ROWS / 1000 } else { 0 });
    }
}

//! The manual's Rust. `make package` also builds it as a crate of its own.

use batchline::{App, testing::Sandbox};

use super::blocks;

include!("program/main.rs");

#[tokio::test]
async fn the_first_program_runs() {
    let printed: Vec<_> = blocks("rust").into_iter().map(|block| block.text).collect();
    assert_eq!(printed, [include_str!("program/main.rs")]);
    let _takes_its_arguments_from_the_process = main;
    let sandbox = Sandbox::new(App::new().processor("settle", settle)).await;
    sandbox.write("payments.csv", include_str!("program/payments.csv"));
    let run = sandbox.run_text(include_str!("program/job.yaml"), &[]).await.completed();
    assert_eq!(run.step("load").filtered, 1);
    assert_eq!(sandbox.sql("SELECT count(*), sum(fee) FROM fees").await, ["2|87"]);
}

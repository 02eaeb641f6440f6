//! The example, on its own mock and with its own resources.

use std::process::Command;

use batchline_testkit::Process;

use super::copy_example;
use crate::support::{Output, Site, project_file};

async fn run_on_mock(site: &Site, job: &str, flags: &str) -> Output {
    let mut command = Command::new("python3");
    command.arg(project_file("examples/transactions/mock_api.py"));
    let usual = "--port 0 --pages 6 --stores 30 --latency 1 --errors 0.05 --throttles 0.01";
    let mock = Process::spawn(command.args(usual.split(' ')).args(flags.split_whitespace()));
    mock.wait_for_log("\n").await;
    Output::of(&Process::spawn(site.command(&format!("run {job}")).env("API_URL", mock.stdout().trim())))
        .await
}

async fn outlives_a_page_that_is_down(job: &str) {
    let site = Site::new().await;
    copy_example(&site, "batchline.yaml");
    copy_example(&site, job);
    run_on_mock(&site, job, "--down b:5").await.exits(1).says("b page 5");
    run_on_mock(&site, job, "").await.exits(0);
    let right = "SELECT count(*), min(id), max(id) FROM transactions
        WHERE (amount, store_id, store) = (id % 500 + 0.25, id % 30, 'Store ' || id % 30)
          AND city = (ARRAY['Accra', 'Lisbon', 'Osaka', 'Quito'])[store_id % 4 + 1]";
    assert_eq!(site.row(right).await, "450|1|450");
}

#[tokio::test]
async fn the_staged_shape_runs() {
    outlives_a_page_that_is_down("staged.yaml").await;
}

#[tokio::test]
async fn the_pipelined_shape_runs() {
    outlives_a_page_that_is_down("pipelined.yaml").await;
}

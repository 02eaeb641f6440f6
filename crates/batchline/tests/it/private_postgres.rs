//! `run` with no database of the user's.

use batchline_testkit::Process;

use crate::support::{Output, Site, project_file};

#[tokio::test]
async fn the_demo_runs_twice_and_survives_a_kill() {
    let site = Site::new().await;
    let cli = async |arguments: &[&str], fault: &str| {
        let mut command = site.command("");
        command.args(arguments).env_remove("BATCHLINE_DATABASE_URL").env("BATCHLINE_FAULT", fault);
        Output::of(&Process::spawn(command)).await
    };
    cli(&["list"], "").await.exits(2).says("no job has been run from this folder");
    let job = project_file("examples/demo/settle.yaml");
    let run = ["run", job.to_str().unwrap(), "-p", "day=2026-01-01"];
    let killed = cli(&run, "after_commit:2:kill").await;
    // Before any assertion, since this is also what stops the server that the kill left running.
    let resumed = cli(&run, "").await;
    assert_eq!(killed.says("fault fired").code, None);
    resumed.exits(0).says("resuming, as execution 2");
    cli(&[&run[..], &["--again"]].concat(), "").await.exits(0);
    let shown = cli(&["db", "-XAtc", "SELECT count(*), sum(fee) FROM settlements"], "").await.exits(0);
    assert_eq!(shown.stdout, "8|116.32\n");
}

//! A table with no key holds each row once, whatever is killed.

use batchline_testkit::Process;

use crate::{
    loading::{assert_holds_case, case_site},
    support::{Cluster, Output, Site, load_job},
};

const CASE: &str = "restart-append-no-key";
const MOMENTS: [&str; 4] = ["before_commit:4", "after_commit:4", "before_report:3", "before_ack:6"];

async fn site() -> Site {
    let site = case_site(CASE, "till integer, memo text, amount integer").await;
    site.write("job.yaml", load_job(&["chunk: 50"]));
    site
}

#[tokio::test]
async fn run_resumes_at_once_after_a_kill_at_each_moment() {
    for (moment, slots) in MOMENTS.into_iter().zip([1, 3, 2, 5]) {
        let site = site().await;
        let killed = Process::spawn(
            site.command("run job.yaml --slots 2").env("BATCHLINE_FAULT", format!("{moment}:kill")),
        );
        assert_eq!(Output::of(&killed).await.says("fault fired").code, None);
        site.until("SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'").await;
        assert_eq!(site.row("SELECT count(*) BETWEEN 50 AND 450 FROM t").await, "t");
        site.cli("status 1").await.exits(0).says("failed").says("ended without warning");
        let resumed = site.cli(&format!("run job.yaml --json --slots {slots}")).await.exits(0);
        assert_eq!(resumed.counts("load"), [500, 0, 500, 0]);
        site.cli("run job.yaml").await.exits(4);
        assert_holds_case(&site, CASE).await;
    }
}

#[tokio::test]
async fn a_killed_workers_chunks_are_redone() {
    for moment in MOMENTS {
        let site = site().await;
        let cluster = Cluster::start(&site).await;
        let doomed = cluster.worker_with_fault("--slots 2", &format!("{moment}:kill")).await;
        let submit = cluster.spawn("submit job.yaml --json");
        assert_eq!(Output::of(&doomed).await.says("fault fired").code, None);
        let _heir = cluster.worker("--slots 3").await;
        let output = Output::of(&submit).await.exits(0);
        assert_eq!((output.counts("load"), &output.json()["execution"]), ([500, 0, 500, 0], &1.into()));
        assert_holds_case(&site, CASE).await;
        if !moment.starts_with("before_ack") {
            let lost = &cluster.events("task.lost")[0];
            assert!(lost["worker"].as_str().unwrap().ends_with(&format!("/{}", doomed.pid())), "{lost}");
        }
    }
}

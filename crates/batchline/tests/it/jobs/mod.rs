//! The job model: instances, executions, tasklets and flows.

mod flows;
mod history;
mod identity;
mod refusals;
mod resources;
mod tasklets;

use crate::support::{Output, Site, gate};

/// The work of a step that leaves a line in the table `log`.
const LOG: &str = "sql: { run: \"INSERT INTO log (line) VALUES ('ran')\" }";
const FAIL_UNTIL_MENDED: &str = "sql: { run: SELECT FROM mended }";

async fn site(job_keys: &str) -> Site {
    let site = Site::new().await;
    site.sql("CREATE TABLE log (id serial, line text)").await;
    write_job(&site, job_keys);
    site
}

fn write_job(site: &Site, keys: &str) {
    site.write("job.yaml", format!("job: test\n{keys}\n"));
}

async fn mend(site: &Site) {
    site.sql("CREATE TABLE mended ()").await;
}

async fn logged(site: &Site) -> Vec<String> {
    site.sql("SELECT line FROM log ORDER BY id").await
}

/// As in `a completed, b failed`.
fn statuses(output: &Output) -> String {
    let show = |step: &serde_json::Value| ["name", "status"].map(|key| step[key].as_str().unwrap()).join(" ");
    output.json()["steps"].as_array().unwrap().iter().map(show).collect::<Vec<_>>().join(", ")
}

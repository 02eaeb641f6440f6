//! A wrong job or parameter is refused before any step runs.

use super::{LOG, logged, site, write_job};

#[tokio::test]
async fn a_wrong_later_step_keeps_the_first_from_running() {
    let site = site("").await;
    for (second, message) in [
        (format!("after: [b], {LOG}"), "line 5: `after` forms a cycle through `b`"),
        (format!("after: [frist], {LOG}"), "there is no step `frist`"),
        (format!("when: ':first.raed > 0', {LOG}"), "did you mean `first.read`?"),
        (format!("when: ':first.read >', {LOG}"), "job.yaml line 5"),
        (format!("expect: ':b.nothing = 1', {LOG}"), "no parameter or value `b.nothing`"),
        ("after: [], sql: { run: 'SELECT :first.read' }".to_owned(), "before step `first` has ended"),
        ("read: { stage: s }, write: { discard: {} }".to_owned(), "no step writes the stage `s`"),
    ] {
        let steps = format!("steps:\n  - {{ name: first, {LOG} }}\n  - {{ name: b, {second} }}");
        write_job(&site, &format!("on_failure: {{ {LOG} }}\n{steps}"));
        site.cli("run job.yaml").await.exits(2).says(message);
    }
    assert_eq!(logged(&site).await, [""; 0]);
}

#[tokio::test]
async fn a_wrong_parameter_makes_no_execution() {
    let site = site(&format!("params: {{ day: {{ type: date }} }}\nsteps: [{{ name: a, {LOG} }}]")).await;
    for (flags, message) in [
        ("", "parameter `day` is missing; add -p day=2026-01-31"),
        ("-p day=2026-02-30", "parameter `day`: \"2026-02-30\""),
        ("-p day=2026-01-01 -p days=1", "did you mean `day`?"),
        ("-p day=2026-01-01 -p day=2026-01-02", "given twice"),
        ("-p day", "NAME=VALUE"),
    ] {
        site.cli(&format!("run job.yaml {flags}")).await.exits(2).says(message);
    }
    assert_eq!(site.cli("list --json").await.json()["executions"], serde_json::json!([]));
}

#[tokio::test]
async fn data_in_place_of_a_job_points_to_init() {
    let site = site("").await;
    site.write("bank.csv", "id,amount\n1,2\n");
    for command in ["run", "check", "preview"] {
        site.cli(&format!("{command} bank.csv")).await.exits(2).says("batchline init bank.csv --table");
    }
    site.write("job.json", r#"{"job": "j", "steps": [{"name": "a", "sql": {"run": "SELECT 1"}}]}"#);
    site.cli("run job.json").await.exits(0);
}

//! What earlier steps make is no mistake, and a near miss still is.

use super::{bare, changed};
use crate::support::Site;

const JOB: &str = r#"job: chain
steps:
  - name: prepare
    sql: { run: "CREATE TABLE squares (n bigint, square bigint); SELECT max(n) AS top FROM squares" }
  - name: make
    read: { range: { from: 1, to: 5 } }
    process: [set: { square: n * n }]
    write: [csv: { path: out/squares.csv }, stage: made]
    totals: { sum: sum(square) }
  - name: save
    when: :make.sum > :prepare.top
    read: { stage: made }
    process: [filter: square < :make.sum]
    write: { postgres: { table: squares } }
  - name: again
    read: { csv: { path: out/squares.csv } }
    write: { csv: { path: "copy-{prepare.top}.csv" } }
  - name: elsewhere
    pool: scoring
    custom: score
"#;

#[tokio::test]
async fn what_earlier_steps_make_is_no_error() {
    let site = Site::new().await;
    site.write("job.yaml", JOB);
    for output in [site.cli("check job.yaml").await, bare(&site, "check job.yaml").await] {
        (output.exits(0).says("step `prepare` makes squares").says("until step `make` has run"))
            .says("a value that `prepare` hands on")
            .says("the workers of pool `scoring`");
    }
}

#[tokio::test]
async fn a_near_miss_is() {
    let site = Site::new().await;
    for (old, new, told) in [
        ("table: squares", "table: sqares", "did you mean `squares`?"),
        ("square bigint", "squared bigint", "table squares will have no column `square`"),
        ("filter: square", "filter: sqare", "did you mean `square`?"),
        (
            "read: { csv: { path: out/squares",
            "read: { csv: { path: out/cubes",
            "there is no file `out/cubes.csv`",
        ),
        (
            "  - name: again\n",
            "  - name: again\n    after: [prepare]\n",
            "there is no file `out/squares.csv`",
        ),
        ("    pool: scoring\n", "", "this program has no custom tasklet `score`"),
    ] {
        site.write("job.yaml", changed(JOB, &[(old, new)]));
        for output in [site.cli("check job.yaml").await, bare(&site, "check job.yaml").await] {
            output.exits(2).says(told).says("job.yaml: 1 error");
        }
    }
}

#[tokio::test]
async fn a_missing_program_is_an_error_unless_it_may_be_there_by_then() {
    let site = Site::new().await;
    let declare = |run| {
        site.write("batchline.yaml", format!("resources: {{ tool: {{ command: {{ run: [{run}] }} }} }}"))
    };
    let processor = "read: { range: { from: 1, to: 2 } }, process: [command: tool], write: { discard: {} }";
    for work in ["command: tool", processor] {
        let check = async |before: &str, keys: &str| {
            site.write("job.yaml", format!("job: j\nsteps: [{before} {{ name: b, {keys} {work} }}]"));
            site.cli("check job.yaml").await
        };
        declare("sh");
        check("", "").await.exits(0);
        for run in ["no-such-program", "./job.yaml"] {
            declare(run);
            check("", "").await.exits(2).says(&format!("cannot start \"{run}\"")).says("job.yaml: 1 error");
        }
        check("", "pool: gpu,").await.exits(0).says("the workers of pool `gpu` must have");
        check("{ name: a, sql: { run: 'DO $$ BEGIN PERFORM 1; END $$' } },", "")
            .await
            .exits(0)
            .says("unless step `a` makes it");
    }
}

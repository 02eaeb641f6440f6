//! Tables reach other tables exactly, even while they change.

use std::fs;

use crate::support::{Output, Site, gate::Gate, project_file};

fn case_file(case: &str, name: &str) -> String {
    fs::read_to_string(project_file(&format!("cases/table-{case}/{name}"))).unwrap()
}

async fn case_site(case: &str) -> Site {
    let site = Site::new().await;
    site.sql(&case_file(case, "setup.sql")).await;
    site
}

/// How many rows each of the case's checks finds wrong.
async fn faults(site: &Site, case: &str) -> Vec<String> {
    site.sql(&case_file(case, "check.sql")).await
}

/// `more` are further keys of the step, each followed by a comma.
fn step(name: &str, read: &str, more: &str, write: &str) -> String {
    format!(
        "  - {{ name: {name}, read: {{ postgres: {{ {read} }} }}, {more} write: {{ postgres: {{ {write} }} }} }}\n"
    )
}

fn write_job(site: &Site, steps: &[String]) {
    site.write("job.yaml", format!("job: copy\nsteps:\n{}", steps.concat()));
}

async fn run(site: &Site, slots: u32) -> Output {
    site.cli(&format!("run job.yaml --again --json --slots {slots}")).await.exits(0)
}

#[tokio::test]
async fn rich_types_arrive_exact() {
    let site = case_site("rich-types").await;
    write_job(&site, &[step("copy", "table: src", "", "table: dst")]);
    assert_eq!(run(&site, 2).await.counts("copy"), [4, 0, 4, 0]);
    assert_eq!(faults(&site, "rich-types").await, ["0"]);
}

#[tokio::test]
async fn awkward_names_mean_what_they_say() {
    let site = case_site("awkward-identifiers").await;
    let (read, write) =
        (r#"table: '"Sales Data"."Order"', key: ID"#, r#"table: '"Sales Data"."order"', upsert: [ID]"#);
    write_job(&site, &[step("copy", read, "chunk: 1,", write)]);
    assert_eq!(run(&site, 2).await.counts("copy"), [2, 0, 2, 0]);
    assert_eq!(faults(&site, "awkward-identifiers").await, ["0"]);
}

#[tokio::test]
async fn null_and_repeated_keys_lose_no_row() {
    let site = case_site("split-null-repeated-key").await;
    for (slots, ranged) in [(1, ""), (3, ""), (16, ""), (3, ", snapshot: false")] {
        site.sql("TRUNCATE dst, dst_null, dst_empty").await;
        if !ranged.is_empty() {
            site.sql(
                "CREATE INDEX ON src (grp); CREATE INDEX ON src_null (grp); CREATE INDEX ON src_empty (grp)",
            )
            .await;
        }
        let copy = |it| {
            step(
                &format!("copy{it}"),
                &format!("table: src{it}, key: grp{ranged}"),
                "chunk: 50,",
                &format!("table: dst{it}"),
            )
        };
        write_job(&site, &["", "_null", "_empty"].map(copy));
        assert_eq!(run(&site, slots).await.counts("copy"), [1000, 0, 1000, 0]);
        assert_eq!(faults(&site, "split-null-repeated-key").await, ["0", "0", "0"]);
    }
}

#[tokio::test]
async fn a_step_that_changes_what_it_selects_by_does_each_row_once() {
    let site = case_site("changes-mid-run").await;
    let more = r#"chunk: 100, process: [{ set: { state: "'done'", passes: passes + 1 } }],"#;
    write_job(&site, &[step("work", "table: task, where: state = 'new'", more, "table: task, update: [id]")]);
    assert_eq!(run(&site, 4).await.counts("work"), [1000, 0, 1000, 0]);
    assert_eq!(faults(&site, "changes-mid-run").await[1], "0");
}

#[tokio::test]
async fn rows_that_move_between_ranges_are_copied_as_they_were() {
    for snapshot in [", snapshot: true", ""] {
        let site = case_site("changes-mid-run").await;
        site.sql(
            "CREATE INDEX ON wallet (slot);
             CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql
                 AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(7, 7); RETURN NEW; END';
             CREATE TRIGGER wait BEFORE INSERT ON wallet_copy FOR EACH ROW WHEN (NEW.slot > 100) EXECUTE FUNCTION wait()",
        )
        .await;
        let read = format!("table: wallet, key: slot{snapshot}");
        write_job(&site, &[step("copy", &read, "chunk: 100, ordered: true,", "table: wallet_copy")]);
        let gate = Gate::shut(&site).await;
        let running = site.spawn("run job.yaml --slots 4");
        site.until("SELECT count(*) = 100 FROM wallet_copy").await;
        site.sql(&case_file("changes-mid-run", "during.sql")).await;
        gate.open().await;
        Output::of(&running).await.exits(0);
        assert_eq!(faults(&site, "changes-mid-run").await[0], "0");
    }
}

#[tokio::test]
async fn a_lookup_fills_rows_and_a_bad_one_is_named_by_its_key() {
    let site = Site::new().await;
    site.sql(
        "CREATE TABLE stores AS SELECT i AS id, 'r' || i AS region FROM generate_series(0, 41) i;
         CREATE TABLE payments (id int PRIMARY KEY, store int, until date); CREATE TABLE t (LIKE payments, region text);
         INSERT INTO payments SELECT i, i, 'infinity' FROM generate_series(1, 42) i",
    )
    .await;
    let more = "process: [{ filter: until > date '2026-01-01' }, { lookup: { table: stores, match: { store: id }, take: [region] } }],";
    write_job(&site, &[step("copy", "table: payments", more, "table: t")]);
    site.cli("run job.yaml").await.exits(1).says("payments id 42: stores has no row with id 42");
    site.sql("INSERT INTO stores VALUES (42, 'r42')").await;
    site.cli("run job.yaml").await.exits(0);
    assert_eq!(
        site.row("SELECT count(*) FROM t WHERE region = 'r' || id AND until = 'infinity'").await,
        "42"
    );
}

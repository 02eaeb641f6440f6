//! A file holds each row once, whatever is killed.

use std::fs;

use batchline_testkit::Process;
use serde_json::Value;

use crate::support::{Output, Site, project_file};

fn job(read: &str, write: &str, more: &str) -> String {
    format!("job: copy\nsteps:\n  - {{ name: copy, read: {{ {read} }}, write: {{ {write} }}, {more} }}")
}

fn names(site: &Site, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(site.path(folder)).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[tokio::test]
async fn three_kills_leave_the_bytes_of_an_uninterrupted_run() {
    let site = Site::new().await;
    let case = |name| fs::read(project_file(&format!("cases/restart-file-output/{name}"))).unwrap();
    site.write("in.csv", case("input.csv"));
    site.write("job.yaml", job("csv: { path: in.csv }", "csv: { path: out/a.csv }", "chunk: 40"));
    for moment in ["before_commit:1", "after_commit:2", "before_report:2"] {
        let mut command = site.command("run job.yaml --slots 1");
        let killed = Process::spawn(command.env("BATCHLINE_FAULT", format!("{moment}:kill")));
        assert_eq!(Output::of(&killed).await.says("fault fired").code, None);
        site.until("SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'").await;
        assert_eq!(names(&site, "out"), [".a.csv.batchline"]);
        if moment == "after_commit:2" {
            // As if the kill had come in the middle of writing the newest part.
            let work = format!("out/.a.csv.batchline/{}", names(&site, "out/.a.csv.batchline")[0]);
            let key = |name: &String| name.split_once('-').and_then(|(key, _)| key.parse::<i64>().ok());
            let newest = format!("{work}/{}", names(&site, &work).into_iter().max_by_key(key).unwrap());
            site.write(&newest, &fs::read(site.path(&newest)).unwrap()[..301]);
        }
    }
    assert_eq!(site.cli("run job.yaml --json").await.exits(0).counts("copy"), [300, 0, 300, 0]);
    assert_eq!(names(&site, "out"), ["a.csv"]);

    site.cli("run job.yaml --again").await.exits(1).says("already exists").says("overwrite: true");
    site.write(
        "whole.yaml",
        job("csv: { path: in.csv }", "csv: { path: b.csv }", "").replacen("copy", "whole", 1),
    );
    site.cli("run whole.yaml").await.exits(0);
    let written = fs::read_to_string(site.path("out/a.csv")).unwrap();
    assert_eq!(written, fs::read_to_string(site.path("b.csv")).unwrap());
    let line = |row: &Value| match (row["id"].as_str().unwrap(), row["text"].as_str().unwrap()) {
        (id, text) if text.contains('\n') => format!("{id},\"{text}\"\n"),
        (id, text) => format!("{id},{text}\n"),
    };
    let expected: Vec<Value> = serde_json::from_slice(&case("expected.json")).unwrap();
    assert_eq!(written, format!("id,text\n{}", expected.iter().map(line).collect::<String>()));
}

#[tokio::test]
async fn a_replay_does_not_replace_the_file_by_its_few_rows() {
    let site = Site::new().await;
    site.write("in.csv", "n\n1\nx\n3\n");
    let read = "csv: { path: in.csv, columns: { n: integer } }";
    site.write("job.yaml", job(read, "csv: { path: out.csv, overwrite: true }", "skip: { limit: 1 }"));
    site.cli("run job.yaml").await.exits(0);
    site.write("mended.csv", "n\n2\n");
    site.cli("replay 1 --step copy --rows mended.csv").await.exits(1).says("move it away");
    fs::rename(site.path("out.csv"), site.path("first.csv")).unwrap();
    site.cli("restart 2").await.exits(0);
    let read = |name| fs::read_to_string(site.path(name)).unwrap();
    assert_eq!([read("first.csv"), read("out.csv")], ["n\n1\n3\n", "n\n2\n"]);
}

#[tokio::test]
async fn a_file_is_published_only_once_its_expect_holds() {
    let site = Site::new().await;
    site.write("in.csv", "n\n1\n2\n");
    site.write(
        "job.yaml",
        job("csv: { path: in.csv }", "csv: { path: out.csv }", "expect: ':copy.read = 3'"),
    );
    site.cli("run job.yaml").await.exits(1);
    assert!(!site.path("out.csv").exists());
    site.write("in.csv", "n\n1\n2\n3\n");
    site.cli("restart 1").await.exits(0);
    assert_eq!(fs::read_to_string(site.path("out.csv")).unwrap(), "n\n1\n2\n3\n");
}

#[tokio::test]
async fn overwrite_spares_the_input_and_what_is_not_a_part() {
    let site = Site::new().await;
    site.write("in/a.csv", "n\n1\n");
    let write = |path: &str| {
        let writer = format!("csv: {{ path: {path}, overwrite: true }}");
        site.write("job.yaml", job("csv: { path: 'in/*.csv' }", &writer, ""));
    };
    write("./in/all.csv");
    site.cli("run job.yaml").await.exits(0);
    site.cli("run job.yaml --again").await.exits(1).says("which is also its output");
    for (folder, mine) in [("x", "part-0000001.csv/mine.txt"), ("y", "part-1234567-drawing.pdf")] {
        site.write(&format!("{folder}/{mine}"), "mine");
        write(&format!("{folder}/"));
        site.cli("run job.yaml --again").await.exits(1).says("not a part of an output");
    }
}

#[tokio::test]
async fn the_name_as_it_is_filled_in_picks_tabs_and_compression() {
    let site = Site::new().await;
    site.write("in.csv", "a,b\n1,2\n");
    let steps = job("csv: { path: in.csv }", "csv: { path: '{out}' }", "");
    site.write("job.yaml", format!("params: {{ out: {{ type: text }} }}\n{steps}"));
    for (out, start) in [("p.tsv", &b"a\tb"[..]), ("x.tsv.d/p.csv", b"a,b"), ("p.csv.gz", b"\x1f\x8b")] {
        site.cli(&format!("run job.yaml -p out={out}")).await.exits(0);
        assert!(fs::read(site.path(out)).unwrap().starts_with(start), "{out}");
    }
}

async fn copied(site: &Site, job: &str) -> String {
    site.write("job.yaml", job);
    let _ = fs::remove_file(site.path("out.csv"));
    site.cli("run job.yaml --again").await.exits(0);
    fs::read_to_string(site.path("out.csv")).unwrap()
}

const TO_CSV: &str = "csv: { path: out.csv }";

#[tokio::test]
async fn a_stage_hands_on_the_columns_of_all_its_pieces_even_with_no_rows() {
    let site = Site::new().await;
    site.write("in1.csv", "a,b\n1,2\n");
    site.write("in2.csv", "a,b,c\n3,4,5\n");
    for (condition, expected) in [("true", "a,b,c\n1,2,\n3,4,5\n"), ("false", "a,b,c\n")] {
        let first = job("csv: { path: 'in*.csv' }", "stage: s", &format!("process: [filter: '{condition}']"));
        let both = format!("{first}\n  - {{ name: out, read: {{ stage: s }}, write: {{ {TO_CSV} }} }}");
        assert_eq!(copied(&site, &both).await, expected);
    }
}

#[tokio::test]
async fn an_instant_in_parquet_that_is_declared_a_timestamp_is_in_the_zone_of_the_job() {
    let site = Site::new().await;
    site.write("in.csv", "t\n2026-06-01 12:00:00+02\n");
    site.write(
        "job.yaml",
        job("csv: { path: in.csv, columns: { t: timestamptz } }", "parquet: { path: t.parquet }", ""),
    );
    site.cli("run job.yaml").await.exits(0);
    let back = job("parquet: { path: t.parquet, columns: { t: timestamp } }", TO_CSV, "");
    let text = copied(&site, &format!("timezone: Europe/Paris\n{back}")).await;
    assert!(text.contains("12:00:00"), "{text}");
}

#[tokio::test]
async fn the_end_mark_of_dos_is_no_row_unless_it_is_quoted() {
    let site = Site::new().await;
    site.write("in.csv", "code\r\nA\r\n\"\x1a\"\r\n\x1a");
    assert_eq!(copied(&site, &job("csv: { path: in.csv }", TO_CSV, "")).await, "code\nA\n\"\x1a\"\n");
}

#[tokio::test]
async fn an_empty_value_takes_a_pattern_to_no_other_folder() {
    let site = Site::new().await;
    let files = ["in/top.csv", "in/keep/deep.csv"];
    files.iter().for_each(|name| site.write(name, "a"));
    for (pattern, code) in
        [("in/*{v}*", 1), ("in/{v}/*.csv", 1), ("in/{v}{v}/top.csv", 1), ("in/none{v}*", 0)]
    {
        let step = format!("name: a, files: {{ delete: '{pattern}' }}");
        site.write("job.yaml", format!("job: j\nparams: {{ v: {{ type: text }} }}\nsteps: [{{ {step} }}]"));
        site.cli("run job.yaml --again -p v=").await.exits(code);
        assert!(files.iter().all(|name| site.path(name).exists()), "{pattern}");
    }
}

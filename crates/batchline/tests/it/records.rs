//! JSON and fixed-width files reach their tables.

use std::fs;

use crate::{
    loading::assert_holds_case,
    support::{Site, load_job, project_file},
};

fn job(reader: &str, keys: &[&str]) -> String {
    load_job(keys).replace("csv: { path: in.csv }", reader)
}

fn copy(site: &Site, case: &str, name: &str) {
    site.write(name, fs::read(project_file(&format!("cases/{case}/{name}"))).unwrap());
}

#[tokio::test]
async fn a_nul_in_json_lines_is_rejected_by_line_and_column() {
    let (site, case) = (Site::new().await, "jsonl-nul-character");
    copy(&site, case, "input.jsonl");
    site.sql("CREATE TABLE t (id integer, note text, extra jsonb)").await;
    site.write("job.yaml", job("jsonl: { path: input.jsonl }", &["skip: { limit: 2 }"]));
    let output = site.cli("run job.yaml --json").await.exits(0);
    assert_eq!(output.counts("load"), [5, 0, 3, 2]);
    assert_holds_case(&site, case).await;
    let rejects = site.cli(&format!("rejects {}", output.json()["execution"])).await.exits(0).stdout;
    for (line, column) in [("line 2", "column note"), ("line 4", "column extra")] {
        assert!(rejects.lines().any(|it| it.contains(line) && it.contains(column)), "{rejects}");
    }
}

#[tokio::test]
async fn fixed_widths_count_bytes_or_characters() {
    let (site, case) = (Site::new().await, "fixed-width-byte-columns");
    site.sql("CREATE TABLE t (code text, shop text, amount integer, day text)").await;
    for (name, option) in [("input.txt", "encoding: cp949"), ("input-chars.txt", "unit: chars")] {
        copy(&site, case, name);
        site.sql("TRUNCATE t").await;
        let fields = "{ name: code, width: 4 }, { name: shop, width: 12 }, { name: amount, width: 7 }, { name: day, width: 8 }";
        site.write("job.yaml", job(&format!("fixed: {{ path: {name}, {option}, fields: [{fields}] }}"), &[]));
        site.cli("run job.yaml --again").await.exits(0);
        assert_holds_case(&site, case).await;
    }
}

#[tokio::test]
async fn a_header_and_a_trailer_serve_in_conditions_statements_and_paths() {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (id integer)").await;
    let reader = "fixed:
        path: in.txt
        fields: [{ name: id, width: 3 }]
        header: [{ width: 1, value: H }, { name: day, width: 8, type: date, format: '%Y%m%d' }]
        trailer: [{ width: 1, value: T }, { name: count, width: 2, type: integer }]";
    let later = "  - name: note
    sql: { run: 'INSERT INTO t VALUES (:load.trailer.count * 100)' }
  - name: again
    read: { jsonl: { path: '{load.header.day:%m%d}.jsonl' } }
    write: { postgres: { table: t } }
";
    site.write("job.yaml", job(reader, &["expect: :load.read = :load.trailer.count"]) + later);
    site.write("0102.jsonl", r#"{"id":7}"#);

    site.write("in.txt", "H20260102\n001\n002\n");
    site.cli("run job.yaml").await.exits(1).says("the trailer is missing");
    assert_eq!(site.row("SELECT count(*) FROM t").await, "0");
    site.write("in.txt", "H20260102\n001\n002\nT03\n");
    site.cli("run job.yaml").await.exits(1).says("load.trailer.count");
    site.write("in.txt", "H20260102\n001\n002\nT02\n");
    site.cli("run job.yaml").await.exits(0);
    assert_eq!(site.sql("SELECT id FROM t ORDER BY id").await, ["1", "2", "7", "200"]);
}

#[tokio::test]
async fn a_declared_key_is_found_whatever_else_the_files_hold_or_else_refused() {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (paid_at date)").await;
    let reader = "jsonl: { path: '*.jsonl', columns: { paid_at: date }, other_keys: ignore }";
    site.write("job.yaml", job(reader, &["skip: { limit: 1 }"]));
    site.write("a.jsonl", "{\"\": 0}\n{\"PaidAt\": \"2026-01-01\"}");
    site.write("b.jsonl", "{\"PaidAt\":");
    assert_eq!(site.cli("run job.yaml --json").await.exits(0).counts("load"), [3, 0, 2, 1]);
    assert_eq!(site.row("SELECT max(paid_at) FROM t").await, "2026-01-01");
    for other in ["paidAt", "paid_at"] {
        site.write("b.jsonl", format!("{{\"{other}\": \"2026-01-02\"}}"));
        site.cli("run job.yaml --again")
            .await
            .exits(1)
            .says("b.jsonl")
            .says("could be the key \"PaidAt\" or");
    }
}

#[tokio::test]
async fn an_empty_file_that_should_have_a_header_is_let_by_under_allow_empty() {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (a text)").await;
    site.write("in.txt", "");
    for (is_allowed, code) in [(false, 1), (true, 0)] {
        let layout = "header: [{ width: 1, value: H }], fields: [{ name: a, width: 1 }]";
        site.write(
            "job.yaml",
            job(&format!("fixed: {{ path: in.txt, {layout}, allow_empty: {is_allowed} }}"), &[]),
        );
        site.cli("run job.yaml").await.exits(code);
    }
}

#[tokio::test]
async fn text_that_is_made_of_a_column_keeps_its_decimal_mark() {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (v numeric)").await;
    site.write("in.csv", "a;b\n1.234;1,500\n");
    for (expression, expected) in [
        ("nullif(trim(a), 'NA')", Some("1234")),
        ("case when a = '' then '0' else b end", Some("1.500")),
        ("replace(b, ',', '.')", Some("1.500")),
        ("(length(a) * 0.001 + 1)::text", Some("1.005")),
        ("coalesce(a, 1.5::text)", None),
    ] {
        let process = format!("process: [set: {{ v: \"{expression}\" }}, select: [v]]");
        site.write("job.yaml", job("csv: { path: in.csv, decimal: ',' }", &[&process, "skip: { limit: 1 }"]));
        site.cli("run job.yaml --again").await.exits(0);
        assert_eq!(site.sql("DELETE FROM t RETURNING v").await, Vec::from_iter(expected), "{expression}");
    }
}

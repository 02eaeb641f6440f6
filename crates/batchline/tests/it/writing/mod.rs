//! The `postgres` writer's modes, from job file to table.

use std::fs;

use batchline_testkit::Pooler;
use serde_json::Value;

use crate::support::{Site, csv, load_job, project_file};

#[tokio::test]
async fn the_last_row_wins_an_upsert_at_any_chunk_size() {
    let case = |name| fs::read_to_string(project_file("cases/csv-upsert-duplicate-keys").join(name)).unwrap();
    let (site, expected) = (Site::new().await, case("expected.json").parse::<Value>().unwrap());
    site.write("in.csv", case("input.csv"));
    for (chunk, slots) in [(1, 1), (1, 4), (3, 1), (3, 4), (1000, 1), (1000, 4)] {
        site.sql(&format!("DROP TABLE IF EXISTS stock; {}", case("setup.sql"))).await;
        let job = load_job(&[&format!("chunk: {chunk}")]);
        site.write("job.yaml", job.replace("table: t", "table: stock, upsert: [shop, sku]"));
        let output = site.cli(&format!("run job.yaml --again --json --slots {slots}")).await.exits(0);
        assert_eq!(output.counts("load"), [8, 0, 8, 0]);
        let stock = "SELECT json_agg(s ORDER BY shop, sku COLLATE \"C\") FROM (SELECT shop::text, sku, qty::text FROM stock) s";
        assert_eq!(site.row(stock).await.parse::<Value>().unwrap(), expected);
    }
}

#[tokio::test]
async fn every_mode_and_the_reader_and_lookup_work_through_pgbouncer() {
    let site = Site::new().await;
    let pooler = Pooler::before(&site.url).await;
    site.sql("CREATE TABLE t (id int PRIMARY KEY, n int CHECK (n <> 13))").await;
    site.write(
        "batchline.yaml",
        format!("resources: {{ shop: {{ postgres: {{ url: '{}' }} }} }}", pooler.url),
    );
    let after = "  - { name: after, sql: { run: 'CREATE TEMP TABLE scratch (); SELECT 1 AS one' } }\n";
    for (mode, keys, written, sum) in [
        ("table: t", 20, 19, "197"),
        ("table: t, ignore_duplicates: [id]", 7, 19, "197"),
        ("table: t, upsert: [id]", 7, 19, "288"),
        ("table: t, update: [id]", 20, 19, "197"),
        ("sql: 'UPDATE t SET n = n + 100 WHERE id = :id'", 7, 20, "2197"),
    ] {
        site.write("in.csv", csv("id,n", 20, |n| format!("{},{n}", (n - 1) % keys)));
        site.write(
            "job.yaml",
            load_job(&["chunk: 9", "skip: { limit: 1 }"]).replace("table: t", mode) + after,
        );
        let output = site.cli("run job.yaml --again --json --slots 4").await.exits(0);
        let found = (output.counts("load")[2], site.row("SELECT sum(n) FROM t").await);
        assert_eq!(found, (written, sum.to_owned()), "{mode}");
    }
    site.sql("CREATE TABLE copies (id int, n int); CREATE TABLE ids AS SELECT id FROM t; ALTER TABLE ids ADD PRIMARY KEY (id)").await;
    for source in ["table: ids", "table: ids, snapshot: true", "query: TABLE ids"] {
        let lookup = "process: [lookup: { table: t, match: { id: id }, take: n }]";
        let job =
            load_job(&["chunk: 3", lookup]).replace("postgres: { table: t }", "postgres: { table: copies }");
        site.write("job.yaml", job.replace("csv: { path: in.csv }", &format!("postgres: {{ {source} }}")));
        site.cli("run job.yaml --again --slots 4").await.exits(0);
        let copied = site.sql("SELECT c::text FROM copies c ORDER BY id; TRUNCATE copies").await;
        assert_eq!(copied, site.sql("SELECT t::text FROM t ORDER BY id").await, "{source}");
    }
}

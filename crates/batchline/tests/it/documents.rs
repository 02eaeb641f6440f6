//! Jobs that read and write MongoDB.

use std::fs;

use batchline_testkit::{Mongo, Process};
use mongodb::{
    Database,
    bson::{Bson, Document, doc},
};

use crate::support::{Output, Site, csv, project_file};

fn job(read: &str, write: &str, more: &str) -> String {
    format!(
        "job: load\nsteps:\n  - name: load\n    read: {{ {read} }}\n    write: {{ {write} }}\n    {more}\n"
    )
}

async fn documents(database: &Database, order: &str) -> Vec<Document> {
    let mut cursor = database.collection("c").find(doc! {}).sort(doc! { order: 1 }).await.unwrap();
    let mut all = Vec::new();
    while cursor.advance().await.unwrap() {
        all.push(cursor.deserialize_current().unwrap());
    }
    all
}

async fn assert_numbers(database: &Database, last: i32) {
    let numbers: Vec<_> = documents(database, "n").await.iter().map(|it| it.get_i32("n").unwrap()).collect();
    assert_eq!(numbers, (1..=last).collect::<Vec<_>>());
}

#[tokio::test]
async fn docstore_type_mapping() {
    let Some((site, database)) = Site::with_mongo().await else { return };
    let case =
        |name| fs::read_to_string(project_file(&format!("cases/docstore-type-mapping/{name}"))).unwrap();
    site.write("in.csv", case("input.csv"));
    let read = "csv: { path: in.csv, columns: { id: bigint, price: numeric, at: timestamptz, ok: boolean } }";
    let job = |more| {
        job(
            read,
            &format!("mongodb: {{ collection: c, upsert: [_id]{more} }}"),
            "process: [{ rename: { id: _id } }]",
        )
    };
    site.write("job.yaml", job(""));
    site.cli("run job.yaml").await.exits(1).says("in.csv line 3").says("timestamps: truncate");
    site.write("job.yaml", job(", timestamps: truncate"));
    let parse = |line| Bson::try_from(serde_json::from_str::<serde_json::Value>(line).unwrap()).unwrap();
    let text = case("expected.extjson");
    let mut expected: Vec<_> = text.lines().map(|line| parse(line).as_document().unwrap().clone()).collect();
    expected.sort_by_key(|it| it.get_i64("_id").unwrap());
    for _ in 0..2 {
        assert_eq!(site.cli("run job.yaml --again --json").await.exits(0).counts("load"), [3, 0, 3, 0]);
        assert_eq!(documents(&database, "_id").await, expected);
    }
}

#[tokio::test]
async fn a_corrected_file_leaves_nothing_doubled_or_stale() {
    for (chunk, wrong) in [(100, 30), (10, 35)] {
        let Some((site, database)) = Site::with_mongo().await else { return };
        database.create_collection("c").validator(doc! { "n": { "$ne": 0 } }).await.unwrap();
        let read = "csv: { path: in.csv, columns: { n: integer } }";
        site.write("job.yaml", job(read, "mongodb: { collection: c }", &format!("chunk: {chunk}")));
        let line = |n: u64| if n == wrong { "0\n999".to_owned() } else { n.to_string() };
        site.write("in.csv", csv("n", 38, line));
        site.cli("run job.yaml").await.exits(1).says("validation");
        site.write("in.csv", csv("n", 38, |n| n.to_string()));
        assert_eq!(site.cli("run job.yaml --json").await.exits(0).counts("load"), [38, 0, 38, 0]);
        assert_numbers(&database, 38).await;
    }
}

#[tokio::test]
async fn a_copy_between_collections_survives_a_kill() {
    for (moment, id) in [("before_commit:3", ""), ("before_commit:3", "_id: text,"), ("after_commit:3", "")] {
        let Some((site, database)) = Site::with_mongo().await else { return };
        database.collection("orders").insert_many((1..=200).map(|n| doc! { "n": n })).await.unwrap();
        let read = format!("mongodb: {{ collection: orders, columns: {{ {id} n: integer }} }}");
        site.write("job.yaml", job(&read, "mongodb: { collection: c }", "chunk: 20"));
        let killed = Process::spawn(
            site.command("run job.yaml --slots 1").env("BATCHLINE_FAULT", format!("{moment}:kill")),
        );
        assert_eq!(Output::of(&killed).await.says("fault fired").code, None);
        site.until("SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'").await;
        assert_eq!(site.cli("run job.yaml --json").await.exits(0).counts("load"), [200, 0, 200, 0]);
        assert_numbers(&database, 200).await;
    }
}

#[tokio::test]
async fn the_gentle_example_archives_old_orders_under_limits() {
    let Some((site, database)) = Site::with_mongo().await else { return };
    let example = |name| fs::read_to_string(project_file(&format!("examples/gentle/{name}"))).unwrap();
    site.sql(&example("shop.sql")).await;
    site.write("archive.yaml", example("archive.yaml"));
    let own_database = format!("database: {}", database.name());
    site.write("batchline.yaml", example("batchline.yaml").replace("database: archive", &own_database));
    let mut command = site.command("run archive.yaml -p before=2024-02-01 --json");
    let run = Process::spawn(command.env("SHOP_URL", &site.url).env("MONGO_URL", Mongo::shared().url()));
    assert_eq!(Output::of(&run).await.exits(0).counts("copy"), [3099, 0, 3099, 0]);
    assert_eq!(site.row("SELECT count(*), max(id) FROM orders WHERE archived").await, "3099|3099");
    let orders = database.collection::<Document>("orders");
    assert_eq!(orders.count_documents(doc! {}).await.unwrap(), 3099);
    assert_eq!(orders.count_documents(doc! { "email": "customer2@example.com" }).await.unwrap(), 4);
}

#[tokio::test]
async fn a_validator_may_refuse_every_field_of_every_row() {
    let Some((site, database)) = Site::with_mongo().await else { return };
    let names = ["a", "b", "c", "d", "e", "f", "g", "h"];
    let properties: Document =
        names.iter().map(|name| (name.to_string(), doc! { "bsonType": "int" }.into())).collect();
    let create = doc! { "create": "c", "validator": { "$jsonSchema": { "properties": properties } } };
    database.run_command(create).await.unwrap();
    site.write("in.csv", csv(&names.join(","), 25_000, |_| ["x"; 8].join(",")));
    site.write("job.yaml", job("csv: { path: in.csv }", "mongodb: { collection: c }", ""));
    site.cli("run job.yaml").await.exits(1).says("in.csv line 2").says("failed validation");
}

#[tokio::test]
async fn a_date_within_json_is_cut_only_when_asked_and_a_whole_decimal_is_an_integer() {
    let Some((site, database)) = Site::with_mongo().await else { return };
    let value = r#"{"at": [{"$date": "2024-01-01T00:00:00.123456Z"}], "n": {"$numberDecimal": "1.5E+3"}}"#;
    site.write("in.jsonl", format!("{{\"v\": {value}}}"));
    let write = |more| format!("mongodb: {{ collection: c, json: [v]{more} }}");
    site.write("job.yaml", job("jsonl: { path: in.jsonl }", &write(""), ""));
    site.cli("run job.yaml").await.exits(1).says("timestamps: truncate");
    site.write("job.yaml", job("jsonl: { path: in.jsonl }", &write(", timestamps: truncate"), ""));
    site.cli("run job.yaml").await.exits(0);
    assert_eq!(documents(&database, "_id").await.len(), 1);
    let read = "mongodb: { collection: c, columns: { n: { path: v.n, type: bigint } } }";
    site.write("job.yaml", job(read, "discard: {}", "totals: { n: sum(n) }"));
    assert_eq!(site.cli("run job.yaml --again --json").await.exits(0).step("load")["totals"]["n"], "1500");
}

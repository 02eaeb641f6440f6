//! The files, tables and servers that the manual's examples speak of.

use std::{fs, io::Write, process::Command};

use batchline_testkit::{MockApi, Mongo, Process, Reply, S3};
use flate2::{Compression, write::GzEncoder};
use mongodb::bson::{DateTime, doc};
use serde_json::json;

use super::blocks;
use crate::support::{Output, Site};

const PAYMENTS: &str = "id,customer,amount,status,currency,paid_at,quantity,store_id,day,account,cost\n\
                        1,Ada,10.50,paid,eur,2026-01-01 10:00:00Z,2,7,2026-01-01,cash,1.25\n";

pub struct World {
    pub site: Site,
    pub api: MockApi,
    mongo_databases: Vec<String>,
}

impl World {
    pub async fn new() -> World {
        let api = MockApi::start(|_| {
            let store = json!({"address": {"city": "Quito"}});
            Reply::json(json!({
                "data": [{"id": 1, "amount": 10.5, "store": store}], "meta": {"total_pages": 1},
                "address": store["address"], "fees": {"rate": 0.02}, "export": {"id": 5},
            }))
        });
        World { site: Site::new().await, api, mongo_databases: Vec::new() }
    }

    /// Undoes what the example before has done.
    pub async fn reset(&mut self) {
        let site = &self.site;
        site.sql(include_str!("world.sql")).await;
        fs::remove_dir_all(site.path("")).unwrap();
        site.write("payments-2026-01-01.csv", PAYMENTS);
        site.write("payments-2026-01-01.csv.gz", gzip(PAYMENTS));
        site.write("events-1.jsonl.gz", gzip("{\"id\": 1, \"amount\": 10.5}\n"));
        site.write("feed.json", r#"{"features": [{"id": "a", "properties": {"mag": 4.5}}]}"#);
        site.write("bank-20260101.txt", "H20260101\nDcorner shop 00000001050      \nT0000001\n");
        site.write("inbox/payments-2026-01-01.csv", PAYMENTS);
        // A file that an example waits for has long been still.
        let file = fs::File::options().write(true).open(site.path("payments-2026-01-01.csv")).unwrap();
        file.set_modified(std::time::SystemTime::UNIX_EPOCH).unwrap();
        site.write("score.py", &blocks("python")[0].text);
        site.write("report.py", r#"print('{"summary": "all is well"}')"#);
    }

    /// What follows a resource's name, for one that an example uses without declaring it.
    pub async fn resource(&mut self, name: &str, kind: &str) -> String {
        match kind {
            "postgres" => "{ postgres: { url: '${SHOP_URL}' } }".to_owned(),
            "files" => "{ files: { root: . } }".to_owned(),
            "http" => format!("{{ http: {{ url: '{}' }} }}", self.api.url()),
            "command" if name == "scorer" => "{ command: { run: [python3, score.py] } }".to_owned(),
            "command" => "{ command: { run: [python3, report.py] } }".to_owned(),
            _ => {
                let (mongo, name) = (Mongo::shared(), Mongo::shared().database());
                if self.mongo_databases.len().is_multiple_of(2) {
                    let order =
                        doc! { "status": "paid", "paid_at": DateTime::now(), "total": 10, "items": [1] };
                    mongo.connect(&name).await.collection("orders").insert_one(order).await.unwrap();
                }
                let index = doc! { "key": { "store_id": 1, "day": 1 }, "name": "key", "unique": true };
                let indexed = doc! { "createIndexes": "settlements", "indexes": [index] };
                mongo.connect(&name).await.run_command(indexed).await.unwrap();
                self.mongo_databases.push(name.clone());
                format!("{{ mongodb: {{ url: '${{MONGO_URL}}', database: {name} }} }}")
            }
        }
    }

    /// Gives `command` the variables that the examples name.
    pub fn furnish(&self, command: &mut Command, text: &str) {
        command.envs([
            ("SHOP_URL", &*self.site.url),
            ("CRM_TOKEN", "token"),
            ("DATA", self.site.path("").to_str().unwrap()),
        ]);
        if text.contains("mongodb") {
            command.env("MONGO_URL", Mongo::shared().url());
        }
        if text.contains("s3://") {
            command.env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{}", S3::shared().port()));
            command.envs([("S3_KEY_ID", S3::KEY_ID), ("AWS_ACCESS_KEY_ID", S3::KEY_ID)]);
            command.envs([("S3_SECRET", S3::SECRET), ("AWS_SECRET_ACCESS_KEY", S3::SECRET)]);
        }
    }

    pub async fn run(&self, job: &str, resources: &str) -> Output {
        self.site.write("job.yaml", job);
        self.site.write("batchline.yaml", resources);
        let mut command = self.site.command("run job.yaml --again --json");
        for name in
            ["day", "until"].into_iter().filter(|name| job.contains(&format!("  {name}: {{ type: date }}")))
        {
            command.args(["-p", &format!("{name}=2026-01-01")]);
        }
        self.furnish(&mut command, resources);
        let wants_replicas = resources.contains("mongodb") && resources.contains("replica_lag");
        let replicated = if wants_replicas { Some(Mongo::replica_set().await) } else { None };
        command.envs(replicated.as_ref().map(|mongo| ("MONGO_URL", mongo.url())));
        Output::of(&Process::spawn(command)).await
    }
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

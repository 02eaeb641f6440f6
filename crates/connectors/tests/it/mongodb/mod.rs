mod once;
mod reading;
mod resource;
mod writing;

use std::sync::Arc;

use batchline_api::{Cx, Resources, Result, Sink, Source};
use batchline_connectors::mongodb::{Store, reader, writer};
use batchline_testkit::Mongo;
use bson::{Bson, Document, doc};
use futures::TryStreamExt;
use mongodb::{Collection, Database};

use crate::build;

/// A database of the test's own, with the collection `c`.
struct Docs {
    database: Database,
    resources: Resources,
}

impl Docs {
    async fn new() -> Option<Docs> {
        if Mongo::is_missing() { None } else { Some(Docs::on(Mongo::shared(), &Mongo::shared().url()).await) }
    }

    /// Components connect to `url`, which leads to `server`.
    async fn on(server: &Mongo, url: &str) -> Docs {
        let (name, mut resources) = (server.database(), Resources::default());
        resources.set_default(Store::from_url("archive", url, Some(name.clone())).unwrap());
        Docs { database: server.connect(&name).await, resources }
    }

    fn store(&self) -> Arc<Store> {
        self.resources.get(None).unwrap()
    }

    fn c(&self) -> Collection<Document> {
        self.database.collection("c")
    }

    async fn run(&self, command: Document) {
        self.database.run_command(command).await.unwrap();
    }

    async fn unique_index(&self, field: &str) {
        self.run(doc! { "createIndexes": "c", "indexes": [{ "key": { field: 1 }, "name": field, "unique": true }] }).await;
    }

    async fn all(&self) -> Vec<Document> {
        self.c().find(doc! {}).sort(doc! { "_id": 1 }).await.unwrap().try_collect().await.unwrap()
    }

    /// One field of every document, in order of `_id`.
    async fn show(&self, field: &str) -> String {
        let show = |value: &Bson| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        self.all().await.iter().map(|it| it.get(field).map_or("-".into(), show)).collect::<Vec<_>>().join(" ")
    }

    fn reader(&self, options: &str) -> Result<Box<dyn Source>> {
        build(reader, &self.resources, &format!("collection: c\n{options}"))
    }

    /// A writer whose fence is up.
    async fn writer(&self, options: &str, cx: &Cx) -> Box<dyn Sink> {
        let writer = build(writer, &self.resources, &format!("collection: c\n{options}")).unwrap();
        writer.fence(cx, &[]).await.unwrap();
        writer
    }
}

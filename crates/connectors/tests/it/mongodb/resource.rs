use std::path::Path;

use batchline_api::{Kind, Resource, Resources};
use batchline_connectors::mongodb::Store;
use batchline_testkit::{Mongo, eventually, free_port};
use bson::doc;

use super::Docs;
use crate::{assert_mentions, postgres::fixture::strict};

fn declare(url: &str, more: &str) -> Resources {
    let text = format!("resources:\n  archive:\n    mongodb: {{ url: '{url}', database: d }}\n    {more}");
    let mut resources = Resources::parse(&text, Path::new("batchline.yaml")).unwrap();
    resources.offer::<Store>();
    resources
}

pub async fn assert_no_lag(set: &Mongo) {
    let resources = declare(&set.url(), "slow_down_when: [{ replica_lag: 5s }]");
    assert_eq!(resources.probes("archive")[0].objection().await, Ok(None));
}

#[tokio::test]
async fn no_error_shows_the_password() {
    let Some(mut docs) = Docs::new().await else { return };
    let (up, down) = (Mongo::shared().address(), free_port());
    for (url, kind) in [
        (format!("mongodb://me:hunter2@@{up}/"), Kind::Fatal),
        (format!("mongodb://me:hunter2@{up}/?directConnection=true"), Kind::Fatal),
        (format!("mongodb://me:hunter2@127.0.0.1:{down}/?serverSelectionTimeoutMS=50"), Kind::Transient),
    ] {
        docs.resources = declare(&url, "");
        let failure = async { docs.reader("")?.survey(&strict()).await }.await.unwrap_err();
        assert_eq!(failure.kind, kind, "{failure}");
        assert_mentions(&failure, &["archive"]);
        assert!(!failure.to_string().contains("hunter2"), "{failure}");
    }
}

#[tokio::test]
async fn resting_closes_every_connection() {
    if Mongo::is_missing() {
        return;
    }
    let server = Mongo::shared();
    let (docs, admin) =
        (Docs::on(server, &(server.url() + "&appName=resting")).await, server.connect("admin").await);
    let open = async || {
        let listed = admin.run_command(doc! { "currentOp": 1, "$all": true, "appName": "resting" }).await;
        listed.unwrap().get_array("inprog").unwrap().len()
    };
    for _ in 0..2 {
        docs.writer("", &strict()).await;
        assert!(open().await > 0);
        docs.store().rest().await;
        eventually("the connections to close", async || (open().await == 0).then_some(())).await;
    }
}

#[test]
fn a_password_that_is_not_encoded_is_not_shown() {
    for password in ["12/hunter2", "/hunter2", "12?hunter2", "12/hunter2?w=", "hunter2%"] {
        let failure =
            Store::from_url("archive", &format!("mongodb://me:{password}@127.0.0.1/"), None).err().unwrap();
        assert!(!failure.to_string().contains("hunter2"), "{failure}");
    }
}

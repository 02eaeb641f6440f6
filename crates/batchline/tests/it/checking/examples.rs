use std::fs;

use batchline_testkit::{MockApi, Mongo, Process, Reply};

use super::files;
use crate::support::{Output, Site, project_file};

#[tokio::test]
async fn every_example_passes() {
    let api = MockApi::start(|_| Reply::status(500));
    let all = files(&project_file("examples"));
    // The library's example needs its own program.
    let is_job = |path: &&String| {
        path.ends_with(".yaml") && !path.ends_with("/batchline.yaml") && !path.contains("/examples/library/")
    };
    let jobs: Vec<_> = all.iter().filter(is_job).collect();
    assert!(jobs.len() >= 6, "{jobs:?}");
    for job in jobs {
        let (site, text) = (Site::new().await, fs::read_to_string(job).unwrap());
        let needs_mongo = text.contains("mongodb:");
        if needs_mongo && Mongo::is_missing() {
            continue;
        }
        if let Ok(tables) = fs::read_to_string(std::path::Path::new(job).with_file_name("shop.sql")) {
            site.sql(&tables).await;
        }
        let mut command = site.command("check");
        command.arg(job).env("SHOP_URL", &site.url).env("API_URL", api.url());
        command.envs(needs_mongo.then(|| ("MONGO_URL", Mongo::shared().url())));
        Output::of(&Process::spawn(&mut command)).await.exits(0);
        if text.contains("  day: { type: date }") {
            Output::of(&Process::spawn(command.args(["-p", "day=2026-01-01"]))).await.exits(0);
        }
    }
    assert_eq!(api.targets(), Vec::<String>::new());
}

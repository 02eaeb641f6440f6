//! Jobs over HTTP APIs. Loads are bounded from above, which holds on a busy machine too; `make drills` measures
//! how much of an allowance is used.

mod credentials;
mod example;
mod limits;
mod outage;
mod sending;

use std::hash::{DefaultHasher, Hash, Hasher};

use batchline_testkit::{MockApi, Reply, Request};
use serde_json::{Value, json};

use crate::support::{Site, project_file};

/// A seeded 500 or 429, for about one call in five. None is due once a target has been asked three times.
pub fn mishap(request: &Request) -> Option<Reply> {
    let mut hasher = DefaultHasher::new();
    (&request.target, request.repeats).hash(&mut hasher);
    match hasher.finish() % 10 {
        0 if request.repeats < 3 => Some(Reply::status(500)),
        1 if request.repeats < 3 => Some(Reply::status(429).header("retry-after", 0)),
        _ => None,
    }
}

pub fn resource(url: &str, limit: Value) -> Value {
    json!({ "http": { "url": url, "retry": { "attempts": 5, "backoff": "5ms" } }, "limit": limit })
}

/// Declares these resources, and the site's database.
fn declare(site: &Site, mut resources: Value) {
    resources["shop"] = json!({ "postgres": { "url": site.url } });
    site.write("batchline.yaml", format!("resources: {resources}\n"));
}

fn copy_example(site: &Site, name: &str) {
    site.write(name, std::fs::read(project_file(&format!("examples/transactions/{name}"))).unwrap());
}

/// The number that ends the path or the query.
pub fn number(request: &Request) -> u64 {
    request.target.rsplit(['/', '=']).next().unwrap().parse().unwrap()
}

#[track_caller]
fn assert_within(api: &MockApi, at_once: usize, per_second: usize) {
    let seen = (api.most_at_once(), api.most_within(std::time::Duration::from_secs(1)));
    assert!(seen.0 <= at_once && seen.1 <= per_second, "{seen:?} at once and in a second");
}

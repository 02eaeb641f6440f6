//! The example's jobs against servers with duplicates, random failures and one page that is down.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use batchline_testkit::{MockApi, Reply, Request};
use serde_json::json;

use super::{assert_within, copy_example, declare, mishap, number, resource};
use crate::support::{Cluster, Site};

const PAGES: u64 = 8;
const PAGE_ROWS: u64 = 10;
const DOWN: u64 = 5;
/// Of a's transactions, b has the last 30 too.
const BEFORE_B: u64 = 50;
const LATENCY: Duration = Duration::from_millis(3);

/// Its amounts end in `cents`, which shows whose copy of a duplicate was kept.
fn server(before: u64, cents: u64, is_down: Arc<AtomicBool>) -> MockApi {
    MockApi::start(move |request| {
        let page = number(request);
        if page == DOWN && is_down.load(Relaxed) {
            return Reply::status(503).after(LATENCY);
        }
        let ids = (1..=PAGE_ROWS).map(|row| before + (page - 1) * PAGE_ROWS + row);
        let item = |id| json!({ "id": id, "amount": format!("{id}.{cents}"), "store": { "id": id % 40 } });
        let items: Vec<_> = ids.map(item).collect();
        mishap(request).unwrap_or(Reply::json(json!({ "pages": PAGES, "items": items }))).after(LATENCY)
    })
}

fn store(request: &Request) -> Reply {
    let id = number(request);
    let store = json!({ "name": format!("store {id}"), "address": { "city": format!("city {id}") } });
    mishap(request).unwrap_or(Reply::json(store)).after(LATENCY)
}

fn pages_served(requests: &[Request]) -> Vec<u64> {
    let mut pages: Vec<_> = requests.iter().filter(|it| it.status == 200).map(number).collect();
    pages.sort_unstable();
    pages
}

async fn resumes_at_the_page_that_was_down(job: &str, rows_of_a_meanwhile: &str) {
    let (site, is_down) = (Site::new().await, Arc::new(AtomicBool::new(true)));
    let (a, b) = (server(0, 25, Arc::default()), server(BEFORE_B, 75, is_down.clone()));
    let stores = MockApi::start(store);
    let paged = |api: &MockApi| resource(api.url(), json!({ "concurrency": 2, "requests": "50/s" }));
    let stores_resource = resource(stores.url(), json!({ "concurrency": 4, "requests": "200/s" }));
    declare(&site, json!({ "a": paged(&a), "b": paged(&b), "stores": stores_resource }));
    copy_example(&site, job);
    let cluster = Cluster::start(&site).await;
    let _workers = [cluster.worker("--slots 3").await, cluster.worker("--slots 3").await];

    cluster.cli(&format!("submit {job}")).await.exits(1).says("b page 5").says("503");
    assert_eq!(pages_served(&a.requests()), Vec::from_iter(1..=PAGES));
    assert_eq!(
        site.row("SELECT count(*) FROM transactions WHERE amount = id + 0.25").await,
        rows_of_a_meanwhile
    );
    let (calls_to_a, calls_to_b) = (a.requests().len(), b.requests().len());

    is_down.store(false, Relaxed);
    cluster.cli("restart 1").await.exits(0);
    assert_eq!(a.requests().len(), calls_to_a);
    // A server's pages are kept in order, so those that were read ahead of the failure are missing too.
    assert_eq!(pages_served(&b.requests()[calls_to_b..]), Vec::from_iter(DOWN..=PAGES));
    let row = |id| {
        let (cents, store) = (if id <= PAGES * PAGE_ROWS { 25 } else { 75 }, id % 40);
        format!("{id}|{id}.{cents}|{store}|store {store}|city {store}")
    };
    let due: Vec<_> = (1..=BEFORE_B + PAGES * PAGE_ROWS).map(row).collect();
    assert_eq!(site.sql("SELECT * FROM transactions ORDER BY id").await, due);
    for (api, at_once, per_second) in [(&a, 2, 50), (&b, 2, 50), (&stores, 4, 200)] {
        assert_within(api, at_once, per_second);
    }
    for status in [429, 500] {
        assert!([&a, &b, &stores].into_iter().flat_map(MockApi::requests).any(|it| it.status == status));
    }
}

#[tokio::test]
async fn three_steps_save_nothing_until_the_restart_has_fetched_what_is_missing() {
    resumes_at_the_page_that_was_down("staged.yaml", "0").await;
}

#[tokio::test]
async fn one_step_saves_the_other_server_and_the_restart_fetches_what_is_missing() {
    resumes_at_the_page_that_was_down("pipelined.yaml", "80").await;
}

//! A paged API reaches its table exactly.

use std::{
    fs,
    time::{Duration, SystemTime},
};

use batchline_testkit::{MockApi, Reply};
use serde_json::Value;

use crate::{
    loading::assert_holds_case,
    support::{Site, project_file},
};

const BUSY: &str = "http-429-retry-after";

fn script(case: &str) -> Vec<Value> {
    serde_json::from_slice(&fs::read(project_file(&format!("cases/{case}/responses.json"))).unwrap()).unwrap()
}

fn serve(script: Vec<Value>, key: &'static str) -> MockApi {
    MockApi::start(move |request| {
        let entry = script.iter().find(|entry| entry["query"][key].as_str() == request.query(key).as_deref());
        let replies = entry.unwrap()["replies"].as_array().unwrap();
        let scripted = &replies[request.repeats.min(replies.len() - 1)];
        let body = scripted["body"].as_str().map_or_else(|| scripted["body"].to_string(), str::to_owned);
        let reply = Reply::status(scripted["status"].as_u64().unwrap() as u16).body(body);
        let soon = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3));
        let headers = scripted["headers"].as_object().into_iter().flatten();
        headers.fold(reply, |reply, (name, it)| {
            reply.header(name, it.as_str().unwrap().replace("{now+3s}", &soon))
        })
    })
}

async fn site(api: &MockApi, reader: &str, writer: &str) -> Site {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (id integer PRIMARY KEY, name text)").await;
    let resource = format!("{{ url: '{}', retry: {{ attempts: 3, backoff: 100ms }} }}", api.url());
    site.write("batchline.yaml", format!("resources: {{ shop: {{ http: {resource} }} }}"));
    site.write(
        "job.yaml",
        format!(
            "job: load
steps:
  - name: load
    read: {{ http: {{ items: /items, {reader} }} }}
    write: {{ postgres: {{ table: t, {writer} }} }}
    totals: {{ last: max(name) }}"
        ),
    );
    site
}

#[tokio::test]
async fn a_busy_server_is_asked_again_no_sooner_than_it_says() {
    let api = serve(script(BUSY), "page");
    let site = site(&api, "paginate: { page: page }", "").await;
    let output = site.cli("run job.yaml --json").await.exits(0);
    assert_eq!(output.step("load")["totals"]["last"], "item8");
    assert_holds_case(&site, BUSY).await;
    let requests = api.requests();
    let pages: Vec<_> = requests.iter().map(|request| request.query("page").unwrap()).collect();
    assert_eq!(pages.concat(), "122334445");
    // A date has whole seconds, so one that is 3 s ahead may be only 2.
    for (retry, millis) in [(2, 2000), (4, 2000), (6, 75), (7, 150)] {
        assert!(requests[retry].at - requests[retry - 1].at >= Duration::from_millis(millis), "{retry}");
    }
}

#[tokio::test]
async fn a_page_that_stays_busy_fails_the_job() {
    let mut script = script(BUSY);
    script[1]["replies"].as_array_mut().unwrap().remove(0);
    script[2]["replies"] = serde_json::json!([{ "status": 429, "body": { "items": [] } }]);
    let api = serve(script, "page");
    let site = site(&api, "paginate: { page: page }", "").await;
    site.cli("run job.yaml").await.exits(1).says("shop page 3").says("429");
    assert_eq!(site.row("SELECT count(*) FROM t").await, "4");
    assert_eq!(api.requests().len(), 5);
}

#[tokio::test]
async fn an_offset_moves_by_the_rows_that_came() {
    let case = "http-offset-capped-shifting";
    let api = serve(script(case), "offset");
    let reader = "query: { limit: 5 }, paginate: { offset: offset }, columns: { id: integer, name: text }";
    let site = site(&api, reader, "upsert: [id]").await;
    site.cli("run job.yaml").await.exits(0);
    assert_holds_case(&site, case).await;
    assert_eq!(api.targets(), [0, 3, 6, 9].map(|offset| format!("/?limit=5&offset={offset}")));
}

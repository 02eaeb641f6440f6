//! Who and what is kept out.

use batchline_testkit::Authority;

use super::{Dashboard, site_with_a_failed_run};

const EXECUTIONS: &str = "SELECT count(*) FROM batchline.executions";
const GUARDED: [&str; 8] =
    ["/", "/runs/1", "/runs/1/rejects", "/workers", "/limits", "/schedules", "/metrics", "/backlog/default"];

#[tokio::test]
async fn other_sites_can_neither_read_nor_change_anything() {
    let site = site_with_a_failed_run().await;
    let ui = Dashboard::ui(&site, "").await;
    for path in GUARDED {
        ui.get(path, &[("host", "localhost.example:7780")]).await.is(403).says("only as localhost");
    }
    for host in ["localhost:1", "[::1]:1"] {
        ui.get("/", &[("host", host)]).await.is(200);
    }
    ui.get("/readyz", &[("host", "pod.example")]).await.is(200);
    for header in [
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
    ] {
        for path in ["/runs/1/restart", "/runs/1/stop", "/sign-in", "/sign-out"] {
            ui.post(path, &[header], "").await.is(403).says("another site");
        }
    }
    for path in ["/runs/1/restart", "/runs/1/stop"] {
        ui.get(path, &[]).await.is(405);
    }
    let page = ui.page("/").await;
    for rule in ["default-src 'none'", "script-src 'self';", "frame-ancestors 'none'"] {
        assert!(page.header("content-security-policy").contains(rule));
    }
    assert_eq!(site.row(EXECUTIONS).await, "1");
    ui.post("/runs/1/restart", &[("origin", &ui.url)], "").await.is(303);
    assert_eq!(site.row(EXECUTIONS).await, "2");
}

#[tokio::test]
async fn bad_input_is_refused_in_words() {
    let site = site_with_a_failed_run().await;
    let ui = Dashboard::ui(&site, "").await;
    ui.get("/runs/9", &[]).await.is(404).says("there is no execution 9");
    ui.get("/runs/9/rejects", &[]).await.is(404);
    ui.get("/runs/nine", &[]).await.is(400);
    ui.get("/nowhere", &[]).await.is(404);
    ui.get("/?status=faild", &[]).await.is(400).says("did you mean `failed`");
    ui.post("/runs/9/restart", &[], "").await.is(400).says("there is no execution 9");
    ui.post("/runs/1/restart", &[], "skip_limit=many").await.is(400).says("the skip limit");
    ui.post("/runs/1/restart", &[], &format!("skip_limit={}", "1".repeat(17 << 10))).await.is(413);
    ui.page("/?job=%00").await.says("No run to show");
    assert_eq!(site.row(EXECUTIONS).await, "1");
    site.cli("ui --http 0.0.0.0:0").await.exits(2).says("anyone who can reach");
}

#[tokio::test]
async fn each_token_has_its_rights_and_no_more() {
    let site = site_with_a_failed_run().await;
    let ui = Dashboard::ui(&site, "--viewer-token see --submitter-token act --worker-token toil").await;
    let [viewer, submitter, worker, wrong] =
        ["Bearer see", "Bearer act", "Bearer toil", "Bearer guess"].map(|token| [("authorization", token)]);
    for path in GUARDED {
        ui.get(path, &[]).await.is(401).says("needs a token");
        ui.get(path, &wrong).await.is(401).says("refused the token");
        ui.get(path, &worker).await.is(403);
        ui.get(path, &viewer).await.is(200).lacks("/restart");
    }
    ui.page("/livez").await;
    for path in ["/runs/1/stop", "/runs/1/restart"] {
        ui.post(path, &[], "").await.is(401);
        ui.post(path, &viewer, "").await.is(403).says("may not start, stop or change");
    }
    assert_eq!(site.row(EXECUTIONS).await, "1");
    ui.get("/runs/1", &submitter).await.says("/runs/1/restart");
    ui.post("/runs/1/restart", &submitter, "").await.is(303);
}

#[tokio::test]
async fn signing_in_sets_a_guarded_cookie_that_does_not_hold_the_token() {
    let site = site_with_a_failed_run().await;
    Authority::shared().issue(&site.path(""));
    let ui = Dashboard::ui(&site, "--viewer-token planted --tls-cert server.crt --tls-key server.key").await;
    ui.get("/runs/1", &[("accept", "text/html")]).await.is(401).says("value=\"/runs/1\"");
    let refused = ui.post("/sign-in", &[], "token=mistyped").await.is(401).lacks("mistyped");
    assert!(!refused.headers.contains_key("set-cookie"));
    for (next, location) in [("/runs/1", "/runs/1"), ("//example.invalid", "/"), ("/%5Cexample.invalid", "/")]
    {
        let reply = ui.post("/sign-in", &[], &format!("token=planted&next={next}")).await.is(303);
        assert_eq!(reply.header("location"), location);
    }

    let reply = ui.post("/sign-in", &[], "token=planted").await;
    let (cookie, attributes) = reply.header("set-cookie").split_once(';').unwrap();
    assert!(attributes.ends_with("HttpOnly; SameSite=Strict; Secure") && !cookie.contains("planted"));
    assert_eq!(site.row("SELECT max(position('planted' IN hidden)) FROM batchline.sign_ins").await, "0");
    let cookie = [("cookie", cookie)];
    ui.get("/runs/1", &cookie).await.is(200).says("Sign out").lacks("planted");
    ui.post("/runs/1/restart", &cookie, "").await.is(403);
    Dashboard::ui(&site, "--viewer-token planted").await.get("/", &cookie).await.is(200);
    Dashboard::ui(&site, "--viewer-token rotated").await.get("/", &cookie).await.is(401);
    site.sql("UPDATE batchline.sign_ins SET expires_at = now()").await;
    ui.get("/", &cookie).await.is(401);
    site.sql("UPDATE batchline.sign_ins SET expires_at = 'infinity'").await;
    ui.post("/sign-out", &cookie, "").await.is(303);
    ui.get("/", &cookie).await.is(401);
}

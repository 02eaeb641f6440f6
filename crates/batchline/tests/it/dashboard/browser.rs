//! Chromium, driven over WebDriver.

use std::{env, process::Command};

use batchline_testkit::{Process, eventually, free_port};
use reqwest::Client;
use serde_json::{Value, json};
use tempfile::TempDir;

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,900";

pub struct Browser {
    session: String,
    client: Client,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub async fn start() -> Browser {
        let (port, profile) = (free_port(), TempDir::new().unwrap());
        let driver = Process::spawn(
            Command::new("chromedriver").arg(format!("--port={port}")).env("TMPDIR", profile.path()),
        );
        driver.wait_for_log("started successfully").await;
        let path = env::var_os("PATH").unwrap();
        let binary =
            env::split_paths(&path).map(|folder| folder.join("chromium")).find(|file| file.is_file());
        // As root, Chromium will not start with its sandbox.
        let flags: Vec<_> =
            FLAGS.split(' ').chain(rustix::process::geteuid().is_root().then_some("--no-sandbox")).collect();
        let options = json!({ "binary": binary.expect("chromium on PATH"), "args": flags });
        let (session, client) =
            (format!("http://127.0.0.1:{port}/session"), Client::builder().no_proxy().build().unwrap());
        let mut browser = Browser { session, client, _driver: driver, _profile: profile };
        let made = browser
            .call("", json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": options } } }))
            .await;
        browser.session += &format!("/{}", made.unwrap()["sessionId"].as_str().unwrap());
        browser
    }

    async fn call(&self, path: &str, body: Value) -> Result<Value, Value> {
        let reply =
            self.client.post(format!("{}{path}", self.session)).body(body.to_string()).send().await.unwrap();
        let is_success = reply.status().is_success();
        let value = serde_json::from_str::<Value>(&reply.text().await.unwrap()).unwrap()["value"].take();
        if is_success { Ok(value) } else { Err(value) }
    }

    pub async fn open(&self, url: &str) {
        self.call("/url", json!({ "url": url })).await.unwrap();
    }

    pub async fn evaluate(&self, expression: &str) -> Result<Value, Value> {
        self.call("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).await
    }

    /// Waits until an element is there, and holds the text.
    pub async fn shows(&self, selector: &str, text: &str) {
        let check = format!("document.querySelector({selector:?})?.innerText.includes({text:?})");
        eventually(&check, async || (self.evaluate(&check).await == Ok(true.into())).then_some(())).await;
    }

    pub async fn click(&self, selector: &str) {
        self.act(selector, "click", json!({})).await;
    }

    pub async fn type_in(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({ "text": text })).await;
    }

    async fn act(&self, selector: &str, action: &str, body: Value) {
        let found =
            self.call("/element", json!({ "using": "css selector", "value": selector })).await.unwrap();
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.call(&format!("/element/{element}/{action}"), body).await.unwrap();
    }
}

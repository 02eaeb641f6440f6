//! The dashboard, over HTTP and in a browser.

mod browser;
mod following;
mod pages;
mod refusals;

use batchline_testkit::{Authority, Process};
use reqwest::{Certificate, Client, Method, header::HeaderMap, redirect::Policy};

use crate::support::{Site, load_job};

struct Dashboard {
    url: String,
    client: Client,
    process: Option<Process>,
}

struct Reply {
    status: u16,
    headers: HeaderMap,
    body: String,
}

impl Dashboard {
    fn at(url: String) -> Dashboard {
        let authority =
            Certificate::from_pem(&std::fs::read(Authority::shared().certificate()).unwrap()).unwrap();
        let client = Client::builder().no_proxy().redirect(Policy::none()).tls_certs_only([authority]);
        Dashboard { url, client: client.build().unwrap(), process: None }
    }

    async fn ui(site: &Site, flags: &str) -> Dashboard {
        let process = site.spawn(&format!("ui --http 127.0.0.1:0 --json {flags}"));
        process.wait_for_log("\"}").await;
        let told: serde_json::Value = serde_json::from_str(&process.stdout()).unwrap();
        let url = told["url"].as_str().unwrap().trim_end_matches('/').to_owned();
        Dashboard { process: Some(process), ..Dashboard::at(url) }
    }

    async fn ask(&self, method: Method, path: &str, headers: &[(&str, &str)], form: &str) -> Reply {
        let mut request = self.client.request(method, format!("{}{path}", self.url)).body(form.to_owned());
        for (name, value) in headers.iter().chain([&("content-type", "application/x-www-form-urlencoded")]) {
            request = request.header(*name, *value);
        }
        let reply = request.send().await.unwrap();
        Reply {
            status: reply.status().as_u16(),
            headers: reply.headers().clone(),
            body: reply.text().await.unwrap(),
        }
    }

    async fn get(&self, path: &str, headers: &[(&str, &str)]) -> Reply {
        self.ask(Method::GET, path, headers, "").await
    }

    async fn post(&self, path: &str, headers: &[(&str, &str)], form: &str) -> Reply {
        self.ask(Method::POST, path, headers, form).await
    }

    async fn page(&self, path: &str) -> Reply {
        self.get(path, &[]).await.is(200)
    }
}

impl Reply {
    #[track_caller]
    fn is(self, status: u16) -> Reply {
        assert_eq!(self.status, status, "{}", self.body);
        self
    }

    #[track_caller]
    fn says(self, text: &str) -> Reply {
        assert!(self.body.contains(text), "no {text:?} in:\n{}", self.body);
        self
    }

    #[track_caller]
    fn lacks(self, text: &str) -> Reply {
        assert!(!self.body.contains(text), "{text:?} in:\n{}", self.body);
        self
    }

    fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}

/// Execution 1 has failed at its second row.
async fn site_with_a_failed_run() -> Site {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (n integer)").await;
    site.write("in.csv", "n\n1\ntwo\n3\n");
    site.write("job.yaml", load_job(&[]));
    site.cli("run job.yaml").await.exits(1);
    site
}

use std::process::Command;

use batchline_testkit::{Process, Rabbit, free_port};
use serde_json::Value;

use super::{Output, Site};

/// A coordinator for a site, whose folder and database are the workers' resources.
pub struct Cluster<'a> {
    site: &'a Site,
    amqp_url: String,
    pub address: String,
    pub http: String,
    pub coordinator: Process,
}

impl<'a> Cluster<'a> {
    pub async fn start(site: &'a Site) -> Cluster<'a> {
        Cluster::on(site, tokio::task::spawn_blocking(|| Rabbit::shared().vhost()).await.unwrap()).await
    }

    /// Another coordinator on the same repository and broker.
    pub async fn sibling(&self) -> Cluster<'a> {
        Cluster::on(self.site, self.amqp_url.clone()).await
    }

    pub async fn on(site: &'a Site, amqp_url: String) -> Cluster<'a> {
        if !site.path("batchline.yaml").exists() {
            let resources = "shop: { postgres: { url: '${SHOP_URL}' } }\n  inbox: { files: { root: . } }";
            site.write("batchline.yaml", format!("resources:\n  {resources}\n"));
        }
        let [listen, http] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        let coordinator = site.spawn(&format!(
            "coordinator --amqp-url {amqp_url} --listen {listen} --http {http} --log-format json"
        ));
        coordinator.wait_for_log("coordinator.started").await;
        Cluster { site, amqp_url, address: format!("http://{listen}"), http, coordinator }
    }

    /// `batchline` pointed at this cluster, and at no database.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.site.command(arguments);
        command.env_remove("BATCHLINE_DATABASE_URL").env("BATCHLINE_COORDINATOR", &self.address);
        command.env("BATCHLINE_AMQP_URL", &self.amqp_url).env("SHOP_URL", &self.site.url);
        command
    }

    /// Returns once the coordinator has heard from it.
    pub async fn worker(&self, flags: &str) -> Process {
        self.worker_with_fault(flags, "").await
    }

    pub async fn worker_with_fault(&self, flags: &str, fault: &str) -> Process {
        let worker = Process::spawn(self.command(&format!("worker {flags}")).env("BATCHLINE_FAULT", fault));
        self.coordinator.wait_for_log(&format!("/{}\"", worker.pid())).await;
        worker
    }

    pub fn spawn(&self, arguments: &str) -> Process {
        Process::spawn(self.command(arguments))
    }

    pub async fn cli(&self, arguments: &str) -> Output {
        Output::of(&self.spawn(arguments)).await
    }

    /// The coordinator's log lines with this event name.
    pub fn events(&self, name: &str) -> Vec<Value> {
        let log = self.coordinator.stderr();
        let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines
            .map(|line| serde_json::from_str::<Value>(line).unwrap())
            .filter(|line| line["event"] == name)
            .collect()
    }
}

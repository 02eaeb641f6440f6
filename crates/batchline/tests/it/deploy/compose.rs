//! The Compose file, as Compose itself reads it.

use std::{collections::BTreeMap, fs, os::unix::fs::symlink, time::Duration};

use batchline_testkit::{Process, Rabbit, Signal, is_missing};
use serde_json::Value;

use super::{
    container::{Container, seconds},
    example, list, read, run, text, tool,
};
use crate::support::{Output, Site, project_file};

async fn config(site: &Site) -> Output {
    let arguments = "-f deploy/compose.yaml --profile client config --format json";
    run(tool(&site.path(""), "docker-compose").args(arguments.split(' '))).await
}

fn container(site: &Site, name: &str, service: &Value, servers: &BTreeMap<String, String>) -> Container {
    let mut container = Container::new(site, name);
    container.moved = servers.clone();
    container.args = list(&service["command"]).iter().map(|it| text(it).to_owned()).collect();
    let variables = service["environment"].as_object().unwrap();
    container.env = variables.iter().map(|(name, value)| (name.clone(), text(value).to_owned())).collect();
    for volume in list(&service["volumes"]) {
        symlink(text(&volume["source"]), container.mount(text(&volume["target"]))).unwrap();
    }
    container
}

/// Maps the URL that each server's image would answer to, given its variables, to a server of the test's.
fn servers(services: &Value, repository: &Site, shop: &Site, broker: &str) -> BTreeMap<String, String> {
    let variable = |service: &str, name: &str| text(&services[service]["environment"][name]);
    let postgres = |service| {
        let [user, password] = ["POSTGRES_USER", "POSTGRES_PASSWORD"].map(|name| variable(service, name));
        format!("{user}:{password}@{service}:5432/{user}")
    };
    let [user, password, vhost] =
        ["USER", "PASS", "VHOST"].map(|name| variable("rabbitmq", &format!("RABBITMQ_DEFAULT_{name}")));
    let rabbitmq = format!("{user}:{password}@rabbitmq:5672/{vhost}");
    let urls =
        [(postgres("repository"), &*repository.url), (postgres("shop"), &shop.url), (rabbitmq, broker)];
    urls.map(|(from, to)| (from, to.split_once("://").unwrap().1.to_owned())).into()
}

#[tokio::test]
async fn the_stack_needs_its_secrets_and_runs_the_demo() {
    if is_missing("docker-compose") {
        return;
    }
    let (site, shop) = (Site::new().await, Site::new().await);
    for file in ["deploy/compose.yaml", "deploy/batchline.yaml"] {
        site.write(file, read(file));
    }
    symlink(project_file("examples"), site.path("examples")).unwrap();
    let make_secrets = async || run(tool(&site.path(""), "bash").args(["-ec", &example("noclobber")])).await;
    make_secrets().await.exits(0);
    make_secrets().await.exits(1);
    let secrets = fs::read_to_string(site.path("deploy/.env")).unwrap();
    for line in secrets.lines() {
        site.write("deploy/.env", secrets.replace(line, ""));
        config(&site).await.exits(1).says(line.split_once('=').unwrap().0).says("put it in deploy/.env");
    }
    site.write("deploy/.env", secrets);
    let services = &config(&site).await.exits(0).json()["services"];
    let published = services.as_object().unwrap().values().flat_map(|service| list(&service["ports"]));
    assert_eq!(published.map(|port| text(&port["host_ip"])).collect::<Vec<_>>(), ["127.0.0.1"; 3]);

    let broker = tokio::task::spawn_blocking(|| Rabbit::shared().vhost()).await.unwrap();
    let mut servers = servers(services, &site, &shop, &broker);
    let mut coordinator = container(&site, "coordinator", &services["coordinator"], &servers);
    for port in list(&services["coordinator"]["ports"]).iter().map(|it| it["target"].as_u64().unwrap()) {
        servers.insert(format!("coordinator:{port}"), format!("127.0.0.1:{}", coordinator.listen(port)));
    }
    let coordinator = Process::spawn(coordinator.command());
    coordinator.wait_for_log("coordinator.started").await;
    let worker = container(&site, "worker", &services["worker"], &servers);
    let workers = [(); 2].map(|()| Process::spawn(worker.command()));

    let mut client = container(&site, "client", &services["client"], &servers);
    let commands = example("docker compose");
    client.args =
        commands.split_once("--rm client").unwrap().1.split_whitespace().map(str::to_owned).collect();
    run(client.command().current_dir(client.here(text(&services["client"]["working_dir"])))).await.exits(0);
    assert_eq!(shop.row("SELECT count(*) > 0 FROM settlements").await, "t");

    let stop_grace = seconds(text(&services["worker"]["stop_grace_period"]));
    assert!(stop_grace > seconds(worker.flag("--grace")));
    for worker in workers {
        worker.wait_for_log("worker.started").await;
        worker.signal(Signal::TERM);
        assert_eq!(worker.wait(Duration::from_secs(stop_grace)).await.code(), Some(0));
    }
}

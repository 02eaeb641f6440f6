//! Does a kubelet's part for a Deployment that was read back from the server.

use std::{collections::BTreeMap, fs, os::unix::fs::symlink, time::Duration};

use batchline_testkit::{Process, Signal, eventually};
use serde_json::{Value, json};

use super::{
    container::Container,
    kube::{NAMESPACE, Objects},
    list, named, text,
};
use crate::support::Site;

pub struct Pod {
    pub container: Container,
    pub process: Process,
    pub spec: Value,
    /// By name.
    ports: BTreeMap<String, u16>,
}

impl Pod {
    /// `services` is what [`Pod::service`] gave. A claim is the site's folder of that name.
    pub fn start(site: &Site, objects: &Objects, name: &str, services: BTreeMap<String, String>) -> Pod {
        let spec = objects.get("Deployment", name)["spec"]["template"]["spec"].clone();
        let [definition] = list(&spec["containers"]) else { panic!("{name} has not one container") };
        assert_eq!(spec["enableServiceLinks"], false, "Services would add variables");
        assert_eq!(definition["securityContext"]["readOnlyRootFilesystem"], true);
        let mut container = Container::new(site, &uuid::Uuid::new_v4().to_string());
        container.moved = services;
        container.args = list(&definition["args"]).iter().map(|it| text(it).to_owned()).collect();
        for variable in list(&definition["env"]) {
            let value = variable["value"].as_str().map(str::to_owned);
            let value = value.unwrap_or_else(|| objects.secret(&variable["valueFrom"]["secretKeyRef"]));
            container.env.insert(text(&variable["name"]).to_owned(), value);
        }
        for mount in list(&definition["volumeMounts"]) {
            let (place, volume) =
                (container.mount(text(&mount["mountPath"])), named(&spec["volumes"], &mount["name"]));
            if let Some(claim) = volume["persistentVolumeClaim"]["claimName"].as_str() {
                symlink(site.path(claim), place).unwrap();
                continue;
            }
            fs::create_dir(&place).unwrap();
            for (file, content) in files(objects, volume) {
                fs::write(place.join(file), content).unwrap();
            }
        }
        let listen = |port: &Value| {
            (text(&port["name"]).to_owned(), container.listen(port["containerPort"].as_u64().unwrap()))
        };
        let ports = list(&definition["ports"]).iter().map(listen).collect();
        Pod { process: Process::spawn(container.command()), container, spec, ports }
    }

    /// A Service's addresses in the cluster, each with where this pod answers it.
    pub fn service(&self, service: &Value) -> BTreeMap<String, String> {
        let host = format!("{}.{NAMESPACE}.svc", text(&service["metadata"]["name"]));
        let route = |port: &Value| {
            (
                format!("{host}:{}", port["port"]),
                format!("127.0.0.1:{}", self.ports[text(&port["targetPort"])]),
            )
        };
        list(&service["spec"]["ports"]).iter().map(route).collect()
    }

    /// For a probe or a scrape, which both have a `port`, a `path` and perhaps a `scheme`.
    pub fn url(&self, endpoint: &Value) -> String {
        let scheme = endpoint["scheme"].as_str().unwrap_or("http").to_lowercase();
        format!("{scheme}://127.0.0.1:{}{}", self.ports[text(&endpoint["port"])], text(&endpoint["path"]))
    }

    pub async fn pass_probes(&self, http: &reqwest::Client) {
        for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
            let url = self.url(&self.spec["containers"][0][probe]["httpGet"]);
            eventually(&url, async || {
                assert_eq!(self.process.exit_status(), None);
                http.get(&url).send().await.ok().filter(|reply| reply.status() == 200)
            })
            .await;
        }
    }

    pub fn grace_period(&self) -> Duration {
        Duration::from_secs(self.spec["terminationGracePeriodSeconds"].as_u64().unwrap())
    }

    pub async fn terminate(&self) {
        self.process.signal(Signal::TERM);
        assert_eq!(self.process.wait(self.grace_period()).await.code(), Some(0));
    }
}

/// The names and contents of the files in a volume.
fn files(objects: &Objects, volume: &Value) -> Vec<(String, String)> {
    if let Some(name) = volume["configMap"]["name"].as_str() {
        let data = objects.get("ConfigMap", name)["data"].as_object().unwrap();
        return data.iter().map(|(file, content)| (file.clone(), text(content).to_owned())).collect();
    }
    let (secret, items) = (&volume["secret"]["secretName"], list(&volume["secret"]["items"]));
    assert_eq!(secret.is_null(), items.is_empty(), "a whole Secret is mounted");
    let file = |item: &Value| {
        (text(&item["path"]).to_owned(), objects.secret(&json!({ "name": secret, "key": item["key"] })))
    };
    items.iter().map(file).collect()
}

//! A real kube-apiserver on etcd. With no controller or kubelet, it stores and validates but starts nothing.

use std::{fs, os::unix::fs::symlink, process::Command};

use batchline_testkit::{Process, eventually, free_port, is_missing};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{list, run, tool};
use crate::support::{Output, project_file};

pub const NAMESPACE: &str = "batch";

pub struct Kube {
    _servers: [Process; 2],
    pub home: TempDir,
}

impl Kube {
    pub fn is_missing() -> bool {
        ["etcd", "kube-apiserver", "kubectl", "helm"].into_iter().any(is_missing)
    }

    /// Its namespace enforces the restricted Pod Security level.
    pub async fn start() -> Kube {
        let home = TempDir::new().unwrap();
        let spawn =
            |program, flags: &str| Process::spawn(tool(home.path(), program).args(flags.split_whitespace()));
        let [client, peer, port] = [(); 3].map(|()| free_port());
        let (etcd_url, token) = (format!("http://127.0.0.1:{client}"), uuid::Uuid::new_v4());
        let etcd = spawn(
            "etcd",
            &format!(
                "--data-dir etcd --listen-client-urls {etcd_url} --advertise-client-urls {etcd_url}
                 --listen-peer-urls http://127.0.0.1:{peer} --unsafe-no-fsync"
            ),
        );
        Output::of(&spawn("openssl", "ecparam -name prime256v1 -genkey -noout -out accounts.key"))
            .await
            .exits(0);
        fs::write(home.path().join("tokens.csv"), format!("{token},admin,1,system:masters\n")).unwrap();
        let apiserver = spawn(
            "kube-apiserver",
            &format!(
                "--etcd-servers {etcd_url} --bind-address 127.0.0.1 --secure-port {port} --cert-dir .kube
                 --advertise-address 127.0.0.1 --endpoint-reconciler-type none --token-auth-file tokens.csv
                 --service-account-key-file accounts.key --service-account-signing-key-file accounts.key
                 --service-account-issuer test --service-cluster-ip-range 10.0.0.0/24"
            ),
        );
        apiserver.wait_for_log("Serving securely").await;
        let cluster = json!({ "server": format!("https://127.0.0.1:{port}"), "certificate-authority": "apiserver.crt" });
        let config = json!({
            "current-context": "test",
            "clusters": [{ "name": "test", "cluster": cluster }],
            "users": [{ "name": "test", "user": { "token": token } }],
            "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test", "namespace": NAMESPACE } }],
        });
        let kube = Kube { _servers: [etcd, apiserver], home };
        kube.write(".kube/config", &config.to_string());
        symlink(project_file("deploy"), kube.home.path().join("deploy")).unwrap();
        let is_ready = async || (kube.sh("kubectl get --raw /readyz").await.code == Some(0)).then_some(());
        eventually("kube-apiserver", is_ready).await;
        kube.write("cluster.yaml", include_str!("cluster.yaml"));
        kube.sh("kubectl create -f cluster.yaml; kubectl wait --for condition=established crd --all")
            .await
            .exits(0);
        kube
    }

    pub fn write(&self, name: &str, content: &str) {
        fs::write(self.home.path().join(name), content).unwrap();
    }

    pub fn shell(&self, script: &str) -> Command {
        let mut bash = tool(self.home.path(), "bash");
        bash.args(["-ec", script]);
        bash
    }

    pub async fn sh(&self, script: &str) -> Output {
        run(&mut self.shell(script)).await
    }

    pub async fn objects(&self) -> Objects {
        let kinds = "deploy,svc,cm,secret,pdb,hpa,scaledobjects,triggerauthentications,podmonitors";
        Objects(
            list(&self.sh(&format!("kubectl get {kinds} -o json")).await.exits(0).json()["items"]).to_vec(),
        )
    }

    /// Asks for a pod from each template, as a ReplicaSet would. Pod Security only warns of a Deployment.
    pub async fn admit(&self, objects: &Objects) -> Output {
        let pod = |deployment: &Value| {
            let metadata = json!({ "name": deployment["metadata"]["name"] });
            json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": deployment["spec"]["template"]["spec"] })
        };
        let pods: Vec<_> = objects.all("Deployment").map(pod).collect();
        self.write("pods.json", &json!({ "apiVersion": "v1", "kind": "List", "items": pods }).to_string());
        self.sh("kubectl create --dry-run=server --validate=strict -f pods.json").await
    }
}

/// What the server holds in the namespace.
pub struct Objects(Vec<Value>);

impl Objects {
    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |it| it["kind"] == kind)
    }

    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> &Value {
        self.all(kind).find(|it| it["metadata"]["name"] == name).unwrap_or_else(|| panic!("no {kind} {name}"))
    }

    /// The names of the Deployments whose pods have all these labels.
    pub fn selected(&self, labels: &Value) -> Vec<&str> {
        let matches = |deployment: &&Value| {
            let own = &deployment["spec"]["template"]["metadata"]["labels"];
            labels.as_object().unwrap().iter().all(|(name, value)| own[name] == *value)
        };
        self.all("Deployment").filter(matches).map(|it| super::text(&it["metadata"]["name"])).collect()
    }

    /// Resolves a reference with a `name` and a `key`.
    pub fn secret(&self, reference: &Value) -> String {
        use base64::prelude::{BASE64_STANDARD, Engine};

        let data = &self.get("Secret", super::text(&reference["name"]))["data"];
        let encoded = super::text(&data[super::text(&reference["key"])]);
        String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
    }
}

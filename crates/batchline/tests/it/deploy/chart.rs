//! The Helm chart, installed as the manual says.

use std::{fs, time::Duration};

use batchline_testkit::{Authority, Postgres, Process, Rabbit, eventually, is_missing};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    container::seconds,
    example,
    kube::{Kube, NAMESPACE, Objects},
    pod::Pod,
    read, run, text, tool,
};
use crate::support::{
    Output, Site, csv,
    gate::{GATED_TABLE, Gate},
    project_file,
};

const COORDINATOR: &str = "batchline-coordinator";
const DEFAULT: &str = "batchline-worker-default";
const SCORING: &str = "batchline-worker-scoring";

/// Row 55 waits at the gate.
const JOB: &str = "job: load
steps:
  - { name: empty, sql: { run: TRUNCATE t } }
  - { name: load, pool: scoring, chunk: 10, read: { csv: { path: in.csv } }, write: { postgres: { table: t } } }";

#[tokio::test]
async fn the_chart_installs_upgrades_and_its_pods_run_a_job() {
    if Kube::is_missing() {
        return;
    }
    let broker = tokio::task::spawn_blocking(|| Rabbit::shared().vhost());
    let (site, kube) = (Site::new().await, Kube::start().await);
    furnish(&kube, &site, "", &broker.await.unwrap()).await;
    kube.write("values.yaml", &example("pools:"));
    let helm = async |more: &str| kube.sh(&format!("{} {more}", example("helm upgrade").trim())).await;
    let install = async |more: &str| {
        helm(more).await.exits(0);
        let objects = kube.objects().await;
        kube.admit(&objects).await.exits(0);
        objects
    };

    let plain = install("--set podMonitor.enabled=true").await;
    assert_selectors_and_scaling(&plain);
    assert_no_secret_is_copied(&plain, &kube.sh("helm get all batchline").await.exits(0).stdout);
    run_a_job(&site, &plain, None).await;

    kube.write("edited.yaml", &read("deploy/batchline.yaml").replace("20000/s", "30000/s"));
    let edited = install("--set-file resourcesFile=edited.yaml --set pools.scoring.scaling.max=9").await;
    for name in [COORDINATOR, DEFAULT, SCORING] {
        let [before, after] = [&plain, &edited].map(|it| &it.get("Deployment", name)["spec"]["template"]);
        assert_eq!(before["spec"], after["spec"]);
        assert_ne!(before["metadata"], after["metadata"], "{name} would not roll");
    }

    let site = secured_site(&kube).await;
    kube.write("tls.yaml", &example("batchline-tls"));
    let authorities = "tls.ca.amqp=batchline-tls,tls.ca.postgres=batchline-tls";
    let secure =
        format!("-f tls.yaml --set {authorities},podMonitor.enabled=true,pools.scoring.graceSeconds=2");
    run_a_job(&site, &install(&secure).await, Authority::shared().certificate().to_str()).await;

    let on_cpu =
        install("--set pools.scoring.scaling.by=cpu,pools.scoring.scaling.min=1,pools.default=null").await;
    let count = |kind| on_cpu.all(kind).count();
    assert_eq!(
        ["Deployment", "HorizontalPodAutoscaler", "ScaledObject", "PodMonitor"].map(count),
        [2, 1, 0, 0]
    );

    // The server would have told of a mistake in the templates, as it does of these two.
    helm("--set worker.resources.limitz.cpu=1").await.exits(1).says("limitz");
    helm("--set podSecurityContext.runAsUser=0").await.exits(0);
    kube.admit(&kube.objects().await).await.exits(1).says("violates PodSecurity");
}

/// Lays out the job, and makes the Secrets as the manual does. `query` ends the URLs of the databases.
async fn furnish(kube: &Kube, site: &Site, query: &str, broker: &str) {
    site.sql(GATED_TABLE).await;
    site.write("job.yaml", JOB);
    site.write("inbox/in.csv", csv("n", 100, |n| n.to_string()));
    let database = format!("{}{query}", site.url);
    let urls = [("DATABASE_URL", &*database), ("SHOP_URL", &database), ("AMQP_URL", broker)];
    run(kube.shell(&example("create secret")).envs(urls)).await.exits(0);
}

/// A site whose database, like its broker, is reached by TLS, with new Secrets to match.
async fn secured_site(kube: &Kube) -> Site {
    let site = Site::on(Postgres::secured()).await;
    Authority::shared().issue(kube.home.path());
    fs::copy(Authority::shared().certificate(), kube.home.path().join("ca.crt")).unwrap();
    let script = "kubectl delete secret batchline shop
        kubectl create secret generic batchline-tls --from-file=ca.crt,tls.crt=server.crt,tls.key=server.key";
    kube.sh(script).await.exits(0);
    let page = read("docs/kubernetes.md");
    let query = page.split('`').find(|code| code.starts_with("?sslmode=")).unwrap();
    furnish(kube, &site, query, &Rabbit::shared().over_tls(&Rabbit::shared().vhost())).await;
    site
}

fn assert_selectors_and_scaling(objects: &Objects) {
    let spec = |kind, name| &objects.get(kind, name)["spec"];
    assert_eq!(spec("Deployment", COORDINATOR)["replicas"], 2);
    assert_eq!(objects.selected(&spec("Service", COORDINATOR)["selector"]), [COORDINATOR]);
    for name in [COORDINATOR, DEFAULT, SCORING] {
        assert_eq!(objects.selected(&spec("PodDisruptionBudget", name)["selector"]["matchLabels"]), [name]);
        let spread = &spec("Deployment", name)["template"]["spec"]["topologySpreadConstraints"][0];
        assert_eq!(objects.selected(&spread["labelSelector"]["matchLabels"]), [name]);
    }
    let watched = |name| objects.selected(&spec("PodMonitor", name)["selector"]["matchLabels"]);
    assert_eq!(
        [watched(COORDINATOR), watched("batchline-worker")],
        [vec![COORDINATOR], vec![DEFAULT, SCORING]]
    );
    assert_eq!(spec("HorizontalPodAutoscaler", DEFAULT)["scaleTargetRef"]["name"], DEFAULT);
    let scaled = spec("ScaledObject", SCORING);
    assert_eq!(scaled["scaleTargetRef"]["name"], SCORING);
    assert_eq!([&scaled["minReplicaCount"], &scaled["maxReplicaCount"]], [0, 20]);
    let image = |name| &spec("Deployment", name)["template"]["spec"]["containers"][0]["image"];
    assert_eq!(
        [image(DEFAULT), image(SCORING)],
        ["example/batchline:0.1.0", "example/batchline-python:0.1.0"]
    );
}

fn assert_no_secret_is_copied(objects: &Objects, release: &str) {
    let worker = objects.get("Deployment", DEFAULT).to_string();
    for key in objects.get("Secret", "batchline")["data"].as_object().unwrap().keys() {
        assert!(!release.contains(&objects.secret(&json!({ "name": "batchline", "key": key }))), "{key}");
        assert_eq!(worker.contains(key), ["amqp-url", "worker-token"].contains(&&**key), "{key}");
    }
}

/// Wakes the pool `scoring` from no workers, and replaces its worker in the middle of a chunk.
async fn run_a_job(site: &Site, objects: &Objects, ca: Option<&str>) {
    let roots = ca.map(|path| reqwest::Certificate::from_pem(&fs::read(path).unwrap()).unwrap());
    let http = reqwest::Client::builder().no_proxy().tls_certs_only(roots).build().unwrap();
    let coordinators = [(); 2].map(|()| Pod::start(site, objects, COORDINATOR, [].into()));
    for coordinator in &coordinators {
        coordinator.pass_probes(&http).await;
    }
    // As behind a Service, the two pools reach different coordinators.
    let worker = |name, through: usize| {
        Pod::start(site, objects, name, coordinators[through].service(objects.get("Service", COORDINATOR)))
    };
    let default = worker(DEFAULT, 0);
    default.pass_probes(&http).await;
    assert!(!default.spec.to_string().contains("tls.key"));

    let trigger = &objects.get("ScaledObject", SCORING)["spec"]["triggers"][0];
    let authentication = objects.get("TriggerAuthentication", text(&trigger["authenticationRef"]["name"]));
    let (scaler, token) = (&trigger["metadata"], &authentication["spec"]["secretTargetRef"][0]);
    assert_eq!([&scaler["authMode"], &token["parameter"]], ["bearer", "token"]);
    let url = default.container.here(text(&scaler["url"]));
    assert_eq!(url.starts_with("https://"), ca.is_some());
    assert_eq!(http.get(&url).send().await.unwrap().status(), 401);
    let backlog = async || {
        let reply: Value = serde_json::from_str(&get(&http, &url, objects, token).await).unwrap();
        reply[text(&scaler["valueLocation"])].as_u64().unwrap()
    };
    assert_eq!(backlog().await, 0);

    let gate = Gate::shut(site).await;
    let address = default.container.here(default.container.flag("--coordinator"));
    let mut submit = site.command(&format!("submit job.yaml --again --json --coordinator {address}"));
    submit.env("BATCHLINE_TOKEN", objects.secret(&json!({ "name": "batchline", "key": "submitter-token" })));
    let submit = Process::spawn(submit.envs(ca.map(|path| ("BATCHLINE_TLS_CA", path))));
    eventually("a backlog", async || (backlog().await > 0).then_some(())).await;

    let mut scoring = worker(SCORING, 1);
    scoring.pass_probes(&http).await;
    assert_eq!(scaler["targetValue"], scoring.container.flag("--slots"));
    let grace = seconds(scoring.container.flag("--grace"));
    assert_eq!(scoring.grace_period(), Duration::from_secs(grace + 5));
    gate.holds(1).await;
    assert_ne!(backlog().await, 0, "KEDA would take away a worker that is busy");
    if grace <= 2 {
        scoring.terminate().await;
        scoring = worker(SCORING, 1);
    }
    gate.open().await;
    assert_eq!(Output::of(&submit).await.exits(0).counts("load"), [100, 0, 100, 0]);
    assert_eq!(site.row("SELECT count(*), count(DISTINCT n) FROM t").await, "100|100");
    eventually("no backlog", async || (backlog().await == 0).then_some(())).await;

    for (pod, monitor) in [(&coordinators[0], COORDINATOR), (&default, "batchline-worker")] {
        let endpoint = &objects.get("PodMonitor", monitor)["spec"]["podMetricsEndpoints"][0];
        let metrics =
            get(&http, &pod.url(endpoint), objects, &endpoint["authorization"]["credentials"]).await;
        assert!(metrics.contains("# TYPE batchline_"), "{metrics}");
        if pod.url(endpoint).starts_with("https://") {
            assert_eq!(endpoint["tlsConfig"]["serverName"], format!("{COORDINATOR}.{NAMESPACE}.svc"));
            assert_eq!(
                objects.secret(&endpoint["tlsConfig"]["ca"]["secret"]),
                fs::read_to_string(ca.unwrap()).unwrap()
            );
        }
    }
    tokio::join!(default.terminate(), scoring.terminate());
    tokio::join!(coordinators[0].terminate(), coordinators[1].terminate());
}

/// `token` refers to a Secret, or is null.
async fn get(http: &reqwest::Client, url: &str, objects: &Objects, token: &Value) -> String {
    let request =
        if token.is_null() { http.get(url) } else { http.get(url).bearer_auth(objects.secret(token)) };
    request.send().await.unwrap().error_for_status().unwrap().text().await.unwrap()
}

#[tokio::test]
async fn values_that_cannot_work_are_refused_by_name() {
    if is_missing("helm") {
        return;
    }
    let home = TempDir::new().unwrap();
    for (value, message) in [
        ("image=", "set `image`"),
        ("worker.slot=2", "slot"),
        ("pools.big.slots=0", "slots"),
        ("pools.Big_One.slots=1", "Big_One"),
        ("coordinator.retain=90", "retain"),
        ("worker.scaling.min=0", "pool `default` could never wake"),
        ("pools.big.scaling.min=9", "pool `big` has a scaling.min above"),
        ("tls.ca.coordinator=ca", "set tls.secret too"),
    ] {
        let mut helm = tool(home.path(), "helm");
        helm.arg("template").arg(project_file("deploy/chart")).args([
            "--set",
            "image=batchline",
            "--set",
            value,
        ]);
        run(&mut helm).await.exits(1).says(message);
    }
}

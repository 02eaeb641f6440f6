//! A coordinator, a broker and worker processes.

use std::{fs, process::Command, time::Duration};

use batchline_proto::{Link, ListRequest};
use batchline_testkit::{Process, free_port};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tonic::transport::Endpoint;
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest,
};

use crate::support::{Cluster, Output, Site, load_job, project_file};

const PAYMENTS_JOB: &str = "job: settle
steps:
  - name: load
    read: { csv: { path: payments.csv, columns: { amount: 'numeric(12,2)' } } }
    process:
      - filter: status <> 'void'
      - set: { fee: 'round(amount * 0.029, 2)', currency: upper(currency) }
      - drop: [status]
    write: { postgres: { table: settlements } }
    chunk: 1000
";

#[tokio::test]
async fn the_main_job_gives_what_postgres_works_out_through_run_and_two_workers() {
    let site = Site::new().await;
    let file = Command::new("python3")
        .arg(project_file("bench/payments.py"))
        .args(["20000", "7"])
        .output()
        .unwrap()
        .stdout;
    site.sql(&fs::read_to_string(project_file("bench/schema.sql")).unwrap()).await;
    let mut db = site.connect().await;
    let mut copy = db.copy_in_raw("COPY payments FROM STDIN (FORMAT csv, HEADER)").await.unwrap();
    copy.send(file.as_slice()).await.unwrap();
    copy.finish().await.unwrap();
    site.write("payments.csv", file);
    site.write("job.yaml", PAYMENTS_JOB);
    let differences = "WITH rule AS (
            SELECT id, store_id, customer, amount, round(amount * 0.029, 2), upper(currency), paid_at, memo
            FROM payments WHERE status <> 'void')
        SELECT count(*) FROM ((TABLE rule EXCEPT ALL TABLE settlements) UNION ALL (TABLE settlements EXCEPT ALL TABLE rule)) d";

    let counts = site.cli("run job.yaml --json").await.exits(0).counts("load");
    assert_eq!((counts[0], site.row(differences).await), (20_000, "0".to_owned()));

    site.sql("TRUNCATE settlements").await;
    let cluster = Cluster::start(&site).await;
    let _workers = [cluster.worker("").await, cluster.worker("").await];
    assert_eq!(cluster.cli("submit job.yaml --again --json").await.exits(0).counts("load"), counts);
    assert_eq!(site.row(differences).await, "0");
    cluster.cli("submit job.yaml").await.exits(4);
    cluster.cli("list").await.exits(0).says("settle");
    let ended = &cluster.events("step.completed")[0];
    assert_eq!(
        (&ended["job"], &ended["execution"], &ended["written"]),
        (&"settle".into(), &2.into(), &counts[2].into())
    );
    assert!(cluster.coordinator.stderr().lines().count() < 20, "a good chunk is not worth a line");
}

#[tokio::test]
async fn the_log_says_which_row_failed_on_which_worker_and_what_to_type() {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (n int)").await;
    site.write("in.csv", "n\n1\nx\n");
    site.write("job.yaml", load_job(&[]));
    let cluster = Cluster::start(&site).await;
    let worker = cluster.worker("").await;
    cluster.cli("submit job.yaml").await.exits(1).says("in.csv line 3");
    cluster.coordinator.wait_for_log("batchline restart 1").await;
    let failed = &cluster.events("task.failed")[0];
    assert!(failed["message"].as_str().unwrap().starts_with("in.csv line 3: column n: \"x\""), "{failed}");
    assert_eq!(
        (&failed["step"], &failed["partition"], &failed["attempt"]),
        (&"load".into(), &"in.csv".into(), &1.into())
    );
    assert!(failed["worker"].as_str().unwrap().ends_with(&worker.pid().to_string()));
}

#[tokio::test]
async fn a_submitted_job_reaches_only_named_resources() {
    let site = Site::new().await;
    let cluster = Cluster::start(&site).await;
    let _worker = cluster.worker("").await;
    site.write("job.yaml", load_job(&[]).replace("in.csv", "../in.csv"));
    cluster.cli("submit job.yaml").await.exits(2).says("leaves its folder");
    site.write("job.yaml", load_job(&[]).replace("table: t", "table: t, url: 'postgres://elsewhere'"));
    cluster.cli("submit job.yaml").await.exits(2).says("unknown key `url`");
}

#[tokio::test]
async fn health_reflection_and_probes_answer() {
    let site = Site::new().await;
    let cluster = Cluster::start(&site).await;
    let channel = Endpoint::from_shared(cluster.address.clone()).unwrap().connect().await.unwrap();
    let health = HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await.unwrap();
    assert_eq!(health.into_inner().status(), ServingStatus::Serving);
    let request = ServerReflectionRequest {
        message_request: Some(MessageRequest::ListServices(String::new())),
        ..Default::default()
    };
    let replies =
        ServerReflectionClient::new(channel).server_reflection_info(tokio_stream::once(request)).await;
    let services = format!("{:?}", replies.unwrap().into_inner().message().await.unwrap());
    assert!(services.contains("batchline.v1.Jobs") && services.contains("batchline.v1.Work"), "{services}");
    for path in ["/livez", "/readyz"] {
        let (mut stream, mut reply) =
            (tokio::net::TcpStream::connect(&cluster.http).await.unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        stream.read_to_string(&mut reply).await.unwrap();
        assert!(reply.contains(" 200 OK"), "{reply}");
    }
}

#[tokio::test]
async fn a_token_is_needed_beyond_loopback_and_then_checked() {
    let site = Site::new().await;
    let cluster = Cluster::start(&site).await;
    site.cli("coordinator --amqp-url amqp://127.0.0.1:1 --listen 0.0.0.0:0")
        .await
        .exits(2)
        .says("BATCHLINE_TOKEN");
    let address = format!("127.0.0.1:{}", free_port());
    let guarded =
        cluster.spawn(&format!("coordinator --database-url {} --listen {address} --token sesame", site.url));
    guarded.wait_for_log("coordinator.started").await;
    for (token, is_let_in) in [(None, false), (Some("sesam"), false), (Some("sesame"), true)] {
        let link = Link::new(&address, token).unwrap();
        let listed =
            link.jobs(Duration::ZERO, async |mut client| client.list(ListRequest::default()).await).await;
        assert_eq!(listed.is_ok(), is_let_in, "{token:?}");
    }
    let worker = Process::spawn(cluster.command(&format!("worker --coordinator {address}")));
    Output::of(&worker).await.exits(1).says("needs a token");
}

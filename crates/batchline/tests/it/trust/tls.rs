use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::*;
use crate::support::{Cluster, load_job};

const WRONG_AUTHORITY: &str = "the certificate of the authority that signed the server's";
const WRONG_NAME: &str = "use a host name that the server's certificate lists";
const NO_TLS: &str = "this port does not serve TLS";

fn by_name(url: &str) -> String {
    url.replace("127.0.0.1", "localhost")
}

#[tokio::test]
async fn each_mistake_with_the_coordinator_names_its_mend() {
    let (cluster, other) = (Guarded::start().await, Authority::named("other"));
    let plain_site = Site::new().await;
    let plain = Cluster::start(&plain_site).await;
    let (address, ours, theirs) = (&cluster.address, authority(), other.certificate().display().to_string());
    let unencrypted = address.replace("https", "http");
    for (flags, code, words) in [
        (format!("{address} --tls-ca {theirs}"), 1, WRONG_AUTHORITY),
        (address.clone(), 1, WRONG_AUTHORITY),
        (format!("{} --tls-ca {ours}", by_name(address)), 1, WRONG_NAME),
        (unencrypted.clone(), 1, "write its address with https://"),
        (format!("{} --tls-ca {ours}", plain.address.replace("http", "https")), 1, NO_TLS),
        (format!("{unencrypted} --tls-ca {ours}"), 2, "would not be encrypted"),
        (format!("{address} --tls-ca server.key"), 2, "holds no certificate"),
    ] {
        for verb in ["list", "worker"] {
            let mut command = cluster.command(ADMINISTRATOR, &format!("{verb} --coordinator {flags}"));
            Output::of(&Process::spawn(command.env_remove("BATCHLINE_TLS_CA"))).await.exits(code).says(words);
        }
    }
    cluster.cli(VIEWER, &format!("list --coordinator {},{address}", by_name(address))).await.exits(0);
    let (status, text) = plain_get(cluster.http.replace("https", "http") + "/livez").await;
    assert!(status == 400 && text.contains("https://"), "{status} {text}");
}

#[tokio::test]
async fn a_stalled_handshake_holds_up_nobody_and_a_new_certificate_is_picked_up() {
    let (cluster, next) = (Guarded::start().await, Authority::named("next"));
    let mut stalled = Vec::new();
    for (address, sent) in
        [(&cluster.address, &[][..]), (&cluster.address, &[0x16, 3]), (&cluster.http, &[0x16])]
    {
        let mut stream = TcpStream::connect(("127.0.0.1", port_of(address))).await.unwrap();
        stream.write_all(sent).await.unwrap();
        stalled.push(stream);
    }
    cluster.cli(VIEWER, "list").await.exits(0);
    assert_eq!(cluster.get("/livez", "").await.status(), 200);
    for stream in &stalled {
        assert!(stream.try_read(&mut [0]).is_err(), "the others were served only once this was closed");
    }

    cluster.site.write("server.key", "half written");
    cluster.cli(VIEWER, "list").await.exits(0);
    cluster.coordinator.wait_for_log("keeping the old certificate").await;
    let start = "coordinator --amqp-url unused --tls-cert server.crt --tls-key server.key";
    cluster.site.cli(start).await.exits(2).says("--tls-key holds no");
    next.issue(&cluster.site.path(""));
    cluster.cli(VIEWER, &format!("list --tls-ca {}", next.certificate().display())).await.exits(0);
    cluster.cli(VIEWER, "list").await.exits(1).says(WRONG_AUTHORITY);
}

#[tokio::test]
async fn each_mistake_with_the_broker_names_its_mend() {
    let (site, plain, other) = (Site::new().await, vhost().await, Authority::named("other"));
    let (secure, ours) = (Rabbit::shared().over_tls(&plain), authority());
    for (flags, words) in [
        (format!("{secure} --amqp-ca {}", other.certificate().display()), WRONG_AUTHORITY),
        (format!("{} --amqp-ca {ours}", by_name(&secure)), WRONG_NAME),
        (plain.replace("amqp:", "amqps:"), NO_TLS),
        (secure.replace("amqps:", "amqp:"), "amqps:// goes with its TLS port"),
        (format!("{plain} --amqp-ca {ours}"), "does not begin with amqps://"),
    ] {
        let output =
            site.cli(&format!("coordinator --listen 127.0.0.1:0 --amqp-url {flags}")).await.says(words);
        assert_ne!(output.code, Some(0));
    }
}

#[tokio::test]
async fn postgres_is_verified_as_its_url_says_as_repository_and_as_resource() {
    let (secure, plain) = (Site::on(Postgres::secured()).await, Site::new().await);
    let other = Authority::named("other");
    let (url, ours, theirs) = (&secure.url, authority(), other.certificate().display().to_string());
    secure.sql("CREATE TABLE t (n integer)").await;
    plain.write("in.csv", "n\n1\n");
    plain.write("job.yaml", load_job(&[]));
    for (url, refusal) in [
        (format!("{url}?sslmode=verify-full&sslrootcert={ours}"), None),
        (url.clone(), None),
        (format!("{url}?sslmode=require&sslrootcert={theirs}"), None),
        (format!("{url}?sslmode=verify-full&sslrootcert={theirs}"), Some(WRONG_AUTHORITY)),
        (format!("{}?sslmode=verify-full&sslrootcert={ours}", by_name(url)), Some(WRONG_NAME)),
        (format!("{}?sslmode=verify-ca&sslrootcert={ours}", by_name(url)), None),
        (format!("{}?sslmode=require", plain.url), Some(NO_TLS)),
        (format!("{url}?sslmode=disable"), Some("sslmode")),
    ] {
        plain.write("batchline.yaml", format!("resources: {{ shop: {{ postgres: {{ url: '{url}' }} }} }}"));
        for command in [format!("list --database-url {url}"), "run job.yaml --again".to_owned()] {
            plain.cli(&command).await.exits(refusal.map_or(0, |_| 1)).says(refusal.unwrap_or_default());
        }
    }
    assert_eq!(secure.row("SELECT count(*) FROM t").await, "4");
}

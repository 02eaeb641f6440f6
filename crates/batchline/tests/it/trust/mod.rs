//! Tokens, TLS, limits on size, and what a job may reach.

mod reach;
mod secrets;
mod sizes;
mod tls;
mod tokens;

use std::{future::poll_fn, process::Command};

use batchline_testkit::{Authority, Postgres, Process, Rabbit, free_port};
use tonic::{
    Status,
    body::Body,
    codegen::{Service, http},
    transport::{Certificate, ClientTlsConfig, Endpoint},
};

use crate::support::{Output, Site};

/// Every secret in these tests begins so.
const PLANTED: &str = "planted";
const ADMINISTRATOR: &str = "planted-a1";
const WORKER: &str = "planted-w2";
const SUBMITTER: &str = "planted-s3";
const VIEWER: &str = "planted-v4";
const NEXT_VIEWER: &str = "planted-v5";
const WRONG: &str = "planted-x6";

/// A coordinator with a token for each role, and TLS to its callers and its repository.
struct Guarded {
    site: Site,
    /// Of the site's database, with a password and a verified certificate.
    database_url: String,
    amqp_url: String,
    address: String,
    http: String,
    coordinator: Process,
}

fn authority() -> String {
    Authority::shared().certificate().display().to_string()
}

async fn vhost() -> String {
    tokio::task::spawn_blocking(|| Rabbit::shared().vhost()).await.unwrap()
}

fn port_of(url: &str) -> u16 {
    reqwest::Url::parse(url).unwrap().port().unwrap()
}

impl Guarded {
    async fn start() -> Guarded {
        let plain = vhost().await;
        Guarded::on(Rabbit::shared().over_tls(&plain)).await
    }

    async fn on(amqp_url: String) -> Guarded {
        let site = Site::on(Postgres::secured()).await;
        let role = site.row("SELECT current_database()").await;
        site.sql(&format!(
            "CREATE ROLE {role} LOGIN PASSWORD 'planted-d7'; ALTER DATABASE {role} OWNER TO {role};
             CREATE TABLE t (n integer); ALTER TABLE t OWNER TO {role}"
        ))
        .await;
        let with_password = site.url.replace("postgres@", &format!("{role}:planted-d7@"));
        let database_url = format!("{with_password}?sslmode=verify-full&sslrootcert={}", authority());
        site.write("inbox/in.csv", "n\n1\n2\n");
        site.write(
            "batchline.yaml",
            "resources: { shop: { postgres: { url: '${SHOP_URL}' } }, inbox: { files: { root: inbox } } }",
        );
        Authority::shared().issue(&site.path(""));
        let [listen, http] = [(); 2].map(|()| format!("127.0.0.1:{}", free_port()));
        let mut command = site.command(&format!(
            "coordinator --listen {listen} --http {http} --tls-cert server.crt --tls-key server.key \
             --token {ADMINISTRATOR} --worker-token {WORKER} --submitter-token {SUBMITTER} \
             --viewer-token {VIEWER},{NEXT_VIEWER}"
        ));
        command.env("BATCHLINE_DATABASE_URL", &database_url).envs(broker_variables(&amqp_url));
        let coordinator = Process::spawn(command);
        coordinator.wait_for_log("coordinator.started").await;
        let [address, http] = [listen, http].map(|it| format!("https://{it}"));
        Guarded { site, database_url, amqp_url, address, http, coordinator }
    }

    fn command(&self, token: &str, arguments: &str) -> Command {
        let mut command = self.site.command(arguments);
        command.env_remove("BATCHLINE_DATABASE_URL").env("BATCHLINE_COORDINATOR", &self.address);
        command.env("BATCHLINE_TOKEN", token).env("BATCHLINE_TLS_CA", authority());
        command.env("SHOP_URL", &self.database_url).envs(broker_variables(&self.amqp_url));
        command
    }

    fn worker(&self) -> Process {
        Process::spawn(self.command(WORKER, "worker"))
    }

    async fn cli(&self, token: &str, arguments: &str) -> Output {
        Output::of(&Process::spawn(self.command(token, arguments))).await
    }

    /// Submits a job of one step with these keys, and a parameter `name`.
    async fn submit_step(&self, keys: &str, flags: &str) -> Output {
        let name = format!("j{}", uuid::Uuid::new_v4().simple());
        let params = "{ name: { type: text, default: a } }";
        self.site.write(&name, format!("job: {name}\nparams: {params}\nsteps: [{{ name: it, {keys} }}]"));
        self.cli(SUBMITTER, &format!("submit {name} {flags}")).await
    }

    /// A gRPC call with any headers and body. Gives the status, if the reply's headers hold one.
    async fn call(&self, path: &str, headers: &[(&str, &str)], body: &str) -> Status {
        let pem = std::fs::read(authority()).unwrap();
        let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem));
        let endpoint = Endpoint::from_shared(self.address.clone()).unwrap().tls_config(tls).unwrap();
        let mut channel = endpoint.connect().await.unwrap();
        let request = http::Request::post(path).header("content-type", "application/grpc");
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        poll_fn(|cx| channel.poll_ready(cx)).await.unwrap();
        let reply = channel.call(request.body(Body::new(body.to_owned())).unwrap()).await.unwrap();
        Status::from_header_map(reply.headers()).unwrap_or_else(|| Status::ok(""))
    }

    async fn get(&self, path: &str, token: &str) -> reqwest::Response {
        let pem = reqwest::Certificate::from_pem(&std::fs::read(authority()).unwrap()).unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([pem]).build().unwrap();
        client.get(format!("{}{path}", self.http)).bearer_auth(token).send().await.unwrap()
    }
}

fn broker_variables(url: &str) -> Vec<(&'static str, String)> {
    let authority = url.starts_with("amqps").then(|| ("BATCHLINE_AMQP_CA", authority()));
    authority.into_iter().chain([("BATCHLINE_AMQP_URL", url.to_owned())]).collect()
}

async fn plain_get(url: String) -> (u16, String) {
    let reply = reqwest::Client::builder().no_proxy().build().unwrap().get(url).send().await.unwrap();
    (reply.status().as_u16(), reply.text().await.unwrap())
}

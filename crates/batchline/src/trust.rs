//! The flags for tokens and TLS, and what is made from them.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use batchline_coordinator::{
    access::{Access, Holder},
    tls::{Listener, Tls},
};
use batchline_model::{Failure, Result};
use batchline_proto::Link;
use batchline_queue::Rabbit;
use clap::Args;
use tracing::warn;

use crate::{args::ClusterArgs, servers::ServerArgs};

pub const TOKEN_EXPOSED: &str =
    "the token travels unencrypted; give the coordinator --tls-cert and --tls-key, and use https://";

#[derive(Args)]
pub struct TrustArgs {
    /// A token with every right. Some token is needed to listen on anything but loopback
    #[arg(long, env = "BATCHLINE_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A token that may only do tasks, or several with commas between
    #[arg(long, env = "BATCHLINE_WORKER_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    worker_token: Option<String>,
    /// A token that may start, stop and see jobs, or several with commas between
    #[arg(long, env = "BATCHLINE_SUBMITTER_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    submitter_token: Option<String>,
    /// A token that may only see jobs and metrics, or several with commas between
    #[arg(long, env = "BATCHLINE_VIEWER_TOKEN", value_name = "TOKEN", hide_env_values = true)]
    viewer_token: Option<String>,
    /// Serve gRPC and HTTP over TLS, with this PEM certificate chain
    #[arg(long, env = "BATCHLINE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(
        long,
        env = "BATCHLINE_TLS_KEY",
        value_name = "FILE",
        requires = "tls_cert",
        hide_env_values = true
    )]
    tls_key: Option<PathBuf>,
}

/// Whom a coordinator lets in, and how it proves who it is.
pub struct Trust {
    access: Access,
    tls: Option<Tls>,
}

impl Trust {
    /// `listen` is the address for gRPC, which is of no use if nobody may call it.
    pub async fn read(arguments: &TrustArgs, listen: SocketAddr) -> Result<Trust> {
        let lists = [
            (Holder::Worker, &arguments.worker_token),
            (Holder::Submitter, &arguments.submitter_token),
            (Holder::Viewer, &arguments.viewer_token),
        ];
        let listed = lists.into_iter().flat_map(|(holder, list)| {
            list.iter().flat_map(|list| list.split(',')).map(move |token| (holder, token))
        });
        let whole = arguments.token.as_deref().map(|token| (Holder::Administrator, token));
        let access = Access::new(whole.into_iter().chain(listed))?;
        if !listen.ip().is_loopback() && !access.has_tokens() {
            return Err(Failure::invalid(format!("anyone who can reach {listen} could run jobs")).advise(
                "set BATCHLINE_TOKEN here, on the workers and on clients, or give --worker-token and --submitter-token",
            ));
        }
        let tls = match (&arguments.tls_cert, &arguments.tls_key) {
            (Some(certificate), Some(key)) => Some(Tls::load(certificate, key).await?),
            _ => None,
        };
        Ok(Trust { access, tls })
    }

    /// A listener, and the rights that hold on it.
    pub async fn listen(&self, address: SocketAddr) -> Result<(Listener, Access)> {
        Ok((Listener::bind(address, self.tls.clone()).await?, self.access.at(address)))
    }

    pub fn warn_if_exposed(&self, addresses: impl IntoIterator<Item = SocketAddr>) {
        let beyond_loopback = addresses.into_iter().any(|address| !address.ip().is_loopback());
        if beyond_loopback && self.tls.is_none() && self.access.has_tokens() {
            warn!(event = "tls.absent", "tokens and rows travel unencrypted; give --tls-cert and --tls-key");
        }
    }
}

pub fn link(cluster: &ClusterArgs) -> Result<Link> {
    let authority = read_authority(cluster.tls_ca.as_deref(), "--tls-ca")?;
    let urls = cluster.coordinator.as_deref().unwrap_or_default();
    Link::trusting(urls, cluster.token.as_deref(), authority.as_deref())
}

pub async fn broker(server: &ServerArgs) -> Result<Rabbit> {
    let authority = read_authority(server.amqp_ca.as_deref(), "--amqp-ca")?;
    Rabbit::connect_trusting(&server.amqp_url, authority.as_deref()).await.map_err(|error| {
        let failure = if error.is_refusal() { Failure::invalid } else { Failure::transient };
        let failure = failure(error.to_string());
        failure.of_tls("--amqp-ca", "amqp://").unwrap_or_else(|| {
            failure.advise(
                "check --amqp-url, that RabbitMQ runs there, and that amqps:// goes with its TLS port",
            )
        })
    })
}

fn read_authority(path: Option<&Path>, flag: &str) -> Result<Option<String>> {
    let Some(path) = path else { return Ok(None) };
    let problem = match fs::read_to_string(path) {
        Ok(pem) if pem.contains("-----BEGIN CERTIFICATE-----") => return Ok(Some(pem)),
        Ok(_) => "it holds no certificate".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(Failure::invalid(format!("cannot use {}: {problem}", path.display()))
        .advise(format!("give {flag} a file with the authority's certificate, as PEM")))
}

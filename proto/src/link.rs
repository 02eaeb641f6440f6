use std::{
    error::Error,
    io,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use batchline_model::{Failure, Result};
use hyper_util::rt::TokioIo;
use tokio::{io::DuplexStream, sync::mpsc};
use tonic::{
    Code, Request, Response, Status,
    metadata::AsciiMetadataValue,
    service::{Interceptor, interceptor::InterceptedService},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Uri},
};

use crate::{MESSAGE_BYTES_MAX, admin_client::AdminClient, jobs_client::JobsClient, work_client::WorkClient};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const PING_EVERY: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(4);
const PAUSE_MAX: Duration = Duration::from_millis(250);
const TOKEN_BYTES_MAX: usize = 1024;
const PIPE_BYTES: usize = 256 << 10;

pub type Transport = InterceptedService<Channel, Bearer>;

#[derive(Clone)]
pub struct Bearer(Option<AsciiMetadataValue>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(token) = &self.0 {
            request.metadata_mut().insert("authorization", token.clone());
        }
        Ok(request)
    }
}

/// A way to the coordinators. It stays with one until that one fails, and then tries the next.
#[derive(Clone)]
pub struct Link {
    /// For people.
    pub address: Arc<str>,
    channels: Arc<[Channel]>,
    current: Arc<AtomicUsize>,
    bearer: Bearer,
    /// The token would leave this machine unencrypted.
    pub exposes_token: bool,
}

/// Whether the same call may succeed later, or on another coordinator.
pub fn is_passing(status: &Status) -> bool {
    use Code::{Cancelled, DeadlineExceeded, Internal, Unavailable, Unknown};
    matches!(status.code(), Unavailable | Unknown | Cancelled | DeadlineExceeded | Internal)
}

/// Refuses a token that could not travel in a header. `flag` is where it came from.
pub fn check_token(token: &str, flag: &str) -> Result<()> {
    if token.len() <= TOKEN_BYTES_MAX && token.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Ok(());
    }
    Err(Failure::invalid(format!("{flag} must be printable ASCII, of at most {TOKEN_BYTES_MAX} characters"))
        .advise("`openssl rand -hex 32` makes a good one"))
}

impl Link {
    /// `urls` is a list with commas between. Nothing is reached until the first call.
    pub fn new(urls: &str, token: Option<&str>) -> Result<Link> {
        Link::trusting(urls, token, None)
    }

    /// With an `authority`, as PEM, only certificates that it signed are trusted. Without, the system's are.
    pub fn trusting(urls: &str, token: Option<&str>, authority: Option<&str>) -> Result<Link> {
        let endpoints: Vec<_> =
            urls.split(',').map(|url| endpoint(url.trim(), authority)).collect::<Result<_>>()?;
        let token = token.map(str::trim).filter(|token| !token.is_empty());
        token.map(|token| check_token(token, "--token")).transpose()?;
        let mut bearer = token.and_then(|token| format!("Bearer {token}").parse::<AsciiMetadataValue>().ok());
        bearer.iter_mut().for_each(|bearer| bearer.set_sensitive(true));
        Ok(Link {
            address: urls.into(),
            channels: endpoints.iter().map(Endpoint::connect_lazy).collect(),
            current: Arc::default(),
            bearer: Bearer(bearer),
            exposes_token: token.is_some() && endpoints.iter().any(|endpoint| is_exposed(endpoint.uri())),
        })
    }

    /// A link within this process, and the connections for its server to accept.
    pub fn in_memory() -> (Link, mpsc::UnboundedReceiver<io::Result<DuplexStream>>) {
        let (accept, incoming) = mpsc::unbounded_channel();
        let connector = tower::service_fn(move |_| {
            let (client, server) = tokio::io::duplex(PIPE_BYTES);
            let sent = accept.send(Ok(server)).map_err(|_| io::Error::from(io::ErrorKind::ConnectionRefused));
            std::future::ready(sent.map(|()| TokioIo::new(client)))
        });
        let channel = Endpoint::from_static("http://in-memory").connect_with_connector_lazy(connector);
        let (address, channels) = ("this process".into(), [channel].into());
        (
            Link { address, channels, current: Arc::default(), bearer: Bearer(None), exposes_token: false },
            incoming,
        )
    }

    pub async fn jobs<T, F>(&self, patience: Duration, call: impl Fn(JobsClient<Transport>) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.call(patience, |way| call(JobsClient::new(way).max_decoding_message_size(MESSAGE_BYTES_MAX)))
            .await
    }

    pub async fn work<T, F>(&self, patience: Duration, call: impl Fn(WorkClient<Transport>) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.call(patience, |way| call(WorkClient::new(way).max_decoding_message_size(MESSAGE_BYTES_MAX)))
            .await
    }

    pub async fn admin<T, F>(
        &self,
        patience: Duration,
        call: impl Fn(AdminClient<Transport>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.call(patience, |way| call(AdminClient::new(way))).await
    }

    /// Fails as transient only once every coordinator has been tried, and `patience` is spent. Fails at
    /// once if no handshake with any of them can succeed.
    async fn call<T, F>(&self, patience: Duration, call: impl Fn(Transport) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (began, mut tries, mut distrusted) = (Instant::now(), 0, 0);
        loop {
            let at = self.current.load(Relaxed);
            let channel = self.channels[at % self.channels.len()].clone();
            let status = match call(InterceptedService::new(channel, self.bearer.clone())).await {
                Ok(response) => return Ok(response.into_inner()),
                Err(status) if is_passing(&status) => status,
                Err(status) => return Err(crate::Failure::from_status(&status)),
            };
            let _ = self.current.compare_exchange(at, at.wrapping_add(1), Relaxed, Relaxed);
            tries += 1;
            let of_tls =
                status.source().and_then(|_| self.unreachable(&status).of_tls("--tls-ca", "http://"));
            distrusted = if of_tls.is_some() { distrusted + 1 } else { 0 };
            if let Some(failure) = of_tls.filter(|_| distrusted == self.channels.len()) {
                return Err(failure);
            }
            if tries % self.channels.len() == 0 {
                if began.elapsed() >= patience {
                    return Err(self.unreachable(&status));
                }
                tokio::time::sleep(PAUSE_MAX.min(began.elapsed() + Duration::from_millis(10))).await;
            }
        }
    }

    /// For a stream that broke or fell silent. The next call tries another coordinator first.
    pub fn give_up_on_current(&self) -> Failure {
        self.current.fetch_add(1, Relaxed);
        Failure::transient(format!("lost the coordinator at {}", self.address))
    }

    fn unreachable(&self, status: &Status) -> Failure {
        let Some(cause) = std::iter::successors(status.source(), |&error| error.source()).last() else {
            return crate::Failure::from_status(status);
        };
        Failure::transient(format!("cannot reach the coordinator at {}: {cause}", self.address))
            .advise("check --coordinator, and that `batchline coordinator` runs there")
    }
}

fn endpoint(url: &str, authority: Option<&str>) -> Result<Endpoint> {
    if url.contains('@') {
        return Err(Failure::invalid("a coordinator's address holds no user or password")
            .advise("give the token as BATCHLINE_TOKEN"));
    }
    let scheme = if authority.is_some() { "https" } else { "http" };
    let full = if url.contains("://") { url.to_owned() } else { format!("{scheme}://{url}") };
    let endpoint = Endpoint::from_shared(full).ok();
    let endpoint =
        endpoint.filter(|it| matches!(it.uri().scheme_str(), Some("http" | "https"))).ok_or_else(|| {
            Failure::invalid(format!("`{url}` is not a coordinator's address"))
                .advise("write it as http://127.0.0.1:7700, or with https://")
        })?;
    let endpoint = endpoint
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_EVERY)
        .keep_alive_timeout(PING_TIMEOUT);
    let tls = ClientTlsConfig::new().domain_name(host(endpoint.uri())).timeout(CONNECT_TIMEOUT);
    let tls = match (is_plain(endpoint.uri()), authority) {
        (true, None) => return Ok(endpoint),
        (true, Some(_)) => {
            return Err(Failure::invalid(format!("--tls-ca is given, but {url} would not be encrypted"))
                .advise("write it with https://"));
        }
        (false, None) => tls.with_native_roots(),
        (false, Some(pem)) => tls.ca_certificate(Certificate::from_pem(pem)),
    };
    endpoint.tls_config(tls).map_err(|error| {
        Failure::invalid(format!("cannot set up TLS for {url}: {}", error.source().unwrap_or(&error)))
            .advise("give --tls-ca the authority's certificate, as PEM")
    })
}

fn host(uri: &Uri) -> &str {
    uri.host().unwrap_or_default().trim_matches(['[', ']'])
}

fn is_plain(uri: &Uri) -> bool {
    uri.scheme_str() == Some("http")
}

fn is_exposed(uri: &Uri) -> bool {
    is_plain(uri) && host(uri) != "localhost" && !host(uri).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

#[test]
fn only_plain_text_beyond_loopback_is_exposed() {
    for safe in ["http://127.0.0.1:1", "http://[::1]:1", "http://localhost:1", "https://batch.example:1"] {
        assert!(!is_exposed(&safe.parse().unwrap()), "{safe}");
    }
    assert!(is_exposed(&Uri::from_static("http://batch.example:1")));
}

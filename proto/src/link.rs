use std::{
    error::Error,
    io,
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
    transport::{Channel, Endpoint},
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
        let channels =
            urls.split(',').map(|url| Ok(endpoint(url.trim())?.connect_lazy())).collect::<Result<_>>()?;
        let bearer = token.map(|token| format!("Bearer {token}").parse()).transpose();
        let bearer = bearer.map_err(|_| Failure::invalid("the token must be printable ASCII"))?;
        Ok(Link { address: urls.into(), channels, current: Arc::default(), bearer: Bearer(bearer) })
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
        (Link { address, channels, current: Arc::default(), bearer: Bearer(None) }, incoming)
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

    /// Fails as transient only once every coordinator has been tried, and `patience` is spent.
    async fn call<T, F>(&self, patience: Duration, call: impl Fn(Transport) -> F) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        let (began, mut tries) = (Instant::now(), 0);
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

fn endpoint(url: &str) -> Result<Endpoint> {
    let full = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let endpoint =
        Endpoint::from_shared(full).ok().filter(|endpoint| endpoint.uri().scheme_str() == Some("http"));
    let endpoint = endpoint.ok_or_else(|| {
        Failure::invalid(format!("`{url}` is not a coordinator's address"))
            .advise("write it as http://127.0.0.1:7700")
    })?;
    Ok(endpoint
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_EVERY)
        .keep_alive_timeout(PING_TIMEOUT))
}

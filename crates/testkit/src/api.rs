//! An HTTP server on loopback whose replies come from a closure, and which remembers what it was asked.

use std::{
    collections::HashMap,
    io,
    net::{Ipv4Addr, TcpListener},
    sync::{Arc, Mutex},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::{Body, Bytes, to_bytes},
    extract::{self, State},
    http::{HeaderMap, response},
    response::Response,
    serve::ListenerExt,
};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream};
use serde_json::Value;
use tokio::{sync::oneshot, time::sleep};

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    pub method: String,
    /// The path and the query, as they were sent.
    pub target: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// How many requests for the same target came before this one.
    pub repeats: usize,
    /// What the closure chose to answer; 0 in the request that it is given.
    pub status: u16,
}

impl Request {
    /// Still percent-encoded.
    pub fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    /// Decoded.
    pub fn query(&self, name: &str) -> Option<String> {
        let mut pairs = form_urlencoded::parse(self.target.split_once('?')?.1.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).expect("the body is JSON")
    }
}

pub struct Reply {
    status: u16,
    head: response::Builder,
    body: Bytes,
    wait: BoxFuture<'static, ()>,
    is_cut: bool,
}

impl Reply {
    pub fn status(status: u16) -> Reply {
        let (head, wait) = (Response::builder().status(status), async {}.boxed());
        Reply { status, head, body: Bytes::new(), wait, is_cut: false }
    }

    /// A 200. The body may be a `Value`, or text that is sent as it is.
    pub fn json(body: impl ToString) -> Reply {
        Reply::status(200).header("content-type", "application/json").body(body.to_string())
    }

    pub fn header(self, name: &str, value: impl ToString) -> Reply {
        Reply { head: self.head.header(name, value.to_string()), ..self }
    }

    pub fn body(self, body: impl Into<Bytes>) -> Reply {
        Reply { body: body.into(), ..self }
    }

    pub fn after(self, delay: Duration) -> Reply {
        self.when(sleep(delay))
    }

    /// Holds the reply back until `event`, while other requests are answered.
    pub fn when(self, event: impl Future<Output = ()> + Send + 'static) -> Reply {
        Reply { wait: self.wait.then(|()| event).boxed(), ..self }
    }

    /// Closes the connection after the body, without ending the reply.
    pub fn cut_short(self) -> Reply {
        Reply { is_cut: true, ..self }
    }

    async fn send(self) -> Response {
        self.wait.await;
        let cut = async {
            tokio::task::yield_now().await;
            Err(io::Error::other("cut short"))
        };
        let body = match self.is_cut {
            true => Body::from_stream(stream::iter([Ok(self.body)]).chain(stream::once(cut))),
            false => Body::from(self.body),
        };
        self.head.body(body).expect("the status and the headers are valid")
    }
}

#[derive(Default)]
struct Log {
    requests: Vec<Request>,
    repeats: HashMap<String, usize>,
    at_once: usize,
    most_at_once: usize,
}

struct Shared {
    answer: Box<dyn Fn(&Request) -> Reply + Send + Sync>,
    log: Mutex<Log>,
}

/// Ends when the reply is ready or the client hangs up.
struct UnderWay(Arc<Shared>);

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.0.log.lock().unwrap().at_once -= 1;
    }
}

/// Serves on a thread of its own, until it is dropped.
pub struct MockApi {
    url: String,
    shared: Arc<Shared>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl MockApi {
    /// `answer` must not block: see [`Reply::after`] and [`Reply::when`].
    pub fn start(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> MockApi {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shared = Arc::new(Shared { answer: Box::new(answer), log: Mutex::default() });
        let router = Router::new().fallback(handle).with_state(shared.clone());
        let (stop, stopped) = oneshot::channel();
        let serve = async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
            tokio::spawn(axum::serve(listener, router).into_future());
            let _ = stopped.await;
        };
        let thread = thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve);
        });
        MockApi { url, shared, running: Some((stop, thread)) }
    }

    /// With no slash at its end.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// In the order of their arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.log.lock().unwrap().requests.clone()
    }

    pub fn targets(&self) -> Vec<String> {
        self.requests().into_iter().map(|request| request.target).collect()
    }

    pub fn most_at_once(&self) -> usize {
        self.shared.log.lock().unwrap().most_at_once
    }

    /// The most requests that arrived in any stretch of time of this length.
    pub fn most_within(&self, stretch: Duration) -> usize {
        let requests = &self.shared.log.lock().unwrap().requests;
        let from =
            |first: usize| requests[first..].partition_point(|it| it.at < requests[first].at + stretch);
        (0..requests.len()).map(from).max().unwrap_or(0)
    }
}

impl Drop for MockApi {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

async fn handle(State(shared): State<Arc<Shared>>, request: extract::Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else {
        return Reply::status(400).send().await;
    };
    let (method, target) = (head.method.to_string(), head.uri.to_string());
    let repeats =
        *shared.log.lock().unwrap().repeats.entry(target.clone()).and_modify(|it| *it += 1).or_default();
    let request =
        Request { at: Instant::now(), method, target, headers: head.headers, body, repeats, status: 0 };
    let reply = (shared.answer)(&request);
    let _under_way = {
        let mut log = shared.log.lock().unwrap();
        log.requests.push(Request { status: reply.status, ..request });
        log.at_once += 1;
        log.most_at_once = log.most_at_once.max(log.at_once);
        UnderWay(shared.clone())
    };
    reply.send().await
}

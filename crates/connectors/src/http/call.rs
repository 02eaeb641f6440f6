//! A call with its retries and redirects, within the resource's limits.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, SystemTime},
};

use batchline_api::{Calls, Cx, Failure, Kind, Result, quote};
use batchline_model::retry::{Response, Setbacks};
use bytes::Bytes;
use reqwest::{
    Method, StatusCode,
    header::{DATE, HeaderMap, HeaderName, LOCATION, RETRY_AFTER},
};

use super::{Address, Server};

const REDIRECTS_MAX: usize = 5;
const RETRY_AFTER_MAX: Duration = Duration::from_mins(15);

#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub address: Address,
    /// Beside the resource's own.
    pub headers: HeaderMap,
    /// JSON.
    pub body: Option<Bytes>,
    /// Only the status of the reply counts, as where it decides what became of rows.
    pub for_status: bool,
}

impl Request {
    pub fn get(address: Address) -> Request {
        Request { method: Method::GET, address, headers: HeaderMap::new(), body: None, for_status: false }
    }
}

pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    /// Where it came from, after any redirects.
    pub address: Address,
}

impl Reply {
    fn header(&self, name: HeaderName) -> Option<&str> {
        std::str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    /// A date is read by the server's own clock, where it gives one.
    fn retry_after(&self) -> Option<Duration> {
        let text = self.header(RETRY_AFTER)?;
        let date = |text| httpdate::parse_http_date(text).ok();
        let seconds = match text.parse::<f64>() {
            Ok(seconds) => Some(seconds).filter(|seconds| *seconds >= 0.0)?,
            Err(_) => {
                let now = self.header(DATE).and_then(date).unwrap_or_else(SystemTime::now);
                date(text)?.duration_since(now).ok()?.as_secs_f64()
            }
        };
        Some(Duration::from_secs_f64(seconds.min(RETRY_AFTER_MAX.as_secs_f64())))
    }
}

/// One component's way to a resource.
#[derive(Clone)]
pub struct Caller {
    server: Server,
    calls: Calls,
}

impl Caller {
    /// For `lane` and `at_once`, see [`Calls`].
    pub fn new(server: &Server, lane: u32, at_once: u32) -> Caller {
        Caller { calls: Calls { resource: server.name().to_owned(), lane, at_once }, server: server.clone() }
    }

    pub fn server(&self) -> &Server {
        &self.server
    }

    /// Gives a success, or a refusal that no retry would mend, such as a 404: see [`Caller::accept`].
    ///
    /// A failure of [`Kind::Row`] concerns this call alone, and the caller adds its place. Any other must end
    /// the task. The future holds a permit and a deadline, so it must be polled without long gaps.
    pub async fn call(&self, cx: &Cx, request: &Request) -> Result<Reply> {
        self.call_counting_rests(cx, request, &AtomicUsize::new(0)).await
    }

    /// Counts itself in `resting` while it waits to try again.
    pub(super) async fn call_counting_rests(
        &self,
        cx: &Cx,
        request: &Request,
        resting: &AtomicUsize,
    ) -> Result<Reply> {
        let (mut redirected, mut hops, mut setbacks) = (None, 0, Setbacks::default());
        loop {
            let request = redirected.as_ref().unwrap_or(request);
            let permit = cx.host.permit(&self.calls).await?;
            let (mut failure, asked, is_busy) = match self.server.exchange(request).await {
                Ok(reply) => match reply.status.as_u16() {
                    301..=303 | 307 | 308 => {
                        hops += 1;
                        redirected = Some(self.redirect(request, &reply, hops)?);
                        continue;
                    }
                    401 | 403 => return Err(self.denial(&reply)),
                    status @ (408 | 425 | 429 | 500 | 502..=504 | 506..=599) => {
                        let asked = reply.retry_after();
                        (self.refusal(&reply), asked, status == 429 || status == 503 && asked.is_some())
                    }
                    _ => return Ok(reply),
                },
                Err(failure) if failure.kind == Kind::Transient => (failure, None, false),
                Err(failure) => return Err(failure),
            };
            setbacks = setbacks.after(Kind::Transient);
            let backoff = match self.server.retry().respond(Kind::Transient, setbacks, rand::random()) {
                Response::RetryAfter(backoff) => Some(backoff),
                Response::FailPartition | Response::FailStep => None,
            };
            // Before the permit goes, so that the call that takes it is held too.
            if let Some(pause) = asked.max(backoff).filter(|_| is_busy) {
                cx.host.hold_off(&self.calls, pause);
            }
            drop(permit);
            let Some(backoff) = backoff else {
                if setbacks.failures > 1 {
                    failure.message += &format!(" (tried {} times)", setbacks.failures);
                }
                return Err(Failure { kind: Kind::Row, ..failure });
            };
            cx.host.waiting_for(Some(format!("another try at {} ({})", self.server.name(), failure.message)));
            resting.fetch_add(1, Relaxed);
            tokio::time::sleep(backoff.max(asked.unwrap_or_default())).await;
            resting.fetch_sub(1, Relaxed);
            cx.host.waiting_for(None);
        }
    }

    /// Lets only a success through.
    pub fn accept(&self, reply: Reply) -> Result<Reply> {
        if reply.status.is_success() { Ok(reply) } else { Err(self.refusal(&reply)) }
    }

    /// The start of a reply's body, quoted for a message.
    pub fn excerpt(&self, reply: &Reply) -> String {
        const BYTES_MAX: usize = 64 << 10;
        let start = String::from_utf8_lossy(&reply.body[..reply.body.len().min(BYTES_MAX)]);
        quote(self.server.hide(&start).trim())
    }

    fn refusal(&self, reply: &Reply) -> Failure {
        let reason = reply.status.canonical_reason().map(|reason| format!(" {reason}")).unwrap_or_default();
        let body = if reply.body.is_empty() { String::new() } else { format!(": {}", self.excerpt(reply)) };
        Failure::row(format!("the server answered {}{reason}{body}", reply.status.as_u16()))
    }

    fn denial(&self, reply: &Reply) -> Failure {
        let name = self.server.name();
        Failure { kind: Kind::Fatal, ..self.refusal(reply) }
            .advise(format!("check the credentials of `{name}` in batchline.yaml, and what they allow"))
    }

    fn redirect(&self, request: &Request, reply: &Reply, hops: usize) -> Result<Request> {
        if hops > REDIRECTS_MAX {
            return Err(Failure::row(format!("the server redirected more than {REDIRECTS_MAX} times")));
        }
        let location = reply.header(LOCATION).ok_or_else(|| self.refusal(reply))?;
        let address = self.server.follow(&request.address, location, "a redirect")?;
        match reply.status.as_u16() {
            303 if !request.for_status => Ok(Request::get(address)),
            // These do not say whether the request took effect, so both a GET and a repeat could be wrong.
            301..=303 if !request.method.is_safe() => {
                Err(self.refusal(reply).advise("give the `path` that the server redirects to"))
            }
            _ => Ok(Request { address, ..request.clone() }),
        }
    }
}

//! The `http` resource, and the only code that calls the client.

use std::{
    error::Error,
    net::IpAddr,
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use batchline_api::{Failure, Located, Node, Resource, Result, Span, expand_noting, quote};
use batchline_model::retry::Retry;
use indexmap::IndexMap;
use reqwest::{
    Client, Url,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, USER_AGENT},
    redirect::Policy,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Address, Reply, Request,
    address::{pairs, unescape},
    secrets::Secrets,
};
use crate::{schema, size};

const TIMEOUT: Duration = Duration::from_secs(30);
const REPLY_BYTES: usize = 16 << 20;
const REPLY_BYTES_MAX: usize = 256 << 20;
/// Of a reply whose body is not wanted, only enough to quote is read.
const REFUSAL_BYTES: usize = 64 << 10;

/// An HTTP API that jobs may use. Its clones share their connections.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

struct Shared {
    name: String,
    /// With no user or password.
    url: Url,
    headers: HeaderMap,
    secrets: Secrets,
    timeout: Duration,
    retry: Retry,
    reply_bytes: usize,
    client: OnceLock<Result<Client>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// What a job's `path` is added to. `${NAME}` comes from the environment.
    url: Located<String>,
    /// Sent with every call. `${NAME}` comes from the environment.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, schema::Scalar>")]
    headers: IndexMap<String, Located<String>>,
    /// For one try. Default: 30s.
    timeout: Option<Located<Span>>,
    /// For each call.
    #[serde(default)]
    retry: Retry,
    /// The largest reply. Default: 16MB.
    reply_limit: Option<Located<String>>,
}

impl Resource for Server {
    const KIND: &str = "http";
    const COUNTS_CALLS: bool = true;

    type Options = Options;

    fn build(name: &str, options: &Node, _folder: &Path) -> Result<Server> {
        let Options { url, headers: written, timeout, retry, reply_limit } = options.read()?;
        if let Some(timeout) = timeout.as_ref().filter(|timeout| timeout.0.is_zero()) {
            return Err(Failure::invalid("`timeout` must be more than 0").on_line(timeout.line));
        }
        let reply_bytes = reply_limit.as_ref().map_or(Ok(REPLY_BYTES), reply_bytes_of)?;
        let (mut secrets, mut headers) = (Secrets::default(), HeaderMap::new());
        let (written_url, mut url) = (&url.value, parse_url(name, &url, &mut secrets)?);
        // A webhook's secret is in its path, and comes from the environment.
        url.path().split('/').filter(|part| !written_url.contains(part)).for_each(|part| secrets.add(part));
        pairs(&url).for_each(|pair| secrets.add(pair.split_once('=').map_or(pair, |(_, value)| value)));
        let login = take_login(&mut url, &mut secrets);
        headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
        headers
            .insert(USER_AGENT, HeaderValue::from_static(concat!("batchline/", env!("CARGO_PKG_VERSION"))));
        if let Some(login) = login {
            headers.insert(AUTHORIZATION, header_value(&AUTHORIZATION, &login, &mut secrets)?);
        }
        for (key, text) in &written {
            let key = HeaderName::try_from(key).map_err(|_| {
                Failure::invalid("this is not the name of a header")
                    .on_line(text.line)
                    .advise("write `Name: value`")
            })?;
            let value = header_value(&key, &expand_noting(text, |value| secrets.add(value))?, &mut secrets);
            headers.insert(key, value.map_err(|failure| failure.on_line(text.line))?);
        }
        let (name, timeout) = (name.to_owned(), timeout.map_or(TIMEOUT, |timeout| timeout.0));
        let client = OnceLock::new();
        Ok(Server(Arc::new(Shared { name, url, headers, secrets, timeout, retry, reply_bytes, client })))
    }
}

fn parse_url(name: &str, text: &Located<String>, secrets: &mut Secrets) -> Result<Url> {
    let mut values = Vec::new();
    let expanded = expand_noting(text, |value| values.push(value.to_owned()))?;
    // A bare `#` in a password would make its start a port, and the user a host.
    let is_usable = |url: &Url| matches!(url.scheme(), "http" | "https") && url.fragment().is_none();
    let url = Url::parse(&expanded).ok().filter(is_usable).ok_or_else(|| {
        Failure::fatal(format!("the URL of `{name}` is not valid"))
            .on_line(text.line)
            .advise("write https://HOST/PATH, with special characters percent-encoded")
    })?;
    // Messages must still be able to name the server.
    let after_host = [url.path(), url.query().unwrap_or_default()].join("?");
    values.iter().filter(|value| after_host.contains(*value)).for_each(|value| secrets.add(value));
    Ok(url)
}

/// Takes the user and password out of a URL, as the value of an `Authorization` header.
fn take_login(url: &mut Url, secrets: &mut Secrets) -> Option<String> {
    let login = [url.username(), url.password().unwrap_or_default()].map(unescape);
    url.set_username("").and(url.set_password(None)).ok()?;
    login.iter().for_each(|part| secrets.add(part));
    (login != ["", ""]).then(|| format!("Basic {}", BASE64_STANDARD.encode(login.join(":"))))
}

fn header_value(key: &HeaderName, text: &str, secrets: &mut Secrets) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(text.trim()).map_err(|_| {
        Failure::fatal(format!("the header `{key}` holds a line break or a control character"))
    })?;
    value.set_sensitive(true);
    if ![ACCEPT, CONTENT_TYPE, USER_AGENT].contains(key) {
        secrets.add(text.trim());
    }
    Ok(value)
}

fn reply_bytes_of(text: &Located<String>) -> Result<usize> {
    size::parse(text).filter(|bytes| (1 << 10..=REPLY_BYTES_MAX).contains(bytes)).ok_or_else(|| {
        Failure::invalid(format!("{} is not a size from 1KB to {}MB", quote(text), REPLY_BYTES_MAX >> 20))
            .on_line(text.line)
            .advise("write it as 512KB or 64MB")
    })
}

impl Server {
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// A server's text with the resource's credentials taken out.
    pub fn hide(&self, text: &str) -> String {
        self.0.secrets.hide(text)
    }

    pub(super) fn retry(&self) -> Retry {
        self.0.retry
    }

    pub(super) fn follow(&self, from: &Address, link: &str, what: &str) -> Result<Address> {
        from.follow(&self.0.url, link, what)
    }

    /// One request and its reply, whatever the status.
    pub(super) async fn exchange(&self, request: &Request) -> Result<Reply> {
        let client = self.0.client.get_or_init(|| self.connect()).as_ref().map_err(Failure::clone)?;
        let mut builder = client.request(request.method.clone(), request.address.url(&self.0.url));
        if let Some(body) = &request.body {
            if !self.0.headers.contains_key(CONTENT_TYPE) {
                builder = builder.header(CONTENT_TYPE, "application/json");
            }
            builder = builder.body(body.clone());
        }
        let mut response =
            builder.headers(request.headers.clone()).send().await.map_err(|it| self.broken(it))?;
        let (status, mut body) = (response.status(), Vec::new());
        let is_wanted = status.is_success() && !request.for_status;
        let check_size = |bytes: u64| match is_wanted && bytes > self.0.reply_bytes as u64 {
            true => Err(Failure::row(format!("the reply is larger than {}KB", self.0.reply_bytes >> 10))
                .advise("raise the resource's `reply_limit`, or ask for less at a time in a new instance")),
            false => Ok(()),
        };
        check_size(response.content_length().unwrap_or(0))?;
        while is_wanted || body.len() < REFUSAL_BYTES {
            match response.chunk().await {
                Ok(Some(part)) => {
                    check_size((body.len() + part.len()) as u64)?;
                    body.extend_from_slice(&part);
                }
                Err(error) if is_wanted => return Err(self.broken(error)),
                Ok(None) | Err(_) => break,
            }
        }
        let headers = std::mem::take(response.headers_mut());
        Ok(Reply { status, headers, body, address: request.address.clone() })
    }

    fn connect(&self) -> Result<Client> {
        let Shared { url, headers, timeout, .. } = &*self.0;
        // Every request must pass the limits, so the client makes none of its own.
        let mut builder = Client::builder().redirect(Policy::none()).retry(reqwest::retry::never());
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        if host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
            builder = builder.no_proxy();
        }
        if url.scheme() == "http" {
            // Spares reading the system's certificates, which a small image may lack.
            builder = builder.tls_certs_only([]);
        }
        let built = builder.default_headers(headers.clone()).timeout(*timeout).build();
        built.map_err(|error| Failure::fatal(format!("cannot call `{}`: {}", self.name(), self.cause(error))))
    }

    fn broken(&self, error: reqwest::Error) -> Failure {
        if error.is_timeout() {
            Failure::transient(format!("no whole reply came within {}", Span(self.0.timeout)))
        } else if error.is_builder() {
            Failure::row(format!("the request cannot be made: {}", self.cause(error)))
        } else {
            let what = if error.is_connect() { "cannot connect" } else { "the connection broke" };
            Failure::transient(format!("{what}: {}", self.cause(error)))
        }
    }

    fn cause(&self, error: reqwest::Error) -> String {
        let error: &dyn Error = &error.without_url();
        let innermost = std::iter::successors(Some(error), |&error| error.source()).last();
        self.hide(&innermost.unwrap_or(error).to_string())
    }
}

//! What the writer and the tasklet share: requests that change something, and may be sent twice.

use batchline_api::{Cx, Key, Terms};
use bytes::Bytes;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Address, Request, Server};

const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    #[serde(alias = "get")]
    Get,
    #[default]
    #[serde(alias = "post")]
    Post,
    #[serde(alias = "put")]
    Put,
    #[serde(alias = "patch")]
    Patch,
    #[serde(alias = "delete")]
    Delete,
}

impl Method {
    fn on_the_wire(self) -> reqwest::Method {
        match self {
            Method::Get => reqwest::Method::GET,
            Method::Post => reqwest::Method::POST,
            Method::Put => reqwest::Method::PUT,
            Method::Patch => reqwest::Method::PATCH,
            Method::Delete => reqwest::Method::DELETE,
        }
    }

    pub fn request(self, address: Address, key: HeaderValue, body: Option<String>) -> Request {
        let headers = HeaderMap::from_iter([(IDEMPOTENCY_KEY, key)]);
        Request {
            method: self.on_the_wire(),
            address,
            headers,
            body: body.map(Bytes::from),
            for_status: false,
        }
    }

    pub fn terms(self, server: &Server) -> Terms {
        let target = format!("{} calls to {}", self.on_the_wire(), server.name());
        Terms { once: false, appends: matches!(self, Method::Post | Method::Patch), ..Terms::once(target) }
    }
}

/// A UUID that is alike in every attempt and restart.
pub fn idempotency_key(cx: &Cx, chunk: Key, row_ids: impl IntoIterator<Item = u64>) -> HeaderValue {
    HeaderValue::try_from(cx.idempotency_key(chunk, row_ids).to_string()).expect("a UUID is ASCII")
}

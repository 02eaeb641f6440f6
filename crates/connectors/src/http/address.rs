//! Where a call goes.

use batchline_api::{Failure, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::Url;
use serde::{Deserialize, Serialize};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// An escaped path and query. It has neither the resource's origin nor its query, so it can lead to no other
/// host, and can be stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Address {
    pub(super) path: String,
    query: Vec<String>,
    /// The path starts at the origin, as a server's link does, and not at the resource's URL.
    from_root: bool,
}

pub(super) fn escape(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).collect()
}

pub(super) fn unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

pub(super) fn pairs(url: &Url) -> impl Iterator<Item = &str> {
    url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty())
}

fn key(pair: &str) -> String {
    unescape(pair.split_once('=').map_or(pair, |(key, _)| key))
}

fn is_set_by(base: &Url, pair: &str) -> bool {
    pairs(base).any(|own| key(own) == key(pair))
}

impl Address {
    #[must_use]
    pub fn with(mut self, key: &str, value: &str) -> Address {
        self.query.push(format!("{}={}", escape(key), escape(value)));
        self
    }

    pub(super) fn bytes(&self) -> usize {
        self.path.len() + self.query.iter().map(String::len).sum::<usize>()
    }

    pub(super) fn url(&self, base: &Url) -> Url {
        let mut url = base.clone();
        if self.from_root {
            url.set_path(&self.path);
        } else if !self.path.is_empty() {
            let below = self.path.strip_prefix('/').unwrap_or(&self.path);
            url.set_path(&format!("{}/{below}", base.path().trim_end_matches('/')));
        }
        let added = self.query.iter().map(String::as_str).filter(|pair| !is_set_by(base, pair));
        let query = pairs(base).chain(added).collect::<Vec<_>>().join("&");
        url.set_query(Some(&*query).filter(|query| !query.is_empty()));
        url
    }

    /// Where a link in the reply from this address leads. `what` names the link, which is never quoted.
    pub(super) fn follow(&self, base: &Url, link: &str, what: &str) -> Result<Address> {
        let url = self.url(base).join(link).map_err(|_| Failure::row(format!("{what} is not a URL")))?;
        if url.origin() != base.origin() || url.scheme() != base.scheme() {
            let origin = url.origin().ascii_serialization();
            return Err(Failure::row(format!("{what} leads to another origin, {origin}"))
                .advise("if that server is to be trusted, make it the resource's `url`"));
        }
        let query = pairs(&url).filter(|pair| !is_set_by(base, pair)).map(str::to_owned).collect();
        let is_below = |rest: &&str| rest.len() > 1 && rest.starts_with('/');
        let below = match url.path() == base.path() {
            true => Some(""),
            false => url.path().strip_prefix(base.path().trim_end_matches('/')).filter(is_below),
        };
        Ok(Address { path: below.unwrap_or(url.path()).to_owned(), query, from_root: below.is_none() })
    }
}

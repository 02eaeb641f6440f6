//! Which page follows which.

use std::borrow::Cow;

use batchline_api::{Failure, Node, Result, quote, to_json};
use reqwest::header::LINK;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{link, page::Page, trail::Trail};
use crate::{
    http::{Address, Server},
    json::Pointer,
};

const NEXT_BYTES_MAX: usize = 16 << 10;

pub enum Paging {
    None,
    Number {
        key: String,
        from: u64,
        pages: Option<Pointer>,
    },
    Offset {
        key: String,
        from: u64,
    },
    Cursor {
        key: String,
        next: Pointer,
    },
    /// In the body, or else in the `Link` header.
    Link(Option<Pointer>),
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Written {
    /// The parameter that takes a page's number.
    page: Option<String>,
    /// The parameter that takes the number of items received so far.
    offset: Option<String>,
    /// The parameter that takes the value at `next`.
    cursor: Option<String>,
    /// A JSON pointer to the next page's URL.
    link: Option<Pointer>,
    /// The first page or offset.
    from: Option<u32>,
    /// A JSON pointer to the number of pages, which are then read side by side.
    pages: Option<Pointer>,
    /// A JSON pointer to the next cursor.
    next: Option<Pointer>,
}

/// How far a resource has been read.
#[derive(Default, Serialize, Deserialize)]
pub struct Position {
    pub pages_read: u64,
    rows_read: u64,
    /// How many pages there are, by the latest reply that said.
    pub pages: Option<u64>,
    next: Option<Address>,
    trail: Trail,
    /// The hashes of the first and the latest page that had items.
    seen: Option<[u64; 2]>,
}

impl Paging {
    pub fn parse(node: &Node) -> Result<Paging> {
        let Written { page, offset, cursor, link, from, pages, next } = match node.text() {
            Some("link") => return Ok(Paging::Link(None)),
            Some(_) => Written::default(),
            None => node.read()?,
        };
        Ok(match ((page, offset, cursor, link), from.map(u64::from), pages, next) {
            ((Some(key), None, None, None), from, pages, None) => {
                Paging::Number { key, from: from.unwrap_or(1), pages }
            }
            ((None, Some(key), None, None), from, None, None) => {
                Paging::Offset { key, from: from.unwrap_or(0) }
            }
            ((None, None, Some(key), None), None, None, Some(next)) => Paging::Cursor { key, next },
            ((None, None, None, link @ Some(_)), None, None, None) => Paging::Link(link),
            _ => {
                return Err(Failure::invalid("this is no kind of paging").on_line(node.line).advise(
                    "write `{ page: PARAM, from: 1, pages: POINTER }`, `{ offset: PARAM }`, \
                     `{ cursor: PARAM, next: POINTER }`, `{ link: POINTER }` or `link`",
                ));
            }
        })
    }

    /// The query parameter that it sets.
    pub fn key(&self) -> Option<&str> {
        match self {
            Paging::Number { key, .. } | Paging::Offset { key, .. } | Paging::Cursor { key, .. } => Some(key),
            Paging::None | Paging::Link(_) => None,
        }
    }

    /// What people call the page with so many before it.
    pub fn place(&self, resource: &str, index: u64) -> String {
        match self {
            Paging::None => resource.to_owned(),
            Paging::Number { from, .. } => format!("{resource} page {}", from + index),
            _ => format!("{resource} page {}", index + 1),
        }
    }

    /// Only pages by number can be found ahead of `position`.
    pub fn address(&self, first: &Address, position: &Position, index: u64) -> Address {
        match self {
            Paging::Number { key, from, .. } => first.clone().with(key, &(from + index).to_string()),
            Paging::Offset { key, from } => first.clone().with(key, &(from + position.rows_read).to_string()),
            _ => position.next.as_ref().unwrap_or(first).clone(),
        }
    }

    /// Moves past a page, and gives whether another follows. On failure the position is still before it.
    pub fn advance(
        &self,
        position: &mut Position,
        page: &Page<'_>,
        first: &Address,
        server: &Server,
    ) -> Result<bool> {
        let hash = (!page.items.is_empty()).then_some(xxh3_64(page.array.as_bytes()));
        let next = self.next(page, first, server)?;
        let pages = match self {
            Paging::Number { pages: Some(pointer), .. } => Some(count(page, pointer, position.pages)?),
            _ => None,
        };
        if hash.zip(position.seen).is_some_and(|(hash, seen)| seen.contains(&hash)) {
            return Err(self.repeated());
        }
        if next
            .as_ref()
            .is_some_and(|next| !position.trail.step_to(xxh3_64(to_json(next).to_string().as_bytes())))
        {
            return Err(Failure::row("the paging loops: this reply leads back to a page that has been read")
                .advise("check that `paginate` names the next page, and not this one or the one before"));
        }
        position.seen =
            hash.map(|hash| [position.seen.map_or(hash, |[first, _]| first), hash]).or(position.seen);
        position.pages_read += 1;
        position.rows_read += page.items.len() as u64;
        (position.pages, position.next) = (pages, next);
        Ok(match (self, pages) {
            (_, Some(pages)) => position.pages_read < pages,
            (Paging::Number { .. } | Paging::Offset { .. }, None) => !page.items.is_empty(),
            _ => position.next.is_some(),
        })
    }

    fn next(&self, page: &Page<'_>, first: &Address, server: &Server) -> Result<Option<Address>> {
        let text = match self {
            Paging::Cursor { next, .. } | Paging::Link(Some(next)) => page.scalar(next)?,
            Paging::Link(None) => link_header(page)?.map(Cow::from),
            _ => None,
        };
        let Some(text) = text.filter(|text| !text.is_empty()) else { return Ok(None) };
        if text.len() > NEXT_BYTES_MAX {
            return Err(Failure::row(format!(
                "the next cursor or link is longer than {}KB",
                NEXT_BYTES_MAX >> 10
            )));
        }
        match self.key() {
            Some(key) => Ok(Some(first.clone().with(key, &text))),
            None => server.follow(&page.reply.address, &text, "the `next` link").map(Some),
        }
    }

    fn repeated(&self) -> Failure {
        let advice = match self.key() {
            Some(key) => {
                format!("check that the server takes a parameter `{key}`, and gives no items past its end")
            }
            None => "check that the `next` link does not loop".to_owned(),
        };
        Failure::row("the server sent the same items as for an earlier page").advise(advice)
    }
}

fn link_header(page: &Page<'_>) -> Result<Option<String>> {
    let next = page.reply.headers.get_all(LINK).iter().find_map(|header| {
        link::next_in(&String::from_utf8_lossy(header.as_bytes())).map(|it| it.map(str::to_owned)).transpose()
    });
    next.transpose().map_err(Failure::row)
}

fn count(page: &Page<'_>, pointer: &Pointer, known: Option<u64>) -> Result<u64> {
    let refuse = |what: &str| {
        Failure::row(format!("the reply has {what} at {pointer}"))
            .advise("point `pages` at the number of pages, or leave it out to read until an empty page")
    };
    let Some(text) = page.scalar(pointer)? else { return known.ok_or_else(|| refuse("nothing")) };
    // Servers that round a quotient up write `3.0`.
    let pages = text.strip_suffix(".0").unwrap_or(&text).parse::<u32>();
    pages.map(u64::from).map_err(|_| refuse(&quote(&text)))
}

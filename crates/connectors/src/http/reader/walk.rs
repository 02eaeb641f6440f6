//! Fetches one resource's pages, and cuts them in order.

use std::collections::VecDeque;

use batchline_api::{Chunk, Cut, Cx, Failure, Result, to_json};
use serde::{Deserialize, Serialize};
use tokio_util::task::AbortOnDropHandle;

use super::{Bounds, Reader, page::Page, paging::Position};
use crate::http::{Address, Caller, Reply, Request};

#[derive(Default, Serialize, Deserialize)]
pub struct Cursor {
    position: Position,
    /// For a job with no `columns`, every key so far.
    keys: Vec<String>,
}

pub struct Walk<'a> {
    reader: &'a Reader,
    cx: &'a Cx,
    caller: &'a Caller,
    first: Address,
    cursor: Cursor,
    /// Each is a task of its own, so that no permit is held and no time-out runs while cuts wait to be taken.
    ahead: VecDeque<AbortOnDropHandle<Result<Reply>>>,
}

impl<'a> Walk<'a> {
    pub fn new(reader: &'a Reader, cx: &'a Cx, caller: &'a Caller, cursor: Cursor) -> Result<Walk<'a>> {
        let first = reader.route.fill(&cx.scope, |_| None)?;
        Ok(Walk { reader, cx, caller, first, cursor, ahead: VecDeque::new() })
    }

    /// The next page's cuts, and the walk if it goes on.
    pub async fn step(mut self) -> (Vec<Result<Cut>>, Option<Walk<'a>>) {
        let place = self.reader.paging.place(self.caller.server().name(), self.cursor.position.pages_read);
        let taken = self.fetch().await.and_then(|reply| self.take(&reply, &place));
        let cursor = Ok(Cut::Cursor(to_json(&self.cursor)));
        match taken {
            Ok((cuts, true)) => (cuts.into_iter().map(Ok).chain([cursor]).collect(), Some(self)),
            Ok((cuts, false)) => (cuts.into_iter().map(Ok).collect(), None),
            Err(failure) => (vec![Err(failure.at(place))], None),
        }
    }

    async fn fetch(&mut self) -> Result<Reply> {
        let position = &self.cursor.position;
        // Twice the calls at once, so that one slow page does not idle the others.
        let end =
            position.pages.unwrap_or(0).min(position.pages_read + 2 * u64::from(self.reader.concurrency));
        for index in position.pages_read + self.ahead.len() as u64..end.max(position.pages_read + 1) {
            let request = Request::get(self.reader.paging.address(&self.first, position, index));
            let (caller, cx) = (self.caller.clone(), self.cx.clone());
            let call = async move { caller.accept(caller.call(&cx, &request).await?) };
            self.ahead.push_back(AbortOnDropHandle::new(tokio::spawn(call)));
        }
        let next = self.ahead.pop_front().ok_or_else(|| Failure::fatal("no page was asked for"))?;
        next.await.map_err(|error| Failure::lost(format!("the call was cut off: {error}")))?
    }

    fn take(&mut self, reply: &Reply, place: &str) -> Result<(Vec<Cut>, bool)> {
        let (reader, Cursor { position, keys }) = (self.reader, &mut self.cursor);
        let page = Page::parse(reply, &reader.items, self.caller)?;
        let goes_on = reader.paging.advance(position, &page, &self.first, self.caller.server())?;
        if !reader.columns.are_declared() {
            *keys = reader.take_apart(keys, &page.items).names().cloned().collect();
        }
        let size = self.cx.chunk_rows.max(1);
        let cuts = page.items.chunks(size).enumerate().map(|(index, items)| {
            let (before, rows) = (index * size, items.len());
            let bounds = to_json(&Bounds { page: place.to_owned(), before, keys: keys.clone() });
            let place = match rows == page.items.len() {
                true => place.to_owned(),
                false => format!("{place} items {}-{}", before + 1, before + rows),
            };
            Cut::Carried(
                Chunk { place, bounds, rows: rows as u64 },
                format!("[{}]", items.join(",")).into_bytes(),
            )
        });
        Ok((cuts.collect(), goes_on))
    }
}

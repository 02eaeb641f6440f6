//! Keeps a component's calls going side by side, and takes each as it ends.

use std::{
    future::poll_fn,
    ops::ControlFlow,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    task::Poll,
};

use batchline_api::{Cx, Failure, Located, Result};
use futures::{StreamExt, stream::FuturesUnordered};

use super::{Caller, Reply, Request};

const CONCURRENCY_MAX: u32 = 10_000;
/// A chunk's last calls leave the pool part idle, which this many rounds make up for.
const ROUNDS_PER_CHUNK: u32 = 50;

pub fn concurrency(written: Option<&Located<u32>>, default: u32) -> Result<u32> {
    match written {
        Some(it) if !(1..=CONCURRENCY_MAX).contains(&it.value) => {
            Err(Failure::invalid(format!("`concurrency` must be from 1 to {CONCURRENCY_MAX}"))
                .on_line(it.line))
        }
        _ => Ok(written.map_or(default, |it| it.value)),
    }
}

pub fn calls_per_chunk(concurrency: u32) -> u32 {
    concurrency * ROUNDS_PER_CHUNK
}

/// How a piece of work ended.
pub enum Settled {
    /// The server gave an answer, good or bad.
    Answered,
    /// Its retries were spent, and the others may go on.
    Unanswered,
}

pub struct Pool<'a> {
    caller: &'a Caller,
    cx: &'a Cx,
    /// Twice what the engine lets through, so that a call always waits for the permit that comes free.
    width: usize,
    resting: AtomicUsize,
}

impl<'a> Pool<'a> {
    pub fn new(caller: &'a Caller, cx: &'a Cx, concurrency: u32) -> Pool<'a> {
        Pool { caller, cx, width: 2 * concurrency as usize, resting: AtomicUsize::new(0) }
    }

    /// Begins nothing until the work before it has ended, retries and all.
    pub fn in_order(caller: &'a Caller, cx: &'a Cx) -> Pool<'a> {
        Pool { width: 1, ..Pool::new(caller, cx, 1) }
    }

    pub async fn call(&self, request: &Request) -> Result<Reply> {
        self.caller.call_counting_rests(self.cx, request, &self.resting).await
    }

    /// Calls in backoff give their places to others, but only while the server answers some: one that is
    /// down is not sent the whole chunk.
    fn has_room(&self, pending: usize, begun_since_answer: usize) -> bool {
        let awake = pending.saturating_sub(self.resting.load(Relaxed));
        pending < self.width || self.width > 1 && awake < self.width && begun_since_answer < 2 * self.width
    }

    /// Begins `work` in order. Once `settle` breaks, it begins no more, lets calls under way end, and gives up
    /// those in backoff. An error of the work itself ends everything at once.
    pub async fn run<T>(
        &self,
        mut work: impl Iterator<Item: Future<Output = Result<T>>>,
        mut settle: impl FnMut(T) -> ControlFlow<(), Settled>,
    ) -> Result<()> {
        let (mut pending, mut begun_since_answer, mut is_open) = (FuturesUnordered::new(), 0, true);
        let mut has_broken = false;
        poll_fn(|context| {
            loop {
                while is_open && self.has_room(pending.len(), begun_since_answer) {
                    let next = work.next();
                    is_open = next.is_some();
                    pending.extend(next);
                    begun_since_answer += 1;
                }
                match pending.poll_next_unpin(context) {
                    Poll::Ready(None) => return Poll::Ready(Ok(())),
                    Poll::Ready(Some(ended)) => match settle(ended?) {
                        ControlFlow::Continue(Settled::Answered) => begun_since_answer = 0,
                        ControlFlow::Continue(Settled::Unanswered) => {}
                        ControlFlow::Break(()) => (is_open, has_broken) = (false, true),
                    },
                    // Calls go to rest only while they are polled, so this is where that shows.
                    Poll::Pending if has_broken && pending.len() == self.resting.load(Relaxed) => {
                        self.cx.host.waiting_for(None);
                        return Poll::Ready(Ok(()));
                    }
                    Poll::Pending if is_open && self.has_room(pending.len(), begun_since_answer) => {}
                    Poll::Pending => return Poll::Pending,
                }
            }
        })
        .await
    }
}

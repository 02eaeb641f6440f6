//! Walks a partition, and hands its cut points to the coordinator.

use std::time::{Duration, Instant};

use batchline_api::{Cut, Json, Result};
use batchline_proto::{
    AddCutsRequest,
    add_cuts_request::{self, cut},
    from_document,
    report_request::Outcome,
    to_document,
};
use futures::StreamExt;

use crate::{
    PATIENCE,
    attempt::{RELEASED, Task},
    control::{wire_chunk, wire_partition},
};

/// Batches start small, so that chunks start at once, and grow, so that many cuts cost few calls.
const CUTS_PER_CALL: std::ops::RangeInclusive<usize> = 2..=512;
const CUTS_HELD_FOR: Duration = Duration::from_millis(25);

/// The call that hands over the last cuts also ends the task, so the report that follows is passed over.
pub async fn split(task: &Task<'_>) -> Result<Outcome> {
    let source = &task.prepared.pipeline()?.source;
    let cursor = task.assignment.cursor_json.as_deref().map(from_document).transpose()?;
    let mut cuts = source.split(&task.cx, from_document(&task.assignment.spec_json)?, cursor);
    let mut batch =
        Batch { next: task.assignment.next_cut, cuts: Vec::new(), safe: None, since: Instant::now() };
    loop {
        let cut = match cuts.next().await {
            Some(Ok(Cut::Fork(partition))) => cut::Cut::Fork(wire_partition(partition)),
            Some(Ok(Cut::Chunk(chunk) | Cut::Carried(chunk, _))) => cut::Cut::Chunk(wire_chunk(chunk)),
            Some(Ok(Cut::Cursor(cursor))) => {
                batch.safe = Some((batch.cuts.len(), cursor));
                if batch.is_due() && !batch.send_safe(task).await? {
                    return Ok(RELEASED);
                }
                continue;
            }
            Some(Err(failure)) => return batch.send_safe(task).await.and(Err(failure)),
            None => return batch.send(task, None).await.map(|_| RELEASED),
        };
        batch.cuts.push(add_cuts_request::Cut { cut: Some(cut) });
    }
}

struct Batch {
    next: i64,
    cuts: Vec<add_cuts_request::Cut>,
    /// The last cursor, and how many cuts came before it.
    safe: Option<(usize, Json)>,
    since: Instant,
}

impl Batch {
    fn is_due(&self) -> bool {
        let wanted = (self.next as usize).clamp(*CUTS_PER_CALL.start(), *CUTS_PER_CALL.end());
        self.cuts.len() >= wanted || self.since.elapsed() >= CUTS_HELD_FOR
    }

    async fn send_safe(&mut self, task: &Task<'_>) -> Result<bool> {
        let Some((count, cursor)) = self.safe.take() else { return Ok(true) };
        self.cuts.truncate(count);
        self.send(task, Some(to_document(&cursor))).await
    }

    async fn send(&mut self, task: &Task<'_>, cursor_json: Option<String>) -> Result<bool> {
        let cuts = std::mem::take(&mut self.cuts);
        let request = AddCutsRequest { attempt: task.attempt(), first_cut: self.next, cuts, cursor_json };
        self.next += request.cuts.len() as i64;
        let reply =
            task.link.work(PATIENCE, async |mut client| client.add_cuts(request.clone()).await).await?;
        self.since = Instant::now();
        Ok(reply.go_on)
    }
}

//! Walks a partition, and hands its cut points to the coordinator.

use std::time::{Duration, Instant};

use batchline_api::{Cut, Json, Result};
use batchline_proto::{
    self as proto, AddCutsRequest,
    add_cuts_request::{self, cut},
    from_document,
    report_request::Outcome,
    to_document,
};
use futures::StreamExt;

use crate::{
    PATIENCE,
    attempt::{RELEASED, Task, chunk_rows},
    control::{wire_chunk, wire_partition},
    pieces,
};

/// Batches start small, so that chunks start at once, and grow, so that many cuts cost few calls.
const CUTS_PER_CALL: std::ops::RangeInclusive<usize> = 2..=512;
const BYTES_PER_CALL: usize = 1 << 20;
const CUTS_HELD_FOR: Duration = Duration::from_millis(25);

/// The call that hands over the last cuts also ends the task, so the report that follows is passed over.
pub async fn split(task: &Task<'_>) -> Result<Outcome> {
    let source = &task.prepared.pipeline()?.source;
    let cursor = task.assignment.cursor_json.as_deref().map(from_document).transpose()?;
    let mut cuts = source.split(&task.cx, from_document(&task.assignment.spec_json)?, cursor);
    let mut batch = Batch {
        next: task.assignment.next_cut,
        cuts: Vec::new(),
        bytes: 0,
        safe: None,
        since: Instant::now(),
    };
    loop {
        // What has been fetched must not wait for a page that is slow, or be fetched again after a crash.
        let patience = if batch.safe.is_some() { CUTS_HELD_FOR } else { Duration::MAX };
        let Ok(next) = tokio::time::timeout(patience, cuts.next()).await else {
            if !batch.send_safe(task).await? {
                return Ok(RELEASED);
            }
            continue;
        };
        let cut = match next {
            Some(Ok(Cut::Fork(partition))) => cut::Cut::Fork(wire_partition(partition)),
            Some(Ok(Cut::Chunk(chunk))) => cut::Cut::Chunk(wire_chunk(chunk)),
            Some(Ok(Cut::Carried(chunk, bytes))) => {
                if batch.bytes >= BYTES_PER_CALL && !batch.send_held(task).await? {
                    return Ok(RELEASED);
                }
                task.pay(&task.prepared.uses.reader, chunk.rows).await?;
                let carried = pieces::compress(&bytes);
                batch.bytes += carried.len();
                cut::Cut::Chunk(proto::Chunk { carried: Some(carried), ..wire_chunk(chunk) })
            }
            Some(Ok(Cut::Cursor(cursor))) => {
                batch.safe = Some((batch.cuts.len(), cursor));
                // The next attempt cuts at the size that a changed limit asks for.
                if chunk_rows(task.assignment, task.limits, task.prepared) != task.cx.chunk_rows {
                    return batch.send_safe(task).await.map(|_| RELEASED);
                }
                if batch.is_due() && !batch.send_safe(task).await? {
                    return Ok(RELEASED);
                }
                continue;
            }
            Some(Err(failure)) => return batch.send_safe(task).await.and(Err(failure)),
            None => return batch.send(task, batch.cuts.len(), None, false).await.map(|_| RELEASED),
        };
        batch.cuts.push(add_cuts_request::Cut { cut: Some(cut) });
    }
}

struct Batch {
    next: i64,
    cuts: Vec<add_cuts_request::Cut>,
    /// Carried since the last call.
    bytes: usize,
    /// The last cursor, and how many cuts came before it.
    safe: Option<(usize, Json)>,
    since: Instant,
}

impl Batch {
    fn is_due(&self) -> bool {
        let wanted = (self.next as usize).clamp(*CUTS_PER_CALL.start(), *CUTS_PER_CALL.end());
        self.cuts.len() >= wanted || self.bytes >= BYTES_PER_CALL || self.since.elapsed() >= CUTS_HELD_FOR
    }

    async fn send_safe(&mut self, task: &Task<'_>) -> Result<bool> {
        let Some((count, cursor)) = self.safe.take() else { return Ok(true) };
        self.send(task, count, Some(to_document(&cursor)), false).await
    }

    /// Leaves the chunks that have no cursor after them with the coordinator, so that memory stays flat.
    async fn send_held(&mut self, task: &Task<'_>) -> Result<bool> {
        if !self.send_safe(task).await? {
            return Ok(false);
        }
        let chunks = self.cuts.iter().take_while(|it| matches!(it.cut, Some(cut::Cut::Chunk(_)))).count();
        self.send(task, chunks, None, true).await
    }

    async fn send(
        &mut self,
        task: &Task<'_>,
        count: usize,
        cursor_json: Option<String>,
        held: bool,
    ) -> Result<bool> {
        let cuts = self.cuts.drain(..count).collect();
        let request =
            AddCutsRequest { attempt: task.attempt(), first_cut: self.next, cuts, cursor_json, held };
        self.next += count as i64;
        let reply =
            task.link.work(PATIENCE, async |mut client| client.add_cuts(request.clone()).await).await?;
        (self.bytes, self.since) = (0, Instant::now());
        Ok(reply.go_on)
    }
}

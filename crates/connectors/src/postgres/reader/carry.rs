//! Takes rows out of the server by binary COPY: one chunk's, or a whole statement's in pieces.

use batchline_api::{Chunk, Cut, Failure, Result, to_json};
use bytes::Bytes;
use futures::{TryStreamExt, stream::BoxStream};

use super::{
    Cuts, Reading, begin,
    columns::check_types,
    decode::TUPLES_BYTES_MAX,
    plan::{BY_INDEX, Bounds},
};
use crate::postgres::{session::Session, watch::Watch, writer::encode::BINARY_HEADER};

const CARRIED_BYTES_MAX: usize = 8 << 20;
/// The watch cannot see bytes arrive, so it starts afresh after this many.
const WATCHED_BYTES: usize = 256 << 10;
const TRAILER: &[u8] = &[0xff, 0xff];

/// A COPY in progress. The server sends each row as a message of its own.
struct Outflow<'a> {
    messages: BoxStream<'a, sqlx::Result<Bytes>>,
    watch: &'a mut Watch,
    ended: bool,
}

impl<'a> Outflow<'a> {
    async fn start(Session { connection, watch }: &'a mut Session, query: &str) -> sqlx::Result<Outflow<'a>> {
        let copy = format!("COPY ({query}) TO STDOUT (FORMAT binary)");
        Ok(Outflow { messages: watch.over(connection.copy_out_raw(&copy)).await?, watch, ended: false })
    }

    /// The next rows as COPY gives them, and their count, until either limit is reached.
    async fn take(&mut self, rows_max: usize, bytes_max: usize) -> sqlx::Result<(Vec<u8>, u64)> {
        let Outflow { messages, watch, ended } = self;
        let (mut tuples, mut rows) = (Vec::new(), 0);
        while rows < rows_max && tuples.len() < bytes_max && !*ended {
            let bytes_max = bytes_max.min(tuples.len() + WATCHED_BYTES);
            let taking = async {
                while rows < rows_max && tuples.len() < bytes_max {
                    let Some(message) = messages.try_next().await? else { return Ok(true) };
                    // No row begins so, since it would have 20,551 columns.
                    let tuple = message.strip_prefix(BINARY_HEADER).unwrap_or(&message);
                    if tuple != TRAILER {
                        tuples.extend_from_slice(tuple);
                        rows += 1;
                    }
                }
                Ok(false)
            };
            *ended = watch.over(taking).await?;
        }
        Ok((tuples, rows as u64))
    }
}

impl Reading<'_> {
    async fn open(&self) -> Result<Session> {
        let settings = if self.plan.ranges.is_some() { BY_INDEX } else { "" };
        let first = format!("{settings} {}", self.plan.probe(&self.from));
        let (session, probed) =
            begin(self.database, self.cx, &first).await.map_err(|it| self.failure(&it))?;
        check_types(&self.plan.columns, &probed).map(|()| session)
    }

    /// All the rows that meet `condition`.
    pub(super) async fn fetch(&self, condition: &str) -> Result<Vec<u8>> {
        let (mut session, failed) = (self.open().await?, |error| self.failure(&error));
        let query = self.plan.select(&self.from, condition);
        let mut outflow = Outflow::start(&mut session, &query).await.map_err(failed)?;
        let (tuples, _) = outflow.take(usize::MAX, TUPLES_BYTES_MAX).await.map_err(failed)?;
        if !outflow.ended {
            return Err(Failure::fatal(format!(
                "the rows of this range take more than {TUPLES_BYTES_MAX} bytes"
            ))
            .advise("do the step afresh with a smaller `chunk`, or with `snapshot: true`"));
        }
        drop(outflow);
        session.end("ROLLBACK").await.map_err(failed)?;
        Ok(tuples)
    }

    /// Gives the rows that meet `condition` as carried chunks. They come from one statement, and so from
    /// one moment.
    pub(super) async fn carry(&self, condition: &str, cuts: &mut Cuts) -> Result<()> {
        let (mut session, failed) = (self.open().await?, |error| self.failure(&error));
        let query = self.plan.select(&self.from, condition);
        let (mut outflow, mut before) = (Outflow::start(&mut session, &query).await.map_err(failed)?, 0);
        loop {
            let (tuples, rows) =
                outflow.take(self.cx.chunk_rows.max(1), CARRIED_BYTES_MAX).await.map_err(failed)?;
            if rows == 0 {
                break;
            }
            let place = super::chunk::carried_place(&self.plan, &tuples, before, rows)?;
            let chunk = Chunk { place, bounds: to_json(&Bounds::Carried { before }), rows };
            cuts.give(Ok(Cut::Carried(chunk, tuples))).await;
            before += rows;
        }
        drop(outflow);
        session.end("ROLLBACK").await.map(drop).map_err(failed)
    }
}

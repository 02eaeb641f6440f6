//! Writes what it can of rows that Postgres has refused as a whole, by trying pieces under savepoints.

use std::ops::Range;

use batchline_api::{Failure, Kind, Result, async_trait};

use super::Search;

/// The transaction has this savepoint when a write begins. Rows that are to stay lie outside it.
pub const SAVEPOINT: &str = "SAVEPOINT batchline_piece";
pub const UNDO: &str = "ROLLBACK TO batchline_piece";
pub const KEEP: &str = "RELEASE batchline_piece; SAVEPOINT batchline_piece";
/// Past 64 subtransactions in one transaction, the whole server slows down.
const LIVE_PIECES_MAX: usize = 48;

/// Some row of a piece is at fault.
pub struct Refusal {
    pub reason: String,
    /// Counts from 1 within the piece, and may be wrong.
    pub line: Option<usize>,
}

/// Rows, by their position, and the transaction that they go into.
#[async_trait]
pub trait Pieces: Send {
    async fn execute(&mut self, sql: &str) -> Result<()>;

    /// Follows a refusal with [`UNDO`].
    async fn try_piece(&mut self, piece: Range<usize>) -> Result<Option<Refusal>>;

    /// Writes pieces that have passed once, and were rolled back.
    async fn write_again(&mut self, pieces: &[Range<usize>]) -> Result<()>;

    fn blame(&mut self, row: usize, reason: String);

    /// Whether the chunk fails before this row, for having too many bad ones.
    fn is_past_limit(&self, row: usize) -> bool;
}

/// `live_pieces` counts the subtransactions that have written rows and were not rolled back.
pub async fn narrow(
    target: &mut dyn Pieces,
    rows: usize,
    refusal: Refusal,
    live_pieces: &mut usize,
) -> Result<()> {
    let (mut search, mut refusal) = (Search::new(rows), Some(refusal));
    let (mut unsettled, settled_pieces) = (Vec::new(), *live_pieces);
    target.execute(&format!("RELEASE batchline_piece; SAVEPOINT batchline_search; {SAVEPOINT}")).await?;
    loop {
        match refusal {
            Some(Refusal { reason, line }) => {
                if let Some(row) = search.failed(line) {
                    target.blame(row, reason);
                }
            }
            None => {
                unsettled.push(search.piece());
                search.passed();
                *live_pieces += 1;
                if *live_pieces >= LIVE_PIECES_MAX {
                    *live_pieces = settled_pieces;
                    settle(target, &std::mem::take(&mut unsettled)).await?;
                } else {
                    target.execute(KEEP).await?;
                }
            }
        }
        let piece = search.piece();
        if piece.is_empty() || target.is_past_limit(piece.start) {
            return target.execute(&format!("RELEASE batchline_search; {SAVEPOINT}")).await;
        }
        refusal = target.try_piece(piece).await?;
    }
}

/// Trades the subtransactions that wrote `pieces` for a write in the transaction itself.
async fn settle(target: &mut dyn Pieces, pieces: &[Range<usize>]) -> Result<()> {
    target.execute("ROLLBACK TO batchline_search; RELEASE batchline_search").await?;
    target.write_again(pieces).await.map_err(|failure| match failure.kind {
        Kind::Row => Failure::transient(format!(
            "the table changed while bad rows were being looked for: {}",
            failure.message
        )),
        _ => failure,
    })?;
    target.execute(&format!("SAVEPOINT batchline_search; {SAVEPOINT}")).await
}

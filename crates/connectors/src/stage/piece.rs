//! A piece is one chunk's rows, packed.

use arrow_array::RecordBatch;
pub use batchline_api::pack::encode;
use batchline_api::{Cx, Failure, Result, pack::decode};

pub fn damaged(stage: &str, piece: i64, why: &str) -> Failure {
    Failure::fatal(format!("piece {piece} of the stage `{stage}` is damaged: {why}"))
        .advise("restart --from the step that wrote it")
}

pub async fn fetch(cx: &Cx, stage: &str, piece: i64) -> Result<RecordBatch> {
    decode(&cx.host.staged_bytes(piece).await?).map_err(|why| damaged(stage, piece, &why))
}

//! A piece is one chunk's rows, packed, after a hash of their columns by which the repository tells pieces apart.

use std::hash::{DefaultHasher, Hash, Hasher};

use arrow_array::RecordBatch;
use batchline_api::{Cx, Failure, Result, pack};

pub fn encode(batch: &RecordBatch) -> Result<Vec<u8>> {
    let mut hasher = DefaultHasher::new();
    batch.schema_ref().fields().hash(&mut hasher);
    let packed =
        pack::encode(batch).map_err(|error| Failure::fatal(format!("cannot stage the rows: {error}")))?;
    Ok([&hasher.finish().to_be_bytes()[..], &packed].concat())
}

pub fn damaged(stage: &str, piece: i64, why: &str) -> Failure {
    Failure::fatal(format!("piece {piece} of the stage `{stage}` is damaged: {why}"))
        .advise("restart --from the step that wrote it")
}

pub async fn fetch(cx: &Cx, stage: &str, piece: i64) -> Result<RecordBatch> {
    let bytes = cx.host.staged_bytes(piece).await?;
    pack::decode(bytes.get(size_of::<u64>()..).unwrap_or_default()).map_err(|why| damaged(stage, piece, &why))
}

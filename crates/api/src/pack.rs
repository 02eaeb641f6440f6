//! Rows as bytes for the repository to keep: an Arrow IPC stream, and after it a checksum.

use arrow_array::RecordBatch;
use arrow_ipc::{
    CompressionType,
    reader::StreamReader,
    writer::{IpcWriteOptions, StreamWriter},
};
use arrow_schema::ArrowError;
use xxhash_rust::xxh3::xxh3_64;

pub fn encode(batch: &RecordBatch) -> Result<Vec<u8>, ArrowError> {
    let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME))?;
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), batch.schema_ref(), options)?;
    writer.write(batch)?;
    let mut bytes = writer.into_inner()?;
    bytes.extend(xxh3_64(&bytes).to_le_bytes());
    Ok(bytes)
}

/// The checksum comes first, since Arrow may take damaged bytes for other values, or panic on them.
pub fn decode(bytes: &[u8]) -> Result<RecordBatch, String> {
    let checked = bytes.split_last_chunk().filter(|(stream, sum)| xxh3_64(stream).to_le_bytes() == **sum);
    let (stream, _) = checked.ok_or("its checksum does not match")?;
    let batch = StreamReader::try_new(stream, None).and_then(|mut batches| batches.next().transpose());
    Ok(batch.map_err(|error| error.to_string())?.ok_or("it holds no rows")?)
}

//! The `discard` writer, for a step that is run for its counts and totals.

use batchline_api::{
    BadRow, Begun, Cx, Key, Node, Receipt, Result, Rows, Setup, Sink, Target, Terms, Write, async_trait,
};
use schemars::JsonSchema;
use serde::Deserialize;

/// Rows cost next to nothing here, so chunks are large to spread the cost of a message.
const CHUNK_ROWS: u32 = 500_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Discard {}

pub fn writer(options: &Node, _setup: &Setup<'_>) -> Result<Box<dyn Sink>> {
    Ok(Box::new(options.read::<Discard>()?))
}

impl Target for Discard {
    fn terms(&self) -> Terms {
        Terms { appends: false, chunk_rows: CHUNK_ROWS, ..Terms::once("nowhere (rows are discarded)") }
    }
}

#[async_trait]
impl Sink for Discard {
    async fn begin(&self, _cx: &Cx, _key: Key) -> Result<Begun> {
        Ok(Begun::Fresh(Box::new(Discard {})))
    }
}

#[async_trait]
impl Write for Discard {
    async fn write(&mut self, _cx: &Cx, _rows: &Rows) -> Result<Vec<BadRow>> {
        Ok(Vec::new())
    }

    async fn commit(self: Box<Self>, _cx: &Cx, _receipt: &Receipt) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }
}

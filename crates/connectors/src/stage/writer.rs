use arrow_array::RecordBatch;
use batchline_api::{
    BadRow, Begun, Cx, Key, Node, Receipt, Result, Rows, Setup, Sink, Target, Terms, Write, async_trait,
};

use super::piece;

pub fn writer(options: &Node, _setup: &Setup<'_>) -> Result<Box<dyn Sink>> {
    Ok(Box::new(Writer { name: super::name(options)? }))
}

/// Needs no fence or receipt: the repository keeps only the rows of the report that it accepts.
struct Writer {
    name: String,
}

impl Target for Writer {
    fn terms(&self) -> Terms {
        Terms { appends: false, ..Terms::once(format!("stage {}", self.name)) }
    }
}

#[async_trait]
impl Sink for Writer {
    async fn begin(&self, _cx: &Cx, _key: Key) -> Result<Begun> {
        Ok(Begun::Fresh(Box::new(Held(None))))
    }
}

struct Held(Option<RecordBatch>);

#[async_trait]
impl Write for Held {
    async fn write(&mut self, _cx: &Cx, rows: &Rows) -> Result<Vec<BadRow>> {
        // Even with no rows, since its columns may make a header.
        self.0 = Some(rows.batch.clone());
        Ok(Vec::new())
    }

    async fn commit(self: Box<Self>, _cx: &Cx, _receipt: &Receipt) -> Result<Option<Vec<u8>>> {
        self.0.as_ref().map(piece::encode).transpose()
    }
}

use arrow_schema::SchemaRef;
use uuid::Uuid;

use crate::{BadRow, Cx, Failure, Json, Receipt, Result, Rows, Terms, async_trait};

/// Names a chunk or a tasklet call within its step run. The same for every attempt and restart.
pub type Key = i64;

/// Bounds, both included, such that rows of two chunks whose spans do not overlap cannot collide.
pub type KeySpan = (i64, i64);

/// What a step will have brought about, which `check` must not miss in the steps after it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Made {
    /// A table, view or the like, by its name without a schema.
    Object { name: String, columns: Option<Vec<String>> },
    /// Such an object is altered or dropped.
    Change(String),
    /// A pattern, for what [`Failure::lacks`] says of a missing file.
    Files(String),
    /// It runs code that could make anything.
    Unknown,
}

/// What writers and tasklets share.
#[async_trait]
pub trait Target: Send + Sync {
    /// The terms as far as the options show them, with no I/O, so that they can be told before any step opens.
    fn terms(&self) -> Terms;

    /// Inspects the target before any work, and refuses rows with these columns if they cannot be written.
    /// Gives the terms that hold, which may add what only the target can tell. It changes nothing, since
    /// `batchline check` calls it too.
    async fn inspect(&self, _cx: &Cx, _schemas: &[SchemaRef]) -> Result<Terms> {
        Ok(self.terms())
    }

    /// Inspects the target, and makes it ready for the work.
    async fn open(&self, cx: &Cx, schemas: &[SchemaRef]) -> Result<Terms> {
        self.inspect(cx, schemas).await
    }

    /// For `batchline check` alone: what the work itself would meet, found with no effect. A `Lost` failure
    /// says what cannot be told yet.
    async fn rehearse(&self, _cx: &Cx) -> Vec<Failure> {
        Vec::new()
    }

    fn makes(&self) -> Vec<Made> {
        Vec::new()
    }

    /// Whether this is the target to which an earlier step run wrote, as far as can be told.
    async fn knows(&self, _cx: &Cx, _step_run: Uuid) -> Result<bool> {
        Ok(true)
    }

    /// Raises the step run's fence to `cx.epoch`, never lowering it, so that no attempt of an earlier epoch
    /// can commit any more. Then gives the receipts that exist for `keys`. Follows `open`, and every ending.
    async fn fence(&self, _cx: &Cx, _keys: &[Key]) -> Result<Vec<(Key, Receipt)>> {
        Ok(Vec::new())
    }

    /// Follows the last `fence` of a step run that has completed. Receipts may go; the fence stays.
    async fn finish(&self, _cx: &Cx) -> Result<()> {
        Ok(())
    }

    /// For a step run that did not complete and will never be resumed: raises its fence, and drops its receipts
    /// and whatever it has not published. It may come months later, so it must not touch the target's rows.
    async fn discard(&self, _cx: &Cx) -> Result<()> {
        Ok(())
    }
}

#[async_trait]
pub trait Sink: Target {
    /// Fails as `Lost` if the fence is not at `cx.epoch`.
    async fn begin(&self, cx: &Cx, key: Key) -> Result<Begun>;

    /// Lets a chunk of an ordered step commit ahead of earlier ones that it cannot collide with.
    async fn key_span(&self, _cx: &Cx, _rows: &Rows) -> Result<Option<KeySpan>> {
        Ok(None)
    }
}

pub enum Begun {
    Fresh(Box<dyn Write>),
    /// Another attempt committed this chunk.
    Committed(Box<Receipt>),
}

/// One chunk's transaction. Dropping it rolls back.
#[async_trait]
pub trait Write: Send {
    /// Writes the rows that the target accepts, as if one by one in order, and gives the others. It may stop
    /// once it has more than `cx.skip_limit`, since the chunk is then dropped. Called once.
    async fn write(&mut self, cx: &Cx, rows: &Rows) -> Result<Vec<BadRow>>;

    /// May give bytes for the repository to keep with the accepted report, as a stage does.
    async fn commit(self: Box<Self>, cx: &Cx, receipt: &Receipt) -> Result<Option<Vec<u8>>>;
}

#[async_trait]
pub trait Tasklet: Target {
    /// Does one call, or gives the receipt of the attempt that already did. `state` is what the call before
    /// saved. Values are handed on as totals of the receipt's tally.
    async fn call(&self, cx: &Cx, key: Key, state: Option<Json>) -> Result<Receipt>;

    /// The names of the values that it hands on, or `None` if only running it can tell.
    fn hands_on(&self) -> Option<Vec<String>> {
        Some(Vec::new())
    }
}

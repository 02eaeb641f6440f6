use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, UInt32Array, cast::AsArray};
use arrow_schema::{ArrowError, FieldRef, Schema, SchemaRef};
use arrow_select::filter::FilterBuilder;

use crate::{Cx, Failure, Result, async_trait};

/// Rows of one chunk.
#[derive(Clone, Debug)]
pub struct Rows {
    pub batch: RecordBatch,
    /// Each row's index among the records of its chunk. Ascending, and kept through filters.
    pub origin: UInt32Array,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BadRow {
    pub origin: u32,
    /// Names the column and the value where there is one: `column amount: "1,2" is not a valid integer`.
    pub reason: String,
}

/// The rows that go on, and those that are at fault. What is in neither counts as filtered.
#[derive(Clone, Debug)]
pub struct Sifted {
    pub rows: Rows,
    pub bad: Vec<BadRow>,
}

#[async_trait]
pub trait Processor: Send + Sync {
    /// Never adds or reorders rows. Before any row moves it is called with none, and should then fail
    /// if the columns do not suit it.
    async fn process(&self, cx: &Cx, rows: Rows) -> Result<Sifted>;

    /// For `batchline check` alone: what the work itself would meet, found with no effect.
    fn rehearse(&self) -> Result<()> {
        Ok(())
    }

    /// The most rows for a chunk when the job does not say, for a processor whose rows are slow.
    fn chunk_rows(&self) -> u32 {
        u32::MAX
    }

    /// Whether it hands rows to another program, so that the step's guarantee must warn of repeats.
    fn runs_command(&self) -> bool {
        false
    }
}

fn arrow_failure(error: ArrowError) -> Failure {
    Failure::fatal(format!("cannot assemble rows: {error}"))
}

impl Rows {
    /// The whole of a chunk.
    pub fn new(batch: RecordBatch) -> Rows {
        Rows { origin: UInt32Array::from_iter_values(0..batch.num_rows() as u32), batch }
    }

    pub fn empty(schema: SchemaRef) -> Rows {
        Rows::new(RecordBatch::new_empty(schema))
    }

    pub fn from_columns(
        origin: UInt32Array,
        columns: impl IntoIterator<Item = (FieldRef, ArrayRef)>,
    ) -> Result<Rows> {
        let (fields, arrays): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let options = RecordBatchOptions::new().with_row_count(Some(origin.len()));
        let batch = RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), arrays, &options);
        Ok(Rows { batch: batch.map_err(arrow_failure)?, origin })
    }

    pub fn columns(&self) -> impl Iterator<Item = (FieldRef, ArrayRef)> {
        self.batch.schema_ref().fields().iter().cloned().zip(self.batch.columns().iter().cloned())
    }

    pub fn len(&self) -> usize {
        self.origin.len()
    }

    pub fn is_empty(&self) -> bool {
        self.origin.is_empty()
    }

    #[must_use]
    pub fn slice(&self, start: usize, len: usize) -> Rows {
        Rows { batch: self.batch.slice(start, len), origin: self.origin.slice(start, len) }
    }

    /// Keeps the rows where `keep` is true, and not those where it is null.
    pub fn filter(&self, keep: &BooleanArray) -> Result<Rows> {
        let predicate = FilterBuilder::new(keep).optimize().build();
        let origin = predicate.filter(&self.origin).map_err(arrow_failure)?.as_primitive().clone();
        Ok(Rows { batch: predicate.filter_record_batch(&self.batch).map_err(arrow_failure)?, origin })
    }

    pub fn without(&self, bad: &[BadRow]) -> Result<Rows> {
        if bad.is_empty() {
            return Ok(self.clone());
        }
        let mut keep = vec![true; self.len()];
        bad.iter().filter_map(|row| self.index_of(row.origin)).for_each(|index| keep[index] = false);
        self.filter(&keep.into())
    }

    pub fn index_of(&self, origin: u32) -> Option<usize> {
        self.origin.values().binary_search(&origin).ok()
    }

    pub fn bad_row(&self, index: usize, reason: impl Into<String>) -> BadRow {
        BadRow { origin: self.origin.value(index), reason: reason.into() }
    }

    /// Takes `bad` out. Where a row is at fault twice, its first reason stands.
    pub fn sift(&self, mut bad: Vec<BadRow>) -> Result<Sifted> {
        bad.sort_by_key(|row| row.origin);
        bad.dedup_by_key(|row| row.origin);
        Ok(Sifted { rows: self.without(&bad)?, bad })
    }
}

impl From<Rows> for Sifted {
    fn from(rows: Rows) -> Sifted {
        Sifted { rows, bad: Vec::new() }
    }
}

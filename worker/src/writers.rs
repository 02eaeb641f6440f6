//! A step's writers. Each commits a chunk in its turn, under a ledger of its own, and the last one's receipt
//! is the chunk's.

use std::collections::HashMap;

use arrow_schema::SchemaRef;
use batchline_api::{
    Cx, Failure, Key, KeySpan, Located, Receipt, Result, Rows, Sink, Target, Terms, async_trait,
};
use uuid::Uuid;

type Writer = Located<Box<dyn Sink>>;

pub struct Writers {
    earlier: Vec<Writer>,
    pub last: Writer,
}

/// Two writers may share a database, so each earlier one takes the step run for another.
fn step_run_of(index: usize, step_run: Uuid) -> Uuid {
    Uuid::from_u128(step_run.as_u128() ^ (index as u128 + 1))
}

impl Writers {
    pub fn new(mut sinks: Vec<Writer>) -> Result<Writers> {
        let last = sinks.pop().ok_or_else(|| Failure::invalid("this step has no writer"))?;
        Ok(Writers { earlier: sinks, last })
    }

    /// All but the last, each with the context that it is to be given.
    pub fn earlier<'a>(&'a self, cx: &'a Cx) -> impl Iterator<Item = (&'a Writer, Cx)> {
        let own = |index| Cx { step_run: step_run_of(index, cx.step_run), ..cx.clone() };
        self.earlier.iter().enumerate().map(move |(index, sink)| (sink, own(index)))
    }

    pub fn are_several(&self) -> bool {
        !self.earlier.is_empty()
    }

    pub fn all<'a>(&'a self, cx: &'a Cx) -> Vec<(&'a Writer, Cx)> {
        self.earlier(cx).chain([(&self.last, cx.clone())]).collect()
    }

    /// The spans of two writers are of different keys, and say nothing together.
    pub async fn key_span(&self, cx: &Cx, rows: &Rows) -> Result<Option<KeySpan>> {
        if self.are_several() { Ok(None) } else { self.last.key_span(cx, rows).await }
    }
}

#[async_trait]
impl Target for Writers {
    fn terms(&self) -> Terms {
        self.earlier.iter().rfold(self.last.terms(), |later, sink| sink.terms().and(later))
    }

    async fn open(&self, cx: &Cx, schemas: &[SchemaRef]) -> Result<Terms> {
        let mut all = Vec::new();
        for (sink, cx) in self.all(cx) {
            all.push(sink.open(&cx, schemas).await.map_err(|it| it.on_line(sink.line))?);
        }
        Ok(all.into_iter().reduce(Terms::and).unwrap_or_else(|| self.terms()))
    }

    async fn knows(&self, cx: &Cx, step_run: Uuid) -> Result<bool> {
        let runs =
            self.all(&Cx { step_run, ..cx.clone() }).iter().map(|(_, cx)| cx.step_run).collect::<Vec<_>>();
        for ((sink, cx), step_run) in self.all(cx).into_iter().zip(runs) {
            if !sink.knows(&cx, step_run).await.map_err(|it| it.on_line(sink.line))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Gives each chunk's furthest receipt. The last writer is fenced first, so none can get past it unseen.
    async fn fence(&self, cx: &Cx, keys: &[Key]) -> Result<Vec<(Key, Receipt)>> {
        let mut furthest = HashMap::new();
        for (sink, cx) in self.all(cx).into_iter().rev() {
            for (key, receipt) in sink.fence(&cx, keys).await.map_err(|it| it.on_line(sink.line))? {
                furthest.entry(key).or_insert(receipt);
            }
        }
        Ok(furthest.into_iter().collect())
    }

    async fn finish(&self, cx: &Cx) -> Result<()> {
        for (sink, cx) in self.all(cx) {
            sink.finish(&cx).await.map_err(|it| it.on_line(sink.line))?;
        }
        Ok(())
    }

    async fn discard(&self, cx: &Cx) -> Result<()> {
        // One target that is gone does not spare the others.
        let mut outcome = Ok(());
        for (sink, cx) in self.all(cx).into_iter().rev() {
            outcome = outcome.and(sink.discard(&cx).await.map_err(|it| it.on_line(sink.line)));
        }
        outcome
    }
}

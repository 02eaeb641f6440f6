//! Users' processors of whole Arrow batches, and the search for the rows that one refuses.

use arrow_array::{RecordBatch, UInt32Array};
use arrow_select::concat::concat_batches;
use batchline_api::{Cx, Failure, Kind, Processor, Result, Rows, Sifted, async_trait, type_of};
use serde::de::DeserializeOwned;

use crate::{App, app::offer, error::guarded_async};

impl App {
    /// Adds a processor of whole Arrow batches, which `make` builds from the job's `with`.
    ///
    /// It can list the rows at fault in what it returns. It can also fail with [`Failure::row`], which means
    /// that nothing took effect: the engine then calls it with each half in turn, until it has found them.
    pub fn batch_processor<Options: DeserializeOwned, P: Processor + 'static>(
        mut self,
        name: &str,
        make: impl Fn(Options) -> crate::Result<P> + Send + Sync + 'static,
    ) -> App {
        offer(&mut self.registry.processors, name, move |options| Ok(Box::new(Halving(make(options)?))));
        self
    }
}

struct Halving<P>(P);

impl<P: Processor> Halving<P> {
    async fn call(&self, cx: &Cx, rows: &Rows) -> Result<Sifted> {
        let sifted = guarded_async(async { Ok(self.0.process(cx, rows.clone()).await?) }).await?;
        check(rows, sifted)
    }
}

#[async_trait]
impl<P: Processor> Processor for Halving<P> {
    async fn process(&self, cx: &Cx, rows: Rows) -> Result<Sifted> {
        let (mut waiting, mut passed, mut bad) = (vec![rows.clone()], Vec::new(), Vec::new());
        while let Some(part) = waiting.pop().filter(|_| bad.len() as u64 <= cx.skip_limit) {
            match (self.call(cx, &part).await, part.len()) {
                (Ok(sifted), _) => {
                    passed.push(sifted.rows);
                    bad.extend(sifted.bad);
                }
                (Err(failure), _) if failure.kind != Kind::Row => return Err(failure),
                (Err(failure), 0) => return Err(Failure { kind: Kind::Fatal, ..failure }),
                (Err(failure), 1) => bad.push(part.bad_row(0, failure.to_string())),
                (Err(_), len) => waiting.extend([part.slice(len / 2, len - len / 2), part.slice(0, len / 2)]),
            }
        }
        if passed.is_empty() {
            passed.push(self.process(cx, rows.slice(0, 0)).await?.rows);
        }
        Ok(Sifted { rows: join(passed)?, bad })
    }

    fn runs_command(&self) -> bool {
        self.0.runs_command()
    }

    fn chunk_rows(&self) -> u32 {
        self.0.chunk_rows()
    }
}

/// The engine counts and rejects rows by their origins, so a mistake in those must go no further.
fn check(given: &Rows, Sifted { rows, bad }: Sifted) -> Result<Sifted> {
    let mut left = given.origin.values().iter();
    let is_kept_in_order = rows.origin.values().iter().all(|origin| left.any(|it| it == origin));
    let are_bad_known = bad.iter().all(|row| given.index_of(row.origin).is_some());
    if !is_kept_in_order || !are_bad_known || rows.batch.num_rows() != rows.origin.len() {
        return Err(Failure::fatal("the custom processor added or reordered rows, or lost their origins")
            .advise("build its result with `Rows::from_columns(rows.origin, ...)`, `filter` and `sift`"));
    }
    rows.columns().try_for_each(|(field, _)| type_of(&field).map(drop))?;
    rows.sift(bad)
}

fn join(mut parts: Vec<Rows>) -> Result<Rows> {
    if parts.len() == 1 {
        return Ok(parts.remove(0));
    }
    let batches: Vec<&RecordBatch> = parts.iter().map(|part| &part.batch).collect();
    let schema = batches[0].schema();
    if batches.iter().any(|batch| batch.schema() != schema) {
        return Err(Failure::fatal("the custom processor gave other columns for other rows"));
    }
    let batch = concat_batches(&schema, batches).map_err(|error| Failure::fatal(error.to_string()))?;
    let origins = parts.iter().flat_map(|part| part.origin.values().iter().copied());
    Ok(Rows { batch, origin: UInt32Array::from_iter_values(origins) })
}

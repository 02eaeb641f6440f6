//! Processors that take a struct and give an `Option` of one.

use std::{marker::PhantomData, sync::Arc};

use arrow_array::BooleanArray;
use batchline_api::{BadRow, Cx, Failure, Kind, Processor, Rows, Sifted, async_trait};
use futures::{StreamExt, stream};
use serde::{Serialize, de::DeserializeOwned};
use tokio::task::block_in_place;

use super::{
    decode::Decoder,
    encode::Encoder,
    problem::at_row,
    sample::{self, Shape},
};
use crate::{
    App, Context, NoOptions, Result,
    app::offer,
    error::{guarded, guarded_async},
};

/// A chunk of calls that take 100 ms each then lasts about six seconds.
const ROUNDS_PER_CHUNK: u32 = 64;

/// What a processor returns: `Option<Row>`, or [`Result<Option<Row>>`](Result) if it can fail.
///
/// `None` filters the row out. `Row` is a struct, or `()` to leave the row as it came. It derives
/// `Deserialize` as well as `Serialize`, since that is how its columns are known before any row moves.
#[diagnostic::on_unimplemented(
    note = "return `Option<Row>` or `batchline::Result<Option<Row>>`, where `Row` derives `Serialize` and `Deserialize`"
)]
pub trait Processed: Send + 'static {
    /// The fields that the processor sets.
    type Row: Serialize + DeserializeOwned + Send;

    /// The one form that the engine works with.
    fn into_result(self) -> Result<Option<Self::Row>>;
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Processed for Option<T> {
    type Row = T;

    fn into_result(self) -> Result<Option<T>> {
        Ok(self)
    }
}

impl<T: Serialize + DeserializeOwned + Send + 'static> Processed for Result<Option<T>> {
    type Row = T;

    fn into_result(self) -> Result<Option<T>> {
        self
    }
}

impl App {
    /// Adds a processor that is called for each row. It may block.
    ///
    /// The columns that `In` names are taken out of the row, and the fields of the [`Processed`] are put in.
    /// Every other column goes on as it is. A row can be processed again after a crash or a retry.
    pub fn processor<In, Out>(self, name: &str, process: impl Fn(In) -> Out + Send + Sync + 'static) -> App
    where
        In: DeserializeOwned + 'static,
        Out: Processed,
    {
        let process = Arc::new(process);
        self.processor_with(name, move |_: NoOptions| {
            let process = process.clone();
            Ok(move |row, _: &Context| process(row))
        })
    }

    /// As [`processor`](App::processor), with the job's `with` and a [`Context`].
    ///
    /// `make` is called on each worker for each step, and to check a job, so it should be quick and change
    /// nothing. An error from it refuses the job. Take [`NoOptions`] if you only need the context.
    ///
    /// ```no_run
    /// use batchline::{App, Context};
    /// use serde::{Deserialize, Serialize};
    ///
    /// #[derive(Deserialize)]
    /// struct Options { prefix: String }
    ///
    /// #[derive(Serialize, Deserialize)]
    /// struct Order { code: String }
    ///
    /// let app = App::new().processor_with("label", |options: Options| {
    ///     Ok(move |order: Order, context: &Context| -> batchline::Result<_> {
    ///         let day: String = context.value("day")?;
    ///         Ok(Some(Order { code: format!("{}-{day}-{}", options.prefix, order.code) }))
    ///     })
    /// });
    /// ```
    pub fn processor_with<Options, Process, In, Out>(
        mut self,
        name: &str,
        make: impl Fn(Options) -> Result<Process> + Send + Sync + 'static,
    ) -> App
    where
        Options: DeserializeOwned,
        Process: Fn(In, &Context) -> Out + Send + Sync + 'static,
        In: DeserializeOwned + 'static,
        Out: Processed,
    {
        let label = Arc::<str>::from(name);
        offer(&mut self.registry.processors, name, move |options| {
            Ok(Box::new(InTurn { name: label.clone(), process: make(options)?, row: PhantomData }))
        });
        self
    }

    /// As [`processor`](App::processor), with up to `at_once` calls under way for each chunk in hand.
    ///
    /// Rows keep their order. Unless the job sets `chunk`, a chunk has at most 64 times `at_once` rows, since
    /// a transient error repeats all its calls.
    pub fn async_processor<In, Call>(
        self,
        name: &str,
        at_once: u16,
        process: impl Fn(In) -> Call + Send + Sync + 'static,
    ) -> App
    where
        In: DeserializeOwned + Send + 'static,
        Call: Future<Output: Processed> + Send + 'static,
    {
        let process = Arc::new(process);
        self.async_processor_with(name, at_once, move |_: NoOptions| {
            let process = process.clone();
            Ok(move |row, _: Context| process(row))
        })
    }

    /// As [`async_processor`](App::async_processor), with what [`processor_with`](App::processor_with) adds.
    pub fn async_processor_with<Options, Process, In, Call>(
        mut self,
        name: &str,
        at_once: u16,
        make: impl Fn(Options) -> Result<Process> + Send + Sync + 'static,
    ) -> App
    where
        Options: DeserializeOwned,
        Process: Fn(In, Context) -> Call + Send + Sync + 'static,
        In: DeserializeOwned + Send + 'static,
        Call: Future<Output: Processed> + Send + 'static,
    {
        let label = Arc::<str>::from(name);
        offer(&mut self.registry.processors, name, move |options| {
            Ok(Box::new(Overlapped {
                name: label.clone(),
                process: make(options)?,
                at_once: at_once.max(1),
                row: PhantomData,
            }))
        });
        self
    }
}

struct InTurn<Process, In> {
    name: Arc<str>,
    process: Process,
    row: PhantomData<fn(In)>,
}

#[async_trait]
impl<Process, In, Out> Processor for InTurn<Process, In>
where
    Process: Fn(In, &Context) -> Out + Send + Sync,
    In: DeserializeOwned,
    Out: Processed,
{
    async fn process(&self, cx: &Cx, rows: Rows) -> Result<Sifted, Failure> {
        // Blocking clients have a runtime of their own, which cannot run inside another.
        block_in_place(|| {
            let (decoder, mut outcomes) = (Decoder::new(&rows, &cx.scope.zone)?, Taken::new(cx)?);
            let mut context = Context { processor: Some(self.name.clone()), ..Context::new(cx) };
            for (index, &origin) in rows.origin.values().iter().enumerate() {
                context.origin = Some(origin);
                let outcome = guarded(|| (self.process)(decoder.row(index)?, &context).into_result());
                if !outcomes.take(origin, outcome)? {
                    break;
                }
            }
            outcomes.merge(&rows, &decoder)
        })
    }
}

struct Overlapped<Process, In> {
    name: Arc<str>,
    process: Process,
    at_once: u16,
    row: PhantomData<fn(In)>,
}

#[async_trait]
impl<Process, In, Call> Processor for Overlapped<Process, In>
where
    Process: Fn(In, Context) -> Call + Send + Sync,
    In: DeserializeOwned + Send,
    Call: Future<Output: Processed> + Send,
{
    async fn process(&self, cx: &Cx, rows: Rows) -> Result<Sifted, Failure> {
        let (decoder, mut outcomes) = (&Decoder::new(&rows, &cx.scope.zone)?, Taken::new(cx)?);
        let context = &Context { processor: Some(self.name.clone()), ..Context::new(cx) };
        let origins = rows.origin.values();
        let call = |index: usize| async move {
            let context = Context { origin: Some(origins[index]), ..context.clone() };
            let call = async {
                let row = decoder.row(index)?;
                (self.process)(row, context).await.into_result()
            };
            (origins[index], guarded_async(call).await)
        };
        let mut calls = stream::iter(0..rows.len()).map(call).buffered(self.at_once.into());
        while let Some((origin, outcome)) = calls.next().await {
            if !outcomes.take(origin, outcome)? {
                break;
            }
        }
        outcomes.merge(&rows, decoder)
    }

    fn chunk_rows(&self) -> u32 {
        u32::from(self.at_once) * ROUNDS_PER_CHUNK
    }
}

/// What became of a chunk's rows so far.
struct Taken<'a, T> {
    cx: &'a Cx,
    encoder: Encoder<T>,
    bad: Vec<BadRow>,
}

impl<'a, T: Serialize + DeserializeOwned> Taken<'a, T> {
    fn new(cx: &'a Cx) -> Result<Self, Failure> {
        Ok(Taken { cx, encoder: Encoder::new()?, bad: Vec::new() })
    }

    /// Gives `false` once the chunk is sure to fail.
    #[inline]
    fn take(&mut self, origin: u32, outcome: Result<Option<T>>) -> Result<bool, Failure> {
        match outcome.map_err(Failure::from) {
            Ok(None) => Ok(()),
            Ok(Some(row)) => self.encoder.push(origin, &row),
            Err(failure) if failure.kind == Kind::Row => {
                self.bad.push(BadRow { origin, reason: failure.to_string() });
                Ok(())
            }
            Err(failure) => Err(failure),
        }
        .map_err(|failure| at_row(failure, origin))?;
        Ok(self.bad.len() as u64 <= self.cx.skip_limit)
    }

    /// A column that is set keeps its place, and new ones come last.
    fn merge<In: DeserializeOwned>(mut self, given: &Rows, decoder: &Decoder<In>) -> Result<Sifted, Failure> {
        let Sifted { rows: made, bad } = self.encoder.finish(&self.cx.scope.zone)?;
        self.bad.extend(bad);
        self.bad.sort_by_key(|row| row.origin);
        let mut kept = made.origin.values().iter().peekable();
        let keep: Vec<_> = given.origin.values().iter().map(|it| kept.next_if_eq(&it).is_some()).collect();
        let takes_out = sample::shape_of::<T>() != Shape::Unit;
        let goes_on =
            |name: &str| made.batch.column_by_name(name).is_none() && !(takes_out && decoder.names(name));
        let others =
            Rows::from_columns(given.origin.clone(), given.columns().filter(|(it, _)| goes_on(it.name())))?;
        let mut columns: Vec<_> =
            others.filter(&BooleanArray::from(keep))?.columns().chain(made.columns()).collect();
        let before = given.batch.schema_ref().fields();
        columns.sort_by_cached_key(|(field, _)| before.find(field.name()).map_or(usize::MAX, |(at, _)| at));
        Ok(Sifted { rows: Rows::from_columns(made.origin.clone(), columns)?, bad: self.bad })
    }
}

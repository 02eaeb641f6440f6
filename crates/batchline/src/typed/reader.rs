//! Readers that give the next item, and can say where they stand.

use serde::{Serialize, de::DeserializeOwned};
use tokio::task::block_in_place;

use super::source::Items;
use crate::{App, Context, Result, app::offer};

/// Gives items one at a time, and may block. Add it with [`App::reader`].
///
/// One worker at a time reads a partition. The engine stores the items in chunks, each with the checkpoint
/// that follows it, and all the workers process and write them. After a crash or an error, it opens the
/// reader again at the last checkpoint that it stored.
///
/// ```no_run
/// use batchline::{App, Context, Reader, Result};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Deserialize)]
/// struct Options { count: u32 }
///
/// #[derive(Serialize, Deserialize)]
/// struct Square { n: u32, square: u64 }
///
/// struct Squares { done: u32, count: u32 }
///
/// impl Reader for Squares {
///     type Options = Options;
///     type Item = Square;
///     type Checkpoint = u32;
///
///     fn open(options: &Options, from: Option<u32>, _: &Context) -> Result<Squares> {
///         Ok(Squares { done: from.unwrap_or(0), count: options.count })
///     }
///
///     fn next(&mut self) -> Result<Option<Square>> {
///         if self.done == self.count {
///             return Ok(None);
///         }
///         self.done += 1;
///         Ok(Some(Square { n: self.done, square: u64::from(self.done).pow(2) }))
///     }
///
///     fn checkpoint(&self) -> u32 {
///         self.done
///     }
/// }
///
/// let app = App::new().reader::<Squares>("squares");
/// ```
pub trait Reader: Sized + Send + 'static {
    /// The job's `with`, or [`NoOptions`](crate::NoOptions).
    type Options: DeserializeOwned + Send + Sync;
    /// A struct, whose fields are the columns.
    type Item: Serialize + DeserializeOwned + Send;
    /// Stored as JSON in the repository, so keep it small, and keep secrets out of it.
    type Checkpoint: Serialize + DeserializeOwned + Send;

    /// Starts just after the last item that `from` covers, or at the beginning.
    fn open(options: &Self::Options, from: Option<Self::Checkpoint>, context: &Context) -> Result<Self>;

    /// The next item, or `None` at the end.
    ///
    /// For one that cannot be read, move past it and give a [row error](crate::Error::row). Its message is all
    /// that the reject keeps, so quote the item there.
    fn next(&mut self) -> Result<Option<Self::Item>>;

    /// Covers every item that `next` has given or refused, and no more. It can be asked after any of them.
    fn checkpoint(&self) -> Self::Checkpoint;

    /// Names parts of the input that can be read at the same time, each with its own checkpoint.
    ///
    /// It is asked when the step first opens. [`Context::partition`] tells `open` which to read.
    fn partitions(_options: &Self::Options, _context: &Context) -> Result<Option<Vec<String>>> {
        Ok(None)
    }
}

/// As [`Reader`], with `async fn` for the methods that wait. Add it with [`App::async_reader`].
pub trait AsyncReader: Sized + Send + 'static {
    /// As [`Reader::Options`].
    type Options: DeserializeOwned + Send + Sync;
    /// As [`Reader::Item`].
    type Item: Serialize + DeserializeOwned + Send;
    /// As [`Reader::Checkpoint`].
    type Checkpoint: Serialize + DeserializeOwned + Send;

    /// As [`Reader::open`].
    fn open(
        options: &Self::Options,
        from: Option<Self::Checkpoint>,
        context: &Context,
    ) -> impl Future<Output = Result<Self>> + Send;

    /// As [`Reader::next`].
    fn next(&mut self) -> impl Future<Output = Result<Option<Self::Item>>> + Send;

    /// As [`Reader::checkpoint`].
    fn checkpoint(&self) -> Self::Checkpoint;

    /// As [`Reader::partitions`].
    fn partitions(
        _options: &Self::Options,
        _context: &Context,
    ) -> impl Future<Output = Result<Option<Vec<String>>>> + Send {
        async { Ok(None) }
    }
}

impl App {
    /// Adds a [`Reader`].
    pub fn reader<R: Reader>(self, name: &str) -> App {
        self.async_reader::<Blocking<R>>(name)
    }

    /// Adds an [`AsyncReader`].
    pub fn async_reader<R: AsyncReader>(mut self, name: &str) -> App {
        let label = name.to_owned();
        offer(&mut self.registry.readers, name, move |options| {
            Ok(Box::new(Items::<R>::new(label.clone(), options)?))
        });
        self
    }
}

/// Blocking clients have a runtime of their own, which can be neither run nor dropped inside another.
struct Blocking<R>(Option<R>);

impl<R> Blocking<R> {
    const HELD: &str = "the reader is held until it is dropped";
}

impl<R> Drop for Blocking<R> {
    fn drop(&mut self) {
        block_in_place(|| self.0 = None);
    }
}

impl<R: Reader> AsyncReader for Blocking<R> {
    type Options = R::Options;
    type Item = R::Item;
    type Checkpoint = R::Checkpoint;

    async fn open(options: &R::Options, from: Option<R::Checkpoint>, context: &Context) -> Result<Self> {
        block_in_place(|| R::open(options, from, context)).map(Some).map(Blocking)
    }

    async fn next(&mut self) -> Result<Option<R::Item>> {
        block_in_place(|| self.0.as_mut().expect(Self::HELD).next())
    }

    fn checkpoint(&self) -> R::Checkpoint {
        self.0.as_ref().expect(Self::HELD).checkpoint()
    }

    async fn partitions(options: &R::Options, context: &Context) -> Result<Option<Vec<String>>> {
        block_in_place(|| R::partitions(options, context))
    }
}

//! A user's writer to anything but Postgres.

use std::{ops::Range, sync::Arc};

use arrow_array::UInt32Array;
use arrow_schema::SchemaRef;
use batchline_api::{
    BadRow, Begun, Cx, Failure, Key, Kind, Made, Receipt, Rows, Sink, Target, Terms, Write, async_trait,
};
use batchline_connectors::postgres::Search;
use serde::de::DeserializeOwned;

use super::Effects;
use crate::{App, Context, Result, error::guarded_async, typed};

/// Writes rows anywhere, **at least once**: after a crash or a transient error, it is given them again.
///
/// [`Context::row_keys`] gives each row a key by which the other side can drop repeats.
///
/// ```
/// use batchline::{App, Context, Result, Writer};
///
/// #[derive(serde::Deserialize)]
/// struct Notice {
///     text: String,
/// }
///
/// #[derive(serde::Deserialize)]
/// struct Spool {
///     folder: std::path::PathBuf,
/// }
///
/// impl Writer for Spool {
///     type Row = Notice;
///
///     async fn write(&self, rows: &[Notice], cx: &Context) -> Result<()> {
///         for (row, key) in rows.iter().zip(cx.row_keys()) {
///             std::fs::write(self.folder.join(key.to_string()), &row.text)?;
///         }
///         Ok(())
///     }
/// }
///
/// let app = App::new().writer("spool", |spool: Spool| Ok(spool));
/// ```
pub trait Writer: Send + Sync + 'static {
    /// Its fields name the columns that it takes.
    type Row: DeserializeOwned + Send + Sync;

    /// Returns once the rows are safe. It has a thread to itself, so it may block as well as await.
    ///
    /// After a [row error](crate::Error::row) it is given the same rows in smaller pieces, until the bad ones
    /// fail alone. Nothing is undone in between, so refuse rows before writing any.
    fn write(&self, rows: &[Self::Row], cx: &Context) -> impl Future<Output = Result<()>> + Send;

    /// By default chunks are written one at a time, in input order.
    fn effects(&self) -> Effects {
        Effects::default()
    }
}

impl App {
    /// Adds a [`Writer`], which `make` builds from the job's `with`.
    pub fn writer<W: DeserializeOwned, T: Writer>(
        self,
        name: &str,
        make: impl Fn(W) -> Result<T> + Send + Sync + 'static,
    ) -> App {
        let label = name.to_owned();
        self.raw_writer(name, move |with| {
            let writer = make(with)?;
            let terms = Terms { once: false, ..writer.effects().writer_terms(&label) };
            Ok(Plain { writer: Arc::new(writer), terms })
        })
    }
}

/// A chunk's rows, in the form that a user's writer takes.
pub(super) struct Taken<T> {
    pub items: T,
    context: Context,
    origins: UInt32Array,
    unfit: Vec<BadRow>,
}

impl<T: DeserializeOwned> Taken<Vec<T>> {
    pub fn decode(cx: &Cx, rows: &Rows) -> Result<Self, Failure> {
        let (decoded, unfit) = typed::decode(cx, rows)?;
        let (origins, items): (Vec<u32>, _) = decoded.into_iter().unzip();
        Ok(Taken { unfit, ..Taken::new(cx, items, origins.into()) })
    }
}

impl<T> Taken<T> {
    pub fn new(cx: &Cx, items: T, origins: UInt32Array) -> Self {
        Taken { items, context: Context::new(cx), origins, unfit: Vec::new() }
    }

    pub fn count(&self) -> usize {
        self.origins.len()
    }

    pub fn context(&self, piece: &Range<usize>) -> Context {
        Context { piece: Some(self.origins.slice(piece.start, piece.len())), ..self.context.clone() }
    }

    /// The rows that did not fit the writer's type, and those that it refused, which are given by position.
    pub fn bad_rows(self, refused: Vec<(usize, String)>) -> Vec<BadRow> {
        let bad_row = |(at, reason)| BadRow { origin: self.origins.value(at), reason };
        refused.into_iter().map(bad_row).chain(self.unfit).collect()
    }
}

struct Plain<T> {
    writer: Arc<T>,
    terms: Terms,
}

#[async_trait]
impl<T: Writer> Target for Plain<T> {
    fn terms(&self) -> Terms {
        self.terms.clone()
    }

    fn makes(&self) -> Vec<Made> {
        vec![Made::Unknown]
    }

    async fn inspect(&self, cx: &Cx, schemas: &[SchemaRef]) -> Result<Terms, Failure> {
        for schema in schemas {
            typed::decode::<T::Row>(cx, &Rows::empty(schema.clone()))?;
        }
        Ok(self.terms())
    }
}

#[async_trait]
impl<T: Writer> Sink for Plain<T> {
    async fn begin(&self, _cx: &Cx, _key: Key) -> Result<Begun, Failure> {
        Ok(Begun::Fresh(Box::new(Sending(self.writer.clone()))))
    }
}

struct Sending<T>(Arc<T>);

#[async_trait]
impl<T: Writer> Write for Sending<T> {
    async fn write(&mut self, cx: &Cx, rows: &Rows) -> Result<Vec<BadRow>, Failure> {
        let taken = Taken::<Vec<T::Row>>::decode(cx, rows)?;
        let (mut search, mut refused) = (Search::new(taken.count()), Vec::new());
        while !search.piece().is_empty() && (refused.len() + taken.unfit.len()) as u64 <= cx.skip_limit {
            let (context, items) = (taken.context(&search.piece()), &taken.items[search.piece()]);
            match guarded_async(async { self.0.write(items, &context).await }).await.map_err(Failure::from) {
                Ok(()) => search.passed(),
                Err(Failure { kind: Kind::Row, message, .. }) => {
                    refused.extend(search.failed(None).map(|at| (at, message)));
                }
                Err(failure) => return Err(failure),
            }
        }
        Ok(taken.bad_rows(refused))
    }

    async fn commit(self: Box<Self>, _cx: &Cx, _receipt: &Receipt) -> Result<Option<Vec<u8>>, Failure> {
        Ok(None)
    }
}

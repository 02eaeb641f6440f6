//! A user's writer in the chunk's own transaction.

use std::{ops::Range, sync::Arc};

use arrow_array::RecordBatch;
use batchline_api::{BadRow, Begun, Cx, Failure, Key, Receipt, Rows, Sink, Write, async_trait};
use batchline_connectors::postgres::own::{Code, Lender, Loan, Transaction};
use serde::de::DeserializeOwned;
use sqlx::PgConnection;

use super::{
    Effects,
    lending::{Lending, offer_on_postgres},
    writer::Taken,
};
use crate::{App, Context, Result, error::guarded_async};

/// Writes rows in the transaction that holds their chunk's receipt, and so **exactly once**.
///
/// ```
/// use batchline::{App, Context, NoOptions, PostgresWriter, Result, sqlx};
///
/// #[derive(serde::Deserialize)]
/// struct Payment {
///     account: i64,
///     cents: i64,
/// }
///
/// struct Credit;
///
/// impl PostgresWriter for Credit {
///     type Row = Payment;
///
///     async fn write(&self, db: &mut sqlx::PgConnection, rows: &[Payment], _: &Context) -> Result<()> {
///         for row in rows {
///             let credit = sqlx::query("UPDATE accounts SET cents = cents + $1 WHERE id = $2");
///             credit.bind(row.cents).bind(row.account).execute(&mut *db).await?;
///         }
///         Ok(())
///     }
/// }
///
/// let app = App::new().postgres_writer("credit", |_: NoOptions| Ok(Credit));
/// ```
pub trait PostgresWriter: Send + Sync + 'static {
    /// Its fields name the columns that it takes.
    type Row: DeserializeOwned + Send + Sync;

    /// Only what it does through `db` happens once. It must neither commit nor roll back.
    ///
    /// After a [row error](crate::Error::row), which `?` makes of a broken constraint, its work is undone and
    /// it is given the same rows in smaller pieces, until the bad ones fail alone.
    fn write(
        &self,
        db: &mut PgConnection,
        rows: &[Self::Row],
        cx: &Context,
    ) -> impl Future<Output = Result<()>> + Send;

    /// By default chunks are written one at a time, in input order.
    fn effects(&self) -> Effects {
        Effects::default()
    }
}

/// A [`PostgresWriter`] that takes its rows as Arrow columns.
pub trait PostgresBatchWriter: Send + Sync + 'static {
    /// As [`PostgresWriter::write`].
    fn write(
        &self,
        db: &mut PgConnection,
        rows: &RecordBatch,
        cx: &Context,
    ) -> impl Future<Output = Result<()>> + Send;

    /// By default chunks are written one at a time, in input order.
    fn effects(&self) -> Effects {
        Effects::default()
    }
}

impl App {
    /// Adds a [`PostgresWriter`], which `make` builds from the job's `with`. The job's `use` picks the database.
    pub fn postgres_writer<W: DeserializeOwned, T: PostgresWriter>(
        self,
        name: &str,
        make: impl Fn(W) -> Result<T> + Send + Sync + 'static,
    ) -> App {
        self.lending_writer(name, move |with| make(with).map(|writer| (writer.effects(), Structs(writer))))
    }

    /// Adds a [`PostgresBatchWriter`], as [`App::postgres_writer`] does.
    pub fn postgres_batch_writer<W: DeserializeOwned, T: PostgresBatchWriter>(
        self,
        name: &str,
        make: impl Fn(W) -> Result<T> + Send + Sync + 'static,
    ) -> App {
        self.lending_writer(name, move |with| make(with).map(|writer| (writer.effects(), Columns(writer))))
    }

    fn lending_writer<W: DeserializeOwned, F: Form>(
        mut self,
        name: &str,
        make: impl Fn(W) -> Result<(Effects, F)> + Send + Sync + 'static,
    ) -> App {
        let label = name.to_owned();
        offer_on_postgres(&mut self.registry.writers, name, move |with, database| {
            let (effects, form) = make(with)?;
            let check_columns = |cx: &Cx, none: &Rows| F::take(cx, none).map(drop);
            let lender = Lender::new(database, effects.writer_terms(&label));
            Ok(Box::new(Lending { code: Arc::new(form), lender, check_columns }) as _)
        });
        self
    }
}

/// A writer, and how it takes its rows.
#[async_trait]
trait Form: Send + Sync + 'static {
    type Items: Send + Sync;

    fn take(cx: &Cx, rows: &Rows) -> Result<Taken<Self::Items>, Failure>;

    async fn write(&self, db: &mut PgConnection, all: &Taken<Self::Items>, piece: Range<usize>)
    -> Result<()>;
}

struct Structs<T>(T);

#[async_trait]
impl<T: PostgresWriter> Form for Structs<T> {
    type Items = Vec<T::Row>;

    fn take(cx: &Cx, rows: &Rows) -> Result<Taken<Self::Items>, Failure> {
        Taken::decode(cx, rows)
    }

    async fn write(
        &self,
        db: &mut PgConnection,
        all: &Taken<Self::Items>,
        piece: Range<usize>,
    ) -> Result<()> {
        self.0.write(db, &all.items[piece.clone()], &all.context(&piece)).await
    }
}

struct Columns<T>(T);

#[async_trait]
impl<T: PostgresBatchWriter> Form for Columns<T> {
    type Items = RecordBatch;

    fn take(cx: &Cx, rows: &Rows) -> Result<Taken<RecordBatch>, Failure> {
        Ok(Taken::new(cx, rows.batch.clone(), rows.origin.clone()))
    }

    async fn write(
        &self,
        db: &mut PgConnection,
        all: &Taken<RecordBatch>,
        piece: Range<usize>,
    ) -> Result<()> {
        self.0.write(db, &all.items.slice(piece.start, piece.len()), &all.context(&piece)).await
    }
}

#[async_trait]
impl<F: Form> Sink for Lending<Arc<F>> {
    async fn begin(&self, cx: &Cx, key: Key) -> Result<Begun, Failure> {
        Ok(match self.lender.begin(cx, key).await? {
            Loan::Fresh(transaction) => Begun::Fresh(Box::new(Lent { transaction, form: self.code.clone() })),
            Loan::Committed(receipt) => Begun::Committed(receipt),
        })
    }
}

struct Lent<F> {
    transaction: Transaction,
    form: Arc<F>,
}

#[async_trait]
impl<F: Form> Write for Lent<F> {
    async fn write(&mut self, cx: &Cx, rows: &Rows) -> Result<Vec<BadRow>, Failure> {
        let call = Call { form: self.form.clone(), taken: F::take(cx, rows)? };
        let refused = self.transaction.write(cx, call.taken.count(), &call).await?;
        Ok(call.taken.bad_rows(refused))
    }

    async fn commit(self: Box<Self>, cx: &Cx, receipt: &Receipt) -> Result<Option<Vec<u8>>, Failure> {
        self.transaction.commit(cx, receipt).await.map(|()| None)
    }
}

struct Call<F: Form> {
    form: Arc<F>,
    taken: Taken<F::Items>,
}

#[async_trait]
impl<F: Form> Code for Call<F> {
    async fn write(&self, db: &mut PgConnection, piece: Range<usize>) -> Result<(), Failure> {
        Ok(guarded_async(self.form.write(db, &self.taken, piece)).await?)
    }
}

//! Users' tasklets.

use batchline_api::{Cx, Failure, Json, Key, Made, Receipt, Target, Terms, async_trait};
use batchline_connectors::postgres::{
    of_no_row,
    own::{Lender, Loan},
};
use serde::{Serialize, de::DeserializeOwned};
use sqlx::PgConnection;

use super::{
    Effects, Outcome,
    lending::{Lending, offer_on_postgres},
    outcome::restore,
};
use crate::{App, Context, Result, error::guarded_async};

/// A step of your own code, whose calls are each made **at least once**: again after a crash or a transient
/// error, with the same state and the same [`Context::idempotency_key`].
pub trait Tasklet: Send + Sync + 'static {
    /// What a call saves for the next one. `()` if there is only one.
    type State: Serialize + DeserializeOwned + Send;

    /// The names of the values that it may [hand on](Outcome::hand_on), so that jobs can be checked.
    const HANDS_ON: &[&str] = &[];

    /// `state` is `None` at the first call. It has a thread to itself, so it may block as well as await.
    fn run(
        &self,
        state: Option<Self::State>,
        cx: &Context,
    ) -> impl Future<Output = Result<Outcome<Self::State>>> + Send;

    /// Only [`Effects::repeatable`] matters to a tasklet.
    fn effects(&self) -> Effects {
        Effects::default()
    }
}

/// A step of your own code, whose calls each commit with their receipt, and so apply **exactly once**.
///
/// ```
/// use batchline::{App, Context, NoOptions, Outcome, PostgresTasklet, Result, sqlx};
///
/// struct Purge;
///
/// impl PostgresTasklet for Purge {
///     type State = ();
///
///     async fn run(&self, db: &mut sqlx::PgConnection, _: Option<()>, _: &Context) -> Result<Outcome> {
///         let some = "DELETE FROM events WHERE id IN (SELECT id FROM events WHERE expired LIMIT 1000)";
///         Ok(match sqlx::query(some).execute(db).await?.rows_affected() {
///             0 => Outcome::done(),
///             rows => Outcome::again(()).changed(rows),
///         })
///     }
/// }
///
/// let app = App::new().postgres_tasklet("purge", |_: NoOptions| Ok(Purge));
/// ```
pub trait PostgresTasklet: Send + Sync + 'static {
    /// What a call saves for the next one. `()` if it needs nothing.
    type State: Serialize + DeserializeOwned + Send;

    /// The names of the values that it may [hand on](Outcome::hand_on), so that jobs can be checked.
    const HANDS_ON: &[&str] = &[];

    /// `state` is `None` at the first call. Only what it does through `db` happens once. It must neither
    /// commit nor roll back.
    fn run(
        &self,
        db: &mut PgConnection,
        state: Option<Self::State>,
        cx: &Context,
    ) -> impl Future<Output = Result<Outcome<Self::State>>> + Send;

    /// Only [`Effects::repeatable`] matters to a tasklet.
    fn effects(&self) -> Effects {
        Effects::default()
    }
}

impl App {
    /// Adds a [`Tasklet`], which `make` builds from the job's `with`.
    pub fn tasklet<W: DeserializeOwned, T: Tasklet>(
        self,
        name: &str,
        make: impl Fn(W) -> Result<T> + Send + Sync + 'static,
    ) -> App {
        let label = name.to_owned();
        self.raw_tasklet(name, move |with| {
            let tasklet = make(with)?;
            Ok(Plain { terms: Terms { once: false, ..tasklet.effects().tasklet_terms(&label) }, tasklet })
        })
    }

    /// Adds a [`PostgresTasklet`], which `make` builds from the job's `with`. The job's `use` picks the database.
    pub fn postgres_tasklet<W: DeserializeOwned, T: PostgresTasklet>(
        mut self,
        name: &str,
        make: impl Fn(W) -> Result<T> + Send + Sync + 'static,
    ) -> App {
        let label = name.to_owned();
        offer_on_postgres(&mut self.registry.tasklets, name, move |with, database| {
            let tasklet = make(with)?;
            let lender = Lender::new(database, tasklet.effects().tasklet_terms(&label));
            Ok(Box::new(Lending { code: tasklet, lender, check_columns: |_, _| Ok(()) }) as _)
        });
        self
    }
}

/// Each call has an idempotency key of its own.
fn context_of(cx: &Cx, key: Key) -> Context {
    Context::new(&Cx { chunk: key, ..cx.clone() })
}

fn names(declared: &[&str]) -> Option<Vec<String>> {
    Some(declared.iter().map(ToString::to_string).collect())
}

struct Plain<T> {
    tasklet: T,
    terms: Terms,
}

impl<T: Tasklet> Target for Plain<T> {
    fn terms(&self) -> Terms {
        self.terms.clone()
    }

    fn makes(&self) -> Vec<Made> {
        vec![Made::Unknown]
    }
}

#[async_trait]
impl<T: Tasklet> batchline_api::Tasklet for Plain<T> {
    async fn call(&self, cx: &Cx, key: Key, state: Option<Json>) -> Result<Receipt, Failure> {
        let (state, context) = (restore(state)?, context_of(cx, key));
        let outcome = guarded_async(async { self.tasklet.run(state, &context).await }).await;
        outcome.map_err(|error| of_no_row(error.into()))?.receipt(cx, T::HANDS_ON)
    }

    fn hands_on(&self) -> Option<Vec<String>> {
        names(T::HANDS_ON)
    }
}

#[async_trait]
impl<T: PostgresTasklet> batchline_api::Tasklet for Lending<T> {
    async fn call(&self, cx: &Cx, key: Key, state: Option<Json>) -> Result<Receipt, Failure> {
        let (state, context) = (restore(state)?, &context_of(cx, key));
        let mut transaction = match self.lender.begin(cx, key).await? {
            Loan::Fresh(transaction) => transaction,
            Loan::Committed(receipt) => return Ok(*receipt),
        };
        let returned = transaction
            .lend(|db| async { Ok(guarded_async(async { self.code.run(db, state, context).await }).await?) })
            .await?;
        let receipt = transaction.take_back(returned).await.map_err(of_no_row)?.receipt(cx, T::HANDS_ON)?;
        transaction.commit(cx, &receipt).await.map(|()| receipt)
    }

    fn hands_on(&self) -> Option<Vec<String>> {
        names(T::HANDS_ON)
    }
}

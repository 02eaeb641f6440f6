//! What users' Postgres writers and tasklets share.

use arrow_schema::SchemaRef;
use batchline_api::{
    Cx, Failure, Key, Located, Made, Offer, Receipt, Rows, Setup, Target, Terms, async_trait,
};
use batchline_connectors::postgres::{Database, own::Lender};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::{Result, app::offer_using};

/// A user's code, and the database whose transactions it is lent.
pub struct Lending<T> {
    pub code: T,
    pub lender: Lender,
    /// Is given no rows.
    pub check_columns: fn(&Cx, &Rows) -> Result<(), Failure>,
}

#[async_trait]
impl<T: Send + Sync> Target for Lending<T> {
    fn terms(&self) -> Terms {
        self.lender.terms()
    }

    async fn inspect(&self, cx: &Cx, schemas: &[SchemaRef]) -> Result<Terms, Failure> {
        schemas.iter().try_for_each(|schema| (self.check_columns)(cx, &Rows::empty(schema.clone())))?;
        self.lender.inspect(cx, schemas).await
    }

    async fn rehearse(&self, cx: &Cx) -> Vec<Failure> {
        self.lender.rehearse(cx).await
    }

    fn makes(&self) -> Vec<Made> {
        vec![Made::Unknown]
    }

    async fn knows(&self, cx: &Cx, step_run: Uuid) -> Result<bool, Failure> {
        self.lender.knows(cx, step_run).await
    }

    async fn fence(&self, cx: &Cx, keys: &[Key]) -> Result<Vec<(Key, Receipt)>, Failure> {
        self.lender.fence(cx, keys).await
    }

    async fn finish(&self, cx: &Cx) -> Result<(), Failure> {
        self.lender.finish(cx).await
    }

    async fn discard(&self, cx: &Cx) -> Result<(), Failure> {
        self.lender.discard(cx).await
    }
}

/// Offers a component that works in the database which the job's `use` picks.
pub fn offer_on_postgres<W: DeserializeOwned, T: ?Sized>(
    offer: &mut Offer<T>,
    name: &str,
    make: impl Fn(W, &Database) -> Result<Box<T>> + Send + Sync + 'static,
) {
    let pick = |wanted: Option<&Located<String>>, setup: &Setup<'_>| setup.resources.get::<Database>(wanted);
    offer_using(offer, name, pick, move |with, database| make(with, &database));
}

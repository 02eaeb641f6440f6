//! Every statement that touches the repository. Each is named for its transition. One that matches by id
//! alone relies on the lock that a `Change` holds.

pub mod attempts;
pub mod cleanups;
mod connect;
pub mod dashboard;
pub mod executions;
pub mod history;
pub mod holds;
pub mod instances;
pub mod limits;
pub mod outbox;
pub mod plan;
pub mod rejects;
pub mod schedules;
pub mod sign_ins;
pub mod steps;
pub mod survey;
pub mod tasks;
pub mod workers;

use std::ops::{Deref, DerefMut};

pub use connect::{Lock, Repository, Transaction, apart, hold_scope, lock, make_durable, unless_silent};
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{
    Decode, Encode, Postgres, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgTypeInfo, PgValueRef},
};

pub type Db = sqlx::PgConnection;

/// A path of cut numbers from the step down. Sorts in input order.
pub type Position = Vec<i64>;

/// A value stored as JSON text.
#[derive(Clone, Debug, Default)]
pub struct Doc<T>(pub T);

impl<T> Deref for Doc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Doc<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// sqlx's derive gives a type by name, which each new connection would then look up in the catalog.
macro_rules! stored_as_text {
    ($name:ty $(, $parameter:ident)?) => {
        impl<$($parameter)?> Type<Postgres> for $name {
            fn type_info() -> PgTypeInfo {
                <String as Type<Postgres>>::type_info()
            }
        }
    };
}

stored_as_text!(Doc<T>, T);
stored_as_text!(crate::phase::Phase);
stored_as_text!(tasks::Kind);

impl<T: Serialize> Encode<'_, Postgres> for Doc<T> {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        <String as Encode<Postgres>>::encode(serde_json::to_string(&self.0)?, buffer)
    }
}

impl<T: DeserializeOwned> Decode<'_, Postgres> for Doc<T> {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        Ok(Doc(serde_json::from_str(value.as_str()?)?))
    }
}

/// Postgres text holds no NUL, and a message may quote one.
pub fn storable(text: &str) -> String {
    text.replace('\0', "\\0")
}

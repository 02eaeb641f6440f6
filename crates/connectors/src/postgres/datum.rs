//! Values as the server holds them. sqlx binds and returns only binary forms, so the server itself turns
//! text into those and back, which works for every type.

use batchline_api::{Type, Value};
use serde::{Deserialize, Serialize};
use sqlx::{
    Arguments, Column, Encode, Postgres, Row, ValueRef,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgArguments, PgColumn, PgRow, PgTypeInfo, types::Oid},
};

use super::{session::Session, syntax::unrounded};

const TEXT: u32 = 25;
const RECORD: u32 = 2249;
const VOID: u32 = 2278;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Datum {
    oid: u32,
    pub bytes: Option<Vec<u8>>,
}

impl sqlx::Type<Postgres> for Datum {
    fn type_info() -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(TEXT))
    }
}

impl Encode<'_, Postgres> for Datum {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        buffer.extend_from_slice(self.bytes.as_deref().unwrap_or_default());
        Ok(if self.bytes.is_some() { IsNull::No } else { IsNull::Yes })
    }

    fn produces(&self) -> Option<PgTypeInfo> {
        Some(self.sql_type())
    }
}

impl Datum {
    pub fn new(oid: u32, bytes: Vec<u8>) -> Datum {
        Datum { oid, bytes: Some(bytes) }
    }

    pub fn text_of(value: &Value) -> Datum {
        Datum { oid: TEXT, bytes: value.text.clone().map(String::into_bytes) }
    }

    pub fn null(column: &PgColumn) -> Datum {
        Datum { oid: column.type_info().oid().map_or(TEXT, |oid| oid.0), bytes: None }
    }

    pub fn read(row: &PgRow, column: &PgColumn) -> sqlx::Result<Datum> {
        let (value, null) = (row.try_get_raw(column.ordinal())?, Datum::null(column));
        // The server cannot be sent these two types.
        if matches!(null.oid, RECORD | VOID) {
            return Ok(Datum { oid: TEXT, bytes: None });
        }
        let bytes = (!value.is_null()).then(|| value.as_bytes().map(<[u8]>::to_vec));
        Ok(Datum { bytes: bytes.transpose().map_err(sqlx::Error::Decode)?, ..null })
    }

    pub fn sql_type(&self) -> PgTypeInfo {
        PgTypeInfo::with_oid(Oid(self.oid))
    }
}

pub fn arguments<'a>(data: impl IntoIterator<Item = &'a Datum>) -> sqlx::Result<PgArguments> {
    let mut arguments = PgArguments::default();
    data.into_iter().try_for_each(|datum| arguments.add(datum)).map_err(sqlx::Error::Encode)?;
    Ok(arguments)
}

/// Selects `items`, in which `$1` and so on are `data`.
async fn select(session: &mut Session, items: Vec<String>, data: &[Datum]) -> sqlx::Result<PgRow> {
    let rows = session.query(&format!("SELECT {}", items.join(", ")), arguments(data)?).await?;
    rows.into_iter().next().ok_or(sqlx::Error::RowNotFound)
}

pub async fn from_values(session: &mut Session, values: &[&Value]) -> sqlx::Result<Vec<Datum>> {
    if values.is_empty() {
        return Ok(Vec::new());
    }
    let texts: Vec<_> = values.iter().copied().map(Datum::text_of).collect();
    let casts =
        values.iter().zip(1..).map(|(value, number)| format!("${number}::{}", unrounded(value.ty))).collect();
    let row = select(session, casts, &texts).await?;
    row.columns().iter().map(|column| Datum::read(&row, column)).collect()
}

/// The session must print as a new one does: in ISO style and UTC.
pub async fn to_values(session: &mut Session, data: &[Datum]) -> sqlx::Result<Vec<Value>> {
    if data.is_empty() {
        return Ok(Vec::new());
    }
    let items = (1..=data.len()).map(|number| format!("ARRAY[pg_typeof(${number})::text, ${number}::text]"));
    let row = select(session, items.collect(), data).await?;
    let value = |index| {
        let [ty, text]: [Option<String>; 2] = row.try_get(index)?;
        Ok(Value { ty: ty.and_then(|name| name.parse().ok()).unwrap_or(Type::Text), text })
    };
    (0..data.len()).map(value).collect()
}

//! How each [`Type`] is held in Arrow.

use std::collections::BTreeSet;

use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field, TimeUnit::Microsecond};
use batchline_values::spelling::Spelling;

use crate::{Failure, Result, Type};

const NUMERIC_KEY: &str = "batchline.numeric";
const SPELLING_KEY: &str = "batchline.spelling";
const KEY_PART_KEY: &str = "batchline.key";

/// An array with its type, since Arrow alone cannot tell `numeric` from `text`.
#[derive(Clone, Debug)]
pub struct Column {
    pub ty: Type,
    pub array: ArrayRef,
}

impl Column {
    pub fn field(name: &str, ty: Type) -> Field {
        let field = Field::new(name, arrow_type(ty), true);
        if ty == Type::Numeric { with_metadata(field, NUMERIC_KEY, String::new()) } else { field }
    }
}

fn with_metadata(mut field: Field, key: &str, value: String) -> Field {
    field.metadata_mut().insert(key.to_owned(), value);
    field
}

pub fn arrow_type(ty: Type) -> DataType {
    match ty {
        Type::Text | Type::Numeric => DataType::Utf8,
        Type::Boolean => DataType::Boolean,
        Type::SmallInt => DataType::Int16,
        Type::Integer => DataType::Int32,
        Type::BigInt => DataType::Int64,
        Type::Real => DataType::Float32,
        Type::Double => DataType::Float64,
        Type::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
        Type::Date => DataType::Date32,
        Type::Time => DataType::Time64(Microsecond),
        Type::Timestamp => DataType::Timestamp(Microsecond, None),
        Type::Timestamptz => DataType::Timestamp(Microsecond, Some("+00:00".into())),
    }
}

pub fn type_of(field: &Field) -> Result<Type> {
    Ok(match *field.data_type() {
        DataType::Utf8 if field.metadata().contains_key(NUMERIC_KEY) => Type::Numeric,
        DataType::Utf8 => Type::Text,
        DataType::Boolean => Type::Boolean,
        DataType::Int16 => Type::SmallInt,
        DataType::Int32 => Type::Integer,
        DataType::Int64 => Type::BigInt,
        DataType::Float32 => Type::Real,
        DataType::Float64 => Type::Double,
        DataType::Decimal128(precision, scale @ 0..) => Type::Decimal { precision, scale: scale as u8 },
        DataType::Date32 => Type::Date,
        DataType::Time64(Microsecond) => Type::Time,
        DataType::Timestamp(Microsecond, None) => Type::Timestamp,
        DataType::Timestamp(Microsecond, Some(_)) => Type::Timestamptz,
        ref other => {
            return Err(Failure::fatal(format!(
                "column `{}` has the unsupported type {other}",
                field.name()
            )));
        }
    })
}

/// Marks a text column with how its file spells values, for whoever converts it later.
pub fn with_spelling(field: Field, spelling: &Spelling) -> Field {
    with_metadata(field, SPELLING_KEY, serde_json::json!(spelling).to_string())
}

pub fn spelling_of(field: &Field) -> Spelling {
    field.metadata().get(SPELLING_KEY).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// Marks a column as part number `part` of a key with `parts` columns, which no two rows of the whole input share.
pub fn with_key_part(field: Field, part: usize, parts: usize) -> Field {
    with_metadata(field, KEY_PART_KEY, format!("{part}/{parts}"))
}

/// Whether these columns, as they stand, include the whole of the input's own unique key.
pub fn is_unique_on<'a>(fields: impl IntoIterator<Item = &'a Field>) -> bool {
    let marks: BTreeSet<_> = fields.into_iter().filter_map(|it| it.metadata().get(KEY_PART_KEY)).collect();
    marks
        .first()
        .and_then(|mark| mark.split_once('/'))
        .is_some_and(|(_, parts)| parts.parse() == Ok(marks.len()))
}

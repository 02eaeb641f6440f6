//! What a field's Rust type means for its column.

use batchline_api::Type;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// Holds the values of this type, or some of them.
    Typed(Type),
    /// A whole number that `bigint` may not hold.
    WideInteger,
    /// `rust_decimal`'s, which would round a longer number without a word.
    ShortDecimal,
    /// A variant's name, or JSON for one that holds values.
    Enum,
    /// Always JSON text.
    Json,
    /// Takes what it is given, as an untagged enum does.
    Any,
}

impl Form {
    /// Serde has no decimals or dates. The types that stand for them are known by what they say they expect.
    pub fn of_known(expecting: &str) -> Option<Form> {
        Some(match expecting {
            "a Decimal type representing a fixed-point number" => Form::ShortDecimal,
            "a number or formatted decimal string" => Form::Typed(Type::Numeric),
            "a date string" | "a formatted date string" => Form::Typed(Type::Date),
            "a time string" | "a formatted time string" => Form::Typed(Type::Time),
            "a datetime string" | "a formatted date and time string" => Form::Typed(Type::Timestamp),
            "a timestamp string" | "an RFC 3339 formatted date and time string" => {
                Form::Typed(Type::Timestamptz)
            }
            "any valid JSON value" => Form::Json,
            _ => return None,
        })
    }

    /// Of the column that such a field makes.
    pub fn column_type(self) -> Type {
        match self {
            Form::Typed(ty) => ty,
            Form::WideInteger | Form::ShortDecimal => Type::Numeric,
            Form::Enum | Form::Json | Form::Any => Type::Text,
        }
    }
}

//! How a column's values are sent to the server.

use batchline_api::{Type, values::number::DECIMAL_DIGITS_MAX};

use super::table::Attribute;

/// The server stores a length or a precision with this added.
const TYPMOD_BIAS: i32 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// Any of our own types but text.
    Typed(Type),
    /// The binary form is the text: strings, `json` and enums.
    Text {
        chars_max: Option<usize>,
    },
    Jsonb,
    Uuid,
    /// Only the server can read it, so it takes a text COPY.
    Other(Dates),
}

/// Whether a type that only the server reads has dates or times inside.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dates {
    None,
    /// An array or range of this type.
    All(Type),
    /// Among other things, as in a composite type.
    Some,
}

/// Our type for a name in the catalog.
pub fn type_named(name: &str) -> Option<Type> {
    name.parse().ok().filter(|&ty| ty != Type::Text)
}

impl Form {
    pub fn of(column: &Attribute) -> Form {
        Form::named(&column.base, column.typmod).unwrap_or_else(|| Form::Other(dates(&column.parts)))
    }

    /// `None` for a type that only the server reads.
    pub fn named(base: &str, typmod: i32) -> Option<Form> {
        let modifier = typmod.checked_sub(TYPMOD_BIAS).filter(|&modifier| modifier >= 0);
        Some(match base {
            "text" | "json" | "enum" => Form::Text { chars_max: None },
            "varchar" | "bpchar" => Form::Text { chars_max: modifier.map(|chars| chars as usize) },
            "jsonb" => Form::Jsonb,
            "uuid" => Form::Uuid,
            "numeric" => Form::Typed(modifier.and_then(decimal).unwrap_or(Type::Numeric)),
            name => Form::Typed(type_named(name)?),
        })
    }

    /// Text goes anywhere, and other types where Postgres has an assignment cast.
    pub fn accepts(self, source: Type, column: &Attribute) -> bool {
        use Type::{Date, Time, Timestamp, Timestamptz};
        let by_cast = match (source, self) {
            (Date | Timestamp | Timestamptz, Form::Typed(Date | Timestamp | Timestamptz)) => true,
            (Timestamp | Timestamptz, Form::Typed(Time)) => true,
            (_, Form::Typed(target)) => source == target || source.is_number() && target.is_number(),
            (Time, _) => matches!(column.base.as_str(), "interval" | "timetz"),
            _ if column.base == "oid" => source.is_integer(),
            _ => column.base == "money" && source.is_number() && !source.is_float(),
        };
        source == Type::Text || column.textual || by_cast
    }
}

fn decimal(modifier: i32) -> Option<Type> {
    let (precision, scale) = (u8::try_from(modifier >> 16).ok()?, u8::try_from(modifier & 0xffff).ok()?);
    (precision <= DECIMAL_DIGITS_MAX && scale <= precision).then_some(Type::Decimal { precision, scale })
}

fn dates(parts: &[String]) -> Dates {
    let is_temporal =
        |name: &&String| matches!(name.as_str(), "date" | "time" | "timetz" | "timestamp" | "timestamptz");
    match parts.iter().find(is_temporal) {
        None => Dates::None,
        Some(_) if parts.iter().any(|name| name == "record") => Dates::Some,
        Some(name) => type_named(name).map_or(Dates::Some, Dates::All),
    }
}

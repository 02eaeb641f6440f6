use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::number::DECIMAL_DIGITS_MAX;

/// The type of a column or a bound value, named as Postgres names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Type {
    Text,
    Boolean,
    SmallInt,
    Integer,
    BigInt,
    Real,
    Double,
    /// `numeric(precision, scale)`, held as a scaled integer.
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// `numeric` with no stated precision, held as checked text so that every digit survives.
    Numeric,
    Date,
    Time,
    Timestamp,
    Timestamptz,
}

/// The first name of each type is the one that is printed.
const NAMES: [(Type, &[&str]); 12] = [
    (Type::Text, &["text", "varchar", "character varying"]),
    (Type::Boolean, &["boolean", "bool"]),
    (Type::SmallInt, &["smallint", "int2"]),
    (Type::Integer, &["integer", "int", "int4"]),
    (Type::BigInt, &["bigint", "int8"]),
    (Type::Real, &["real", "float4"]),
    (Type::Double, &["double precision", "float8", "float"]),
    (Type::Numeric, &["numeric", "decimal"]),
    (Type::Date, &["date"]),
    (Type::Time, &["time", "time without time zone"]),
    (Type::Timestamp, &["timestamp", "timestamp without time zone"]),
    (Type::Timestamptz, &["timestamptz", "timestamp with time zone"]),
];

impl Type {
    /// Each type's names, of which the first is the usual one.
    pub fn names() -> impl Iterator<Item = &'static [&'static str]> {
        NAMES.iter().map(|(_, names)| *names)
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Type::SmallInt | Type::Integer | Type::BigInt)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Type::Real | Type::Double)
    }

    pub fn is_number(self) -> bool {
        self.is_integer() || self.is_float() || matches!(self, Type::Decimal { .. } | Type::Numeric)
    }

    fn decimal(arguments: &str) -> Option<Type> {
        let (precision, scale) = arguments.split_once(',').unwrap_or((arguments, "0"));
        let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
        let fits = (1..=DECIMAL_DIGITS_MAX).contains(&precision) && scale <= precision;
        fits.then_some(Type::Decimal { precision, scale })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Type::Decimal { precision, scale } => write!(f, "numeric({precision},{scale})"),
            _ => f.write_str(NAMES.iter().find(|(ty, _)| ty == self).map_or("", |(_, names)| names[0])),
        }
    }
}

impl FromStr for Type {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase();
        if let Some((head, rest)) = name.split_once('(')
            && matches!(head.trim_end(), "numeric" | "decimal")
        {
            return rest.strip_suffix(')').and_then(Type::decimal).ok_or_else(|| {
                format!(
                    "`{text}` is not a valid type: write \"numeric(12,2)\", in quotes, with at most \
                     {DECIMAL_DIGITS_MAX} digits, or plain numeric for more"
                )
            });
        }
        NAMES.iter().find(|(_, names)| names.contains(&name.as_str())).map(|(ty, _)| *ty).ok_or_else(|| {
            let known: Vec<_> = NAMES.iter().map(|(_, names)| names[0]).collect();
            format!("unknown type `{text}`: use one of {}, numeric(p,s)", known.join(", "))
        })
    }
}

impl TryFrom<String> for Type {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Type> for String {
    fn from(ty: Type) -> String {
        ty.to_string()
    }
}

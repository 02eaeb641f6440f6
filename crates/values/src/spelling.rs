//! The ways, beyond Postgres's own, in which people write values in files.

mod dates;
mod numbers;

use serde::{Deserialize, Serialize};

use crate::{Type, Zone};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DecimalMark {
    #[serde(rename = ".")]
    Point,
    #[serde(rename = ",")]
    Comma,
}

impl DecimalMark {
    fn as_char(self) -> char {
        match self {
            DecimalMark::Point => '.',
            DecimalMark::Comma => ',',
        }
    }
}

/// What is known of how a text column spells its values. It travels with the column, since the writer
/// may be the first to learn the column's type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spelling {
    /// The column's name in its file, for advice.
    pub column: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decimal: Option<DecimalMark>,
    /// The file is divided by semicolons, as is usual where `1.234` is over a thousand.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub semicolons: bool,
    /// The only form that a date or time may take, in strftime's codes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
}

fn is_temporal(ty: Type) -> bool {
    matches!(ty, Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz)
}

impl Spelling {
    /// Whether a text that the strict parser accepts for `ty` can be taken as it stands.
    pub fn trusts_strict(&self, ty: Type) -> bool {
        if ty.is_number() && !ty.is_integer() {
            self.decimal.map_or(!self.semicolons, |mark| mark == DecimalMark::Point)
        } else {
            !is_temporal(ty) || self.format.is_none()
        }
    }

    /// Rewrites `text` for the strict parser, or gives `None` for a null. An error is the rest of a
    /// sentence that begins with the value.
    pub fn respell(&self, text: &str, ty: Type, zone: &Zone) -> Result<Option<String>, String> {
        let trimmed = text.trim();
        let respelled = match &self.format {
            _ if ty == Type::Text => text.to_owned(),
            _ if trimmed.is_empty() => return Ok(None),
            _ if ty.is_number() => numbers::respell(trimmed, ty, self)?,
            _ if !is_temporal(ty) => trimmed.to_owned(),
            Some(format) => dates::respell_by_format(trimmed, format, ty, zone)?,
            None => dates::respell(trimmed, ty, zone, &self.column)?,
        };
        Ok(Some(respelled))
    }

    /// Says why `format` could never give a value of `ty`.
    pub fn check_format(format: &str, ty: Type) -> Result<(), String> {
        if is_temporal(ty) {
            dates::check_format(format, ty)
        } else {
            Err(format!("`format` is for dates and times, and this column is {ty}"))
        }
    }
}

use std::{cmp::Ordering, collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{Misfit, Parsed, Type, Zone, number, parse_boolean, time};

/// Bound values by name: `day` for a parameter, `load.read` for what a step hands on.
pub type Values = BTreeMap<String, Value>;

/// One typed value, held as the text that Postgres would print for it, or null.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Value {
    #[serde(rename = "type")]
    pub ty: Type,
    pub text: Option<String>,
}

impl Value {
    pub fn null(ty: Type) -> Value {
        Value { ty, text: None }
    }

    pub fn text(text: impl Into<String>) -> Value {
        Value { ty: Type::Text, text: Some(text.into()) }
    }

    pub fn count(count: u64) -> Value {
        Value { ty: Type::BigInt, text: Some(count.to_string()) }
    }

    /// Checks `text` and respells it. An instant is read in `zone` and kept in UTC.
    pub fn parse(text: &str, ty: Type, zone: &Zone) -> Parsed<Value> {
        let mut out = String::new();
        match ty {
            Type::Text if text.contains('\0') => return Err(Misfit::Syntax),
            Type::Text => out.push_str(text),
            Type::Boolean => out = parse_boolean(text)?.to_string(),
            Type::SmallInt => out = number::parse_integer::<i16>(text)?.to_string(),
            Type::Integer => out = number::parse_integer::<i32>(text)?.to_string(),
            Type::BigInt => out = number::parse_integer::<i64>(text)?.to_string(),
            Type::Real => number::write_float(&mut out, number::parse_float::<f32>(text)?),
            Type::Double => number::write_float(&mut out, number::parse_float::<f64>(text)?),
            Type::Decimal { precision, scale } => {
                number::write_decimal(&mut out, number::parse_decimal(text, precision, scale)?, scale);
            }
            Type::Numeric => number::write_numeric(&mut out, &number::parse_numeric(text)?),
            Type::Date => time::write_date(&mut out, time::parse_date(text)?)?,
            Type::Time => time::write_time(&mut out, time::parse_time(text)?),
            Type::Timestamp => time::write_timestamp(&mut out, time::parse_timestamp(text)?)?,
            Type::Timestamptz => {
                time::write_timestamptz(&mut out, time::parse_timestamptz(text, zone)?, &Zone::default())?;
            }
        }
        Ok(Value { ty, text: Some(out) })
    }

    /// The exact sum of two numbers, passing over a null as SQL's `sum` does.
    pub fn plus(&self, other: &Value) -> Parsed<Value> {
        let (Some(left), Some(right)) = (&self.text, &other.text) else {
            return Ok(if self.text.is_some() { self.clone() } else { other.clone() });
        };
        // A sum may have more digits than any value that is read.
        let parse = |text: &str| text.parse::<bigdecimal::BigDecimal>().map_err(|_| Misfit::Syntax);
        let (left, right) = (parse(left)?, parse(right)?);
        let scale = left.fractional_digit_count().max(right.fractional_digit_count());
        let mut sum = String::new();
        number::write_numeric(&mut sum, &(left + right).with_scale(scale));
        Ok(Value { ty: self.ty, text: Some(sum) })
    }

    /// Orders two values of one type, text by its bytes. `None` if either is null.
    pub fn compare(&self, other: &Value) -> Option<Ordering> {
        let (left, right) = (self.text.as_deref()?, other.text.as_deref()?);
        Some(match self.ty {
            Type::Real | Type::Double => left.parse::<f64>().ok()?.total_cmp(&right.parse().ok()?),
            // Ties go by spelling, so that 1.0 and 1.00 give one winner in any order.
            ty if ty.is_number() => {
                (number::parse_numeric(left).ok()?, left).cmp(&(number::parse_numeric(right).ok()?, right))
            }
            Type::Timestamptz => {
                let instant = |text| time::parse_timestamptz(text, &Zone::default()).ok();
                instant(left)?.cmp(&instant(right)?)
            }
            _ => left.cmp(right),
        })
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text.as_deref().unwrap_or("null"))
    }
}

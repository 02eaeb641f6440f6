//! Values of Arrow columns as BSON bytes.

use arrow_array::{
    Array, BooleanArray, StringArray,
    cast::AsArray,
    types::{
        Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
        Time64MicrosecondType, TimestampMicrosecondType,
    },
};
use arrow_buffer::NullBuffer;
use batchline_api::{
    Column, Type, Zone, quote,
    values::{number, time},
};
use bson::{Decimal128, Document, spec::ElementType};

use super::json::{parse_json, too_fine};

const DECIMAL_DIGITS: usize = 34;
const INFINITE: &str = "MongoDB has no date for infinity";
const DECIMAL_BIAS: u128 = 6176;

/// What reads one column.
pub struct Cells<'a> {
    nulls: Option<&'a NullBuffer>,
    values: Values<'a>,
}

enum Values<'a> {
    Text(&'a StringArray),
    Json {
        texts: &'a StringArray,
        truncate: bool,
    },
    Numeric(&'a StringArray),
    Boolean(&'a BooleanArray),
    SmallInt(&'a [i16]),
    Integer(&'a [i32]),
    BigInt(&'a [i64]),
    Real(&'a [f32]),
    Double(&'a [f64]),
    Decimal(&'a [i128], u8),
    Date(&'a [i32]),
    Time(&'a [i64]),
    /// `zone` is given for clock times.
    Instant {
        micros: &'a [i64],
        zone: Option<&'a Zone>,
        truncate: bool,
    },
}

impl<'a> Cells<'a> {
    pub fn new(Column { ty, array }: &'a Column, zone: &'a Zone, truncate: bool) -> Cells<'a> {
        let values = match *ty {
            Type::Text => Values::Text(array.as_string()),
            Type::Numeric => Values::Numeric(array.as_string()),
            Type::Boolean => Values::Boolean(array.as_boolean()),
            Type::SmallInt => Values::SmallInt(array.as_primitive::<Int16Type>().values()),
            Type::Integer => Values::Integer(array.as_primitive::<Int32Type>().values()),
            Type::BigInt => Values::BigInt(array.as_primitive::<Int64Type>().values()),
            Type::Real => Values::Real(array.as_primitive::<Float32Type>().values()),
            Type::Double => Values::Double(array.as_primitive::<Float64Type>().values()),
            Type::Decimal { scale, .. } => {
                Values::Decimal(array.as_primitive::<Decimal128Type>().values(), scale)
            }
            Type::Date => Values::Date(array.as_primitive::<Date32Type>().values()),
            Type::Time => Values::Time(array.as_primitive::<Time64MicrosecondType>().values()),
            Type::Timestamp | Type::Timestamptz => Values::Instant {
                micros: array.as_primitive::<TimestampMicrosecondType>().values(),
                zone: (*ty == Type::Timestamp).then_some(zone),
                truncate,
            },
        };
        Cells { nulls: array.nulls(), values }
    }

    /// For a text column that holds Extended JSON.
    pub fn json(texts: &'a StringArray, truncate: bool) -> Cells<'a> {
        Cells { nulls: texts.nulls(), values: Values::Json { texts, truncate } }
    }

    pub fn is_null(&self, row: usize) -> bool {
        self.nulls.is_some_and(|nulls| nulls.is_null(row))
    }

    /// Appends a field, or says why the value cannot be stored.
    #[inline]
    pub fn put(&self, out: &mut Vec<u8>, name: &str, row: usize) -> Result<(), String> {
        let mut fixed = |ty, bytes: &[u8]| {
            put_name(out, ty, name);
            out.extend_from_slice(bytes);
        };
        match self.values {
            _ if self.is_null(row) => fixed(ElementType::Null, &[]),
            Values::Text(texts) => put_text(out, name, texts.value(row)),
            Values::Json { texts, truncate } => {
                put_fields(out, &bson::doc! { name: parse_json(texts.value(row), truncate)? })?
            }
            Values::Numeric(texts) => fixed(ElementType::Decimal128, &numeric(texts.value(row))?),
            Values::Boolean(values) => fixed(ElementType::Boolean, &[values.value(row).into()]),
            Values::SmallInt(values) => fixed(ElementType::Int32, &i32::from(values[row]).to_le_bytes()),
            Values::Integer(values) => fixed(ElementType::Int32, &values[row].to_le_bytes()),
            Values::BigInt(values) => fixed(ElementType::Int64, &values[row].to_le_bytes()),
            Values::Real(values) => fixed(ElementType::Double, &f64::from(values[row]).to_le_bytes()),
            Values::Double(values) => fixed(ElementType::Double, &values[row].to_le_bytes()),
            Values::Decimal(values, scale) => fixed(ElementType::Decimal128, &decimal(values[row], scale)?),
            Values::Date(days) if matches!(days[row], i32::MIN | i32::MAX) => return Err(INFINITE.to_owned()),
            Values::Instant { micros, .. } if matches!(micros[row], i64::MIN | i64::MAX) => {
                return Err(INFINITE.to_owned());
            }
            Values::Date(days) => {
                fixed(ElementType::DateTime, &(i64::from(days[row]) * 86_400_000).to_le_bytes())
            }
            Values::Time(micros) => {
                let mut text = String::new();
                time::write_time(&mut text, micros[row]);
                put_text(out, name, &text);
            }
            Values::Instant { micros, zone, truncate } => {
                fixed(ElementType::DateTime, &millis(micros[row], zone, truncate)?.to_le_bytes());
            }
        }
        Ok(())
    }

    /// A number that equal keys share and that rises with the key, for the types that have one.
    pub fn rank(&self, row: usize) -> Option<i64> {
        match self.values {
            Values::SmallInt(values) => Some(values[row].into()),
            Values::Integer(values) | Values::Date(values) => Some(values[row].into()),
            Values::BigInt(values) => Some(values[row]),
            _ => None,
        }
    }
}

fn millis(micros: i64, zone: Option<&Zone>, truncate: bool) -> Result<i64, String> {
    let instant = zone.map_or(Ok(micros), |zone| zone.instant_of(micros));
    let instant = instant.map_err(|misfit| format!("the value {}", misfit.describe(Type::Timestamptz)))?;
    if truncate || instant % 1000 == 0 {
        return Ok(instant.div_euclid(1000));
    }
    let mut text = String::new();
    let _ = time::write_timestamptz(&mut text, instant, &Zone::default());
    Err(too_fine(&quote(&text)))
}

fn decimal(scaled: i128, scale: u8) -> Result<[u8; 16], String> {
    let (sign, digits) = (u128::from(scaled < 0), scaled.unsigned_abs());
    if digits >= number::POWERS_OF_TEN[DECIMAL_DIGITS].unsigned_abs() {
        let mut text = String::new();
        number::write_decimal(&mut text, scaled, scale);
        return Err(too_many_digits(&text));
    }
    Ok((sign << 127 | (DECIMAL_BIAS - u128::from(scale)) << 113 | digits).to_le_bytes())
}

/// The library would drop zeros from the end to make a number fit, and so change its scale.
fn numeric(text: &str) -> Result<[u8; 16], String> {
    let digits = text.bytes().filter(u8::is_ascii_digit).skip_while(|digit| *digit == b'0').count();
    let parsed = text.parse::<Decimal128>().ok().filter(|_| digits <= DECIMAL_DIGITS);
    parsed.map(|number| number.bytes()).ok_or_else(|| too_many_digits(text))
}

fn too_many_digits(text: &str) -> String {
    format!("{} has more than the {DECIMAL_DIGITS} digits that MongoDB's decimals hold", quote(text))
}

#[inline]
pub fn put_name(out: &mut Vec<u8>, ty: ElementType, name: &str) {
    out.push(ty as u8);
    out.extend_from_slice(name.as_bytes());
    out.push(0);
}

#[inline]
fn put_text(out: &mut Vec<u8>, name: &str, text: &str) {
    put_name(out, ElementType::String, name);
    out.extend_from_slice(&(text.len() as u32 + 1).to_le_bytes());
    out.extend_from_slice(text.as_bytes());
    out.push(0);
}

/// Appends the fields of a document, without its frame.
pub fn put_fields(out: &mut Vec<u8>, document: &Document) -> Result<(), String> {
    let bytes = document.to_vec().map_err(|error| error.to_string())?;
    out.extend_from_slice(&bytes[4..bytes.len() - 1]);
    Ok(())
}

/// Appends a document whose fields `fill` appends.
#[inline]
pub fn framed<T>(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let start = out.len();
    out.extend_from_slice(&[0; 4]);
    let filled = fill(out);
    out.push(0);
    let length = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
    filled
}

pub fn nested<T>(out: &mut Vec<u8>, name: &str, fill: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    put_name(out, ElementType::EmbeddedDocument, name);
    framed(out, fill)
}

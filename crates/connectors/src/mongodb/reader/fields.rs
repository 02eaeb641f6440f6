//! From documents to columns of text, which `decode` then types. So a rejected row can be corrected and replayed.

use std::fmt::Write;

use batchline_api::{
    Failure, Node, Result, Type, Value, Zone,
    values::time::{self, MICROS_PER_DAY},
};
use bson::{Bson, RawBsonRef, RawDocument, spec::BinarySubtype};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::mongodb::steps;

/// One column, and where its values are.
pub struct Field {
    pub name: String,
    /// Empty for the whole document.
    pub path: Vec<String>,
    /// `None` for Extended JSON.
    pub ty: Option<Type>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Declared {
    /// The type of the column, or `json`.
    #[serde(rename = "type")]
    ty: String,
    /// The field, with dots between its levels. Default: the column's name.
    path: Option<String>,
}

impl Field {
    pub fn parse(name: &str, node: &Node) -> Result<Field> {
        let Declared { ty, path } = match node.text() {
            Some(ty) => Declared { ty: ty.to_owned(), path: None },
            None => node.read()?,
        };
        let ty = (ty != "json").then(|| ty.parse()).transpose();
        let ty = ty.map_err(|reason| Failure::invalid(format!("{reason}, or json")))?;
        let path = steps(path.as_deref().unwrap_or(name))?.into_iter().map(str::to_owned).collect();
        Ok(Field { name: name.to_owned(), path, ty })
    }

    /// What a job with no `columns` gets.
    pub fn whole() -> Vec<Field> {
        let json = |name: &str, path| Field { name: name.to_owned(), path, ty: None };
        vec![json("_id", vec!["_id".to_owned()]), json("document", Vec::new())]
    }

    /// Appends the value's text and gives true, or gives false for null.
    pub fn render(&self, out: &mut String, document: &RawDocument, zone: &Zone) -> Result<bool, String> {
        match (self.find(document)?, self.ty) {
            // Null is an id like any other.
            (RawBsonRef::Null, None) if self.path == ["_id"] => out.push_str("null"),
            (RawBsonRef::Null | RawBsonRef::Undefined, _) => return Ok(false),
            (value, None) => out.push_str(&to_json(value)?),
            (value, Some(ty)) => render(out, value, ty, zone)?,
        }
        Ok(true)
    }

    fn find<'a>(&self, document: &'a RawDocument) -> Result<RawBsonRef<'a>, String> {
        self.path.iter().try_fold(RawBsonRef::Document(document), |value, step| {
            let found = match value {
                RawBsonRef::Document(document) => document.get(step),
                RawBsonRef::Array(items) if let Ok(index) = step.parse() => items.get(index),
                RawBsonRef::Null => Ok(None),
                other => return Err(format!("found {} where `{step}` should be within", describe(other))),
            };
            Ok(found.map_err(|error| error.to_string())?.unwrap_or(RawBsonRef::Null))
        })
    }
}

fn describe(value: RawBsonRef<'_>) -> String {
    format!("a value of BSON type {:?}", value.element_type())
}

/// The canonical form, which keeps every type.
pub fn to_json(value: RawBsonRef<'_>) -> Result<String, String> {
    Ok(Bson::try_from(value).map_err(|error| error.to_string())?.into_canonical_extjson().to_string())
}

fn render(out: &mut String, value: RawBsonRef<'_>, ty: Type, zone: &Zone) -> Result<(), String> {
    let (is_text, takes_number) = (ty == Type::Text, ty == Type::Text || ty.is_number());
    let _ = match value {
        RawBsonRef::String(text) | RawBsonRef::Symbol(text) => out.write_str(text),
        RawBsonRef::Boolean(value) if is_text || ty == Type::Boolean => write!(out, "{value}"),
        RawBsonRef::Int32(number) if takes_number => write!(out, "{}", whole(number.into(), ty)?),
        RawBsonRef::Int64(number) if takes_number => write!(out, "{}", whole(number, ty)?),
        // The shortest digits of a large double are not its value.
        RawBsonRef::Double(number) if ty.is_integer() && number.fract() == 0.0 => write!(out, "{number:.0}"),
        RawBsonRef::Double(number) if takes_number => write!(out, "{number}"),
        RawBsonRef::Decimal128(number) if takes_number => {
            let mut text = number.to_string();
            if ty.is_integer()
                && let Ok(Value { text: Some(plain), .. }) = Value::parse(&text, Type::Numeric, zone)
            {
                text = plain;
            }
            let is_padded = |(_, zeros): &(&str, &str)| ty.is_integer() && zeros.bytes().all(|it| it == b'0');
            out.write_str(text.split_once('.').filter(is_padded).map_or(&text, |(whole, _)| whole))
        }
        RawBsonRef::ObjectId(id) if is_text => write!(out, "{id}"),
        RawBsonRef::Binary(binary)
            if is_text
                && binary.subtype == BinarySubtype::Uuid
                && let Ok(id) = uuid::Uuid::from_slice(binary.bytes) =>
        {
            write!(out, "{id}")
        }
        RawBsonRef::DateTime(at)
            if is_text || matches!(ty, Type::Date | Type::Timestamp | Type::Timestamptz) =>
        {
            return instant(out, at.timestamp_millis(), ty, zone);
        }
        _ => return Err(format!("{} cannot be read as {ty}; the type `json` takes any", describe(value))),
    };
    Ok(())
}

fn whole(number: i64, ty: Type) -> Result<i64, String> {
    let held = match ty {
        Type::Real => number as f32 as i128,
        Type::Double => number as f64 as i128,
        _ => number.into(),
    };
    if held == number.into() { Ok(number) } else { Err(format!("{number} would lose digits as {ty}")) }
}

fn instant(out: &mut String, millis: i64, ty: Type, zone: &Zone) -> Result<(), String> {
    let out_of_range = || format!("the date {millis} ms from 1970 is out of range for {ty}");
    let micros =
        millis.checked_mul(1000).filter(|it| time::civil_datetime(*it).is_ok()).ok_or_else(out_of_range)?;
    let written = match ty {
        Type::Date if micros % MICROS_PER_DAY != 0 => {
            return Err("the date has a time of day in UTC; read it as timestamptz".to_owned());
        }
        Type::Date => time::write_date(out, (micros / MICROS_PER_DAY) as i32),
        Type::Timestamp => time::write_timestamp(out, zone.wall_of(micros)),
        _ => time::write_timestamptz(out, micros, &Zone::default()),
    };
    written.map_err(|_| out_of_range())
}

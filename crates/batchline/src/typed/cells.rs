//! A column, converted for the field that reads it.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BooleanArray, Float32Array, Float64Array, Int64Array, StringArray,
    cast::AsArray,
    types::{Int16Type, Int32Type, Int64Type},
};
use batchline_api::{
    Column, Type, Zone,
    convert::{self, Converted},
    quote,
    values::{number, spelling::Spelling},
};
use serde::de::{Deserializer, Error, IntoDeserializer, Visitor};

use super::{form::Form, json, problem::Problem};

pub struct Cells {
    values: Values,
    nulls: Option<arrow_buffer::NullBuffer>,
    form: Form,
    /// As it came, for messages.
    source: Column,
}

enum Values {
    Booleans(BooleanArray),
    Integers(Int64Array),
    Reals(Float32Array),
    Doubles(Float64Array),
    Texts(StringArray),
}

/// As [`convert::from_text`], but plain digits, which are the usual case, are a `numeric` as they stand.
pub fn parse(texts: &StringArray, ty: Type, zone: &Zone, spelling: Option<&Spelling>) -> Converted<ArrayRef> {
    let may_stand = ty == Type::Numeric && spelling.is_none_or(|spelling| spelling.trusts_strict(ty));
    if may_stand && texts.iter().flatten().all(number::is_plain) {
        return Converted { array: Arc::new(texts.clone()), misfits: Vec::new() };
    }
    convert::from_text(texts, ty, zone, spelling)
}

/// Goes through text, whose parsers refuse what they would have to cut off.
fn cast(source: &Column, ty: Type, zone: &Zone, spelling: &Spelling) -> Converted<ArrayRef> {
    let exact = |array| Converted { array, misfits: Vec::new() };
    match (source.ty, ty) {
        (from, to) if from == to => return exact(source.array.clone()),
        (Type::SmallInt, Type::BigInt) => return exact(widen::<Int16Type>(&source.array)),
        (Type::Integer, Type::BigInt) => return exact(widen::<Int32Type>(&source.array)),
        _ => {}
    }
    let mut texts = convert::to_text(source, zone);
    if ty.is_integer() && source.ty.is_number() {
        texts = texts.iter().map(|text| text.map(without_zero_fraction)).collect();
    }
    parse(&texts, ty, zone, (source.ty == Type::Text).then_some(spelling))
}

fn widen<T: arrow_array::ArrowPrimitiveType<Native: Into<i64>>>(array: &ArrayRef) -> ArrayRef {
    Arc::new(array.as_primitive::<T>().unary::<_, Int64Type>(Into::into))
}

fn without_zero_fraction(number: &str) -> &str {
    number.trim_end_matches('0').strip_suffix('.').unwrap_or(number)
}

/// RFC 3339, with instants in UTC, which every date library reads.
fn iso_texts(column: &Column, zone: &Zone) -> StringArray {
    let suffix = match column.ty {
        Type::Timestamp => "",
        Type::Timestamptz => "Z",
        _ => return convert::to_text(column, zone),
    };
    let walls = convert::to_text(&Column { ty: Type::Timestamp, array: column.array.clone() }, zone);
    walls.iter().map(|wall| Some(wall?.replacen(' ', "T", 1) + suffix)).collect()
}

impl Cells {
    /// Also gives the values that cannot be converted, by index.
    pub fn new(source: Column, form: Form, zone: &Zone, spelling: &Spelling) -> Converted<Cells> {
        let is_plain = source.ty == Type::Boolean || source.ty.is_integer() || source.ty.is_float();
        let form = if form == Form::Json && source.ty != Type::Text && !source.ty.is_number() {
            Form::Any
        } else {
            form
        };
        let ty = match form {
            Form::Any => source.ty,
            Form::Json if is_plain => source.ty,
            _ => form.column_type(),
        };
        let ty = if ty.is_integer() { Type::BigInt } else { ty };
        let Converted { array, misfits } = cast(&source, ty, zone, spelling);
        let nulls = array.nulls().cloned();
        let values = match ty {
            Type::Boolean => Values::Booleans(array.as_boolean().clone()),
            Type::BigInt => Values::Integers(array.as_primitive().clone()),
            Type::Real => Values::Reals(array.as_primitive().clone()),
            Type::Double => Values::Doubles(array.as_primitive().clone()),
            _ => Values::Texts(iso_texts(&Column { ty, array }, zone)),
        };
        Converted { array: Cells { values, nulls, form, source }, misfits }
    }

    pub fn at(&self, row: usize) -> Cell<'_> {
        Cell { cells: self, row }
    }

    /// Why the field refused this row's value, as a sentence that begins with the value.
    #[cold]
    pub fn explain(&self, row: usize, problem: &Problem, zone: &Zone) -> String {
        if self.at(row).is_null() {
            return "the value is null, and its field is not an `Option`".to_owned();
        }
        let one = Column { ty: self.source.ty, array: self.source.array.slice(row, 1) };
        format!("{} does not fit its field: {problem}", quote(convert::to_text(&one, zone).value(0)))
    }
}

/// Whether `rust_decimal` holds it exactly: in 96 bits, with at most 28 places.
fn is_short_decimal(number: &str) -> bool {
    const PLACES_MAX: usize = 28;
    if number.len() <= PLACES_MAX {
        return true;
    }
    let (whole, fraction) = number.trim_start_matches('-').split_once('.').unwrap_or((number, ""));
    let fraction = fraction.trim_end_matches('0');
    let digits = [whole.trim_start_matches('-'), fraction].concat();
    fraction.len() <= PLACES_MAX && digits.parse::<u128>().is_ok_and(|digits| digits < 1 << 96)
}

fn visit_wide<'de, V: Visitor<'de>>(number: &str, visitor: V) -> Result<V::Value, Problem> {
    let whole = without_zero_fraction(number);
    if let Ok(value) = whole.parse() {
        visitor.visit_u64(value)
    } else if let Ok(value) = whole.parse() {
        visitor.visit_i128(value)
    } else {
        visitor.visit_u128(whole.parse().map_err(|_| Problem::custom("expected a whole number in range"))?)
    }
}

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    cells: &'a Cells,
    row: usize,
}

impl<'a> Cell<'a> {
    #[inline]
    fn is_null(self) -> bool {
        self.cells.nulls.as_ref().is_some_and(|nulls| nulls.is_null(self.row))
    }

    #[inline]
    fn text(self) -> Option<&'a str> {
        match &self.cells.values {
            Values::Texts(texts) if !self.is_null() => Some(texts.value(self.row)),
            _ => None,
        }
    }

    fn json(self) -> Option<&'a str> {
        self.text().filter(|_| self.cells.form == Form::Json)
    }
}

impl<'de> Deserializer<'de> for Cell<'de> {
    type Error = Problem;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        if self.is_null() {
            return visitor.visit_unit();
        }
        let text = match &self.cells.values {
            Values::Booleans(values) => return visitor.visit_bool(values.value(self.row)),
            Values::Integers(values) => return visitor.visit_i64(values.value(self.row)),
            Values::Reals(values) => return visitor.visit_f32(values.value(self.row)),
            Values::Doubles(values) => return visitor.visit_f64(values.value(self.row)),
            Values::Texts(texts) => texts.value(self.row),
        };
        match self.cells.form {
            Form::Json => json::read(text, |json| json.deserialize_any(visitor)),
            Form::WideInteger => visit_wide(text, visitor),
            Form::ShortDecimal if !is_short_decimal(text) => {
                Err(Problem::custom("it has more digits than a `Decimal` holds"))
            }
            _ => visitor.visit_borrowed_str(text),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        match self.json() {
            Some(text) => json::read(text, |json| json.deserialize_newtype_struct(name, visitor)),
            None => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        match self.text() {
            Some(text) if text.starts_with('{') && !variants.contains(&text) => {
                json::read(text, |json| json.deserialize_enum(name, variants, visitor))
            }
            Some(text) => visitor.visit_enum(text.into_deserializer()),
            None => self.deserialize_any(visitor),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct
        seq tuple tuple_struct map struct identifier ignored_any
    }
}

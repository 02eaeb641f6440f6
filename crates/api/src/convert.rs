//! Whole columns to and from text.

use std::{fmt, sync::Arc};

use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BooleanArray, PrimitiveArray, StringArray,
    cast::AsArray,
    types::{
        Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
        Time64MicrosecondType, TimestampMicrosecondType,
    },
};
use arrow_buffer::{NullBufferBuilder, OffsetBufferBuilder};
use batchline_values::{Misfit, Parsed, number, parse_boolean, spelling::Spelling, time};

use crate::{Column, Type, Zone, arrow_type, quote};

/// A value that could not be converted is null in `array`, and listed in `misfits` with its index.
pub struct Converted<A> {
    pub array: A,
    /// In order. Each reason is a sentence that begins with the value.
    pub misfits: Vec<(usize, String)>,
}

/// With no `spelling`, accepts only what Postgres reads as the same value.
pub fn from_text(
    texts: &StringArray,
    ty: Type,
    zone: &Zone,
    spelling: Option<&Spelling>,
) -> Converted<ArrayRef> {
    let strict_first = spelling.is_none_or(|spelling| spelling.trusts_strict(ty));
    let mut parser = Parser { texts, ty, zone, spelling, strict_first, misfits: Vec::new() };
    let array: ArrayRef = match ty {
        Type::Text => Arc::new(texts.clone()),
        Type::Boolean => Arc::new(parser.each(parse_boolean).collect::<BooleanArray>()),
        Type::Numeric => Arc::new(parser.each(canonical_numeric).collect::<StringArray>()),
        Type::SmallInt => parser.primitive::<Int16Type>(number::parse_integer),
        Type::Integer => parser.primitive::<Int32Type>(number::parse_integer),
        Type::BigInt => parser.primitive::<Int64Type>(number::parse_integer),
        Type::Real => parser.primitive::<Float32Type>(number::parse_float),
        Type::Double => parser.primitive::<Float64Type>(number::parse_float),
        Type::Decimal { precision, scale } => {
            parser.primitive::<Decimal128Type>(|text| number::parse_decimal(text, precision, scale))
        }
        Type::Date => parser.primitive::<Date32Type>(time::parse_date),
        Type::Time => parser.primitive::<Time64MicrosecondType>(time::parse_time),
        Type::Timestamp => parser.primitive::<TimestampMicrosecondType>(time::parse_timestamp),
        Type::Timestamptz => {
            parser.primitive::<TimestampMicrosecondType>(|text| time::parse_timestamptz(text, zone))
        }
    };
    Converted { array, misfits: parser.misfits }
}

fn canonical_numeric(text: &str) -> Parsed<String> {
    let mut canonical = String::with_capacity(text.len());
    number::write_numeric(&mut canonical, &number::parse_numeric(text)?);
    Ok(canonical)
}

struct Parser<'a> {
    texts: &'a StringArray,
    ty: Type,
    zone: &'a Zone,
    spelling: Option<&'a Spelling>,
    strict_first: bool,
    misfits: Vec<(usize, String)>,
}

impl Parser<'_> {
    fn primitive<T: ArrowPrimitiveType>(&mut self, parse: impl Fn(&str) -> Parsed<T::Native>) -> ArrayRef {
        let (ty, mut nulls) = (self.ty, NullBufferBuilder::new(self.texts.len()));
        let values: Vec<_> = (self.each(parse))
            .map(|value| {
                nulls.append(value.is_some());
                value.unwrap_or_default()
            })
            .collect();
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls.finish()).with_data_type(arrow_type(ty)))
    }

    fn each<T>(&mut self, parse: impl Fn(&str) -> Parsed<T>) -> impl Iterator<Item = Option<T>> {
        let texts = self.texts;
        (0..texts.len()).map(move |index| {
            let text = texts.is_valid(index).then(|| texts.value(index))?;
            let strict = if self.strict_first { parse(text) } else { Err(Misfit::Syntax) };
            strict.map_or_else(|misfit| self.second_try(index, text, misfit, &parse), Some)
        })
    }

    #[cold]
    fn second_try<T>(
        &mut self,
        index: usize,
        text: &str,
        misfit: Misfit,
        parse: &dyn Fn(&str) -> Parsed<T>,
    ) -> Option<T> {
        let reason = match self.spelling.map(|spelling| spelling.respell(text, self.ty, self.zone)) {
            None => misfit.describe(self.ty),
            Some(Err(reason)) => reason,
            Some(Ok(respelled)) => match parse(&respelled?) {
                Ok(value) => return Some(value),
                Err(misfit) => misfit.describe(self.ty),
            },
        };
        self.misfits.push((index, format!("{} {reason}", quote(text))));
        None
    }
}

/// The text that Postgres gives for a cast, with instants shown in `zone`.
pub fn to_text(column: &Column, zone: &Zone) -> StringArray {
    match column.ty {
        Type::Text | Type::Numeric => column.array.as_string().clone(),
        Type::Boolean => {
            let word = |value| if value { "true" } else { "false" };
            column.array.as_boolean().iter().map(|value| value.map(word)).collect()
        }
        Type::SmallInt => print_scaled::<Int16Type>(column, 0),
        Type::Integer => print_scaled::<Int32Type>(column, 0),
        Type::BigInt => print_scaled::<Int64Type>(column, 0),
        Type::Decimal { scale, .. } => print_scaled::<Decimal128Type>(column, scale),
        Type::Real => print_floats::<Float32Type>(column),
        Type::Double => print_floats::<Float64Type>(column),
        Type::Date => print::<Date32Type>(column, time::write_any_date),
        Type::Time => print::<Time64MicrosecondType>(column, time::write_time),
        Type::Timestamp | Type::Timestamptz => {
            let zone = (column.ty == Type::Timestamptz).then_some(zone);
            print::<TimestampMicrosecondType>(column, |out, it| time::write_any_timestamp(out, it, zone))
        }
    }
}

fn print_scaled<T: ArrowPrimitiveType<Native: Into<i128>>>(column: &Column, scale: u8) -> StringArray {
    print::<T>(column, |out, value| number::write_decimal(out, value.into(), scale))
}

fn print_floats<T: ArrowPrimitiveType<Native: fmt::LowerExp + fmt::Display + Into<f64>>>(
    column: &Column,
) -> StringArray {
    let mut text = String::new();
    print::<T>(column, |out, value| {
        text.clear();
        number::write_float(&mut text, value);
        out.extend_from_slice(text.as_bytes());
    })
}

fn print<T: ArrowPrimitiveType>(
    column: &Column,
    mut write: impl FnMut(&mut Vec<u8>, T::Native),
) -> StringArray {
    let array = column.array.as_primitive::<T>();
    let (mut bytes, mut ends) = (Vec::with_capacity(8 * array.len()), OffsetBufferBuilder::new(array.len()));
    for value in array {
        let start = bytes.len();
        if let Some(value) = value {
            write(&mut bytes, value);
        }
        ends.push_length(bytes.len() - start);
    }
    StringArray::new(ends.finish(), bytes.into(), array.nulls().cloned())
}

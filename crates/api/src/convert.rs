//! Whole columns to and from text.

use std::{fmt::Write, sync::Arc};

use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BooleanArray, PrimitiveArray, StringArray,
    builder::StringBuilder,
    cast::AsArray,
    types::{
        Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
        Time64MicrosecondType, TimestampMicrosecondType,
    },
};
use arrow_buffer::NullBufferBuilder;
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
pub fn to_text(column: &Column, zone: &Zone) -> Converted<StringArray> {
    let array = &column.array;
    match column.ty {
        Type::Text | Type::Numeric => Converted { array: array.as_string().clone(), misfits: Vec::new() },
        Type::Boolean => {
            let words = array
                .as_boolean()
                .iter()
                .map(|value| value.map(|value| if value { "true" } else { "false" }));
            Converted { array: words.collect(), misfits: Vec::new() }
        }
        Type::SmallInt => print::<Int16Type>(column, display),
        Type::Integer => print::<Int32Type>(column, display),
        Type::BigInt => print::<Int64Type>(column, display),
        Type::Real => print::<Float32Type>(column, always(number::write_float)),
        Type::Double => print::<Float64Type>(column, always(number::write_float)),
        Type::Decimal { scale, .. } => {
            print::<Decimal128Type>(column, always(|out, value| number::write_decimal(out, value, scale)))
        }
        Type::Date => print::<Date32Type>(column, always(time::write_any_date)),
        Type::Time => print::<Time64MicrosecondType>(column, always(time::write_time)),
        Type::Timestamp | Type::Timestamptz => {
            let zone = Some(zone).filter(|_| column.ty == Type::Timestamptz);
            print::<TimestampMicrosecondType>(
                column,
                always(|out, it| time::write_any_timestamp(out, it, zone)),
            )
        }
    }
}

fn display(out: &mut String, value: impl std::fmt::Display) -> Parsed<()> {
    write!(out, "{value}").map_err(|_| Misfit::Syntax)
}

fn always<T>(write: impl Fn(&mut String, T)) -> impl Fn(&mut String, T) -> Parsed<()> {
    move |out, value| {
        write(out, value);
        Ok(())
    }
}

fn print<T: ArrowPrimitiveType>(
    column: &Column,
    write: impl Fn(&mut String, T::Native) -> Parsed<()>,
) -> Converted<StringArray> {
    let (mut texts, mut misfits, mut text) = (StringBuilder::new(), Vec::new(), String::new());
    for (index, value) in column.array.as_primitive::<T>().iter().enumerate() {
        text.clear();
        match value.map(|value| write(&mut text, value)) {
            Some(Ok(())) => texts.append_value(&text),
            Some(Err(misfit)) => {
                misfits.push((index, format!("the value {}", misfit.describe(column.ty))));
                texts.append_null();
            }
            None => texts.append_null(),
        }
    }
    Converted { array: texts.finish(), misfits }
}

//! Casts. Those to and from text are the ones that readers and writers use.

use std::sync::Arc;

use arrow_array::{ArrayRef, cast::AsArray};
use batchline_api::{
    Column, Result, convert,
    values::{number, time::MICROS_PER_DAY},
};
use bigdecimal::BigDecimal;

use super::{decimal, interval::Interval, numeric, time};
use crate::{
    kernel::{
        Answer, Call, Fault,
        Kernel::{self, Boolean, Float, Int, Numeric, Span, Text, Whole},
        Row, narrow,
    },
    ty::*,
};

pub fn goes_by_numeric(from: Ty, to: Ty) -> bool {
    (from.is_float() && to.is_decimal()) || (from.is_decimal() && to.is_float())
}

pub fn kernel(from: Ty, to: Ty) -> Option<Kernel> {
    Some(match (from, to) {
        (TEXT | Ty::Unknown, INTERVAL) => Span(|row| Interval::parse(row.text(0))),
        (TEXT | Ty::Unknown, _) => Whole(from_text),
        (INTERVAL, TEXT) => Text(|row, out| row.interval(0).write(out)),
        (_, TEXT) => Whole(to_text),
        (BOOLEAN, INTEGER) => Int(|row| Ok(row.int(0))),
        (INTEGER, BOOLEAN) => Boolean(|row| Ok(row.int(0) != 0)),
        (DATE | TIMESTAMP | TIMESTAMPTZ, DATE) => {
            Int(|row| Ok(time::wall(row, 0)?.div_euclid(MICROS_PER_DAY)))
        }
        (TIMESTAMP | TIMESTAMPTZ, TIME) => Int(|row| Ok(time::wall(row, 0)?.rem_euclid(MICROS_PER_DAY))),
        (DATE | TIMESTAMPTZ, TIMESTAMP) => Int(|row| time::wall(row, 0)),
        (DATE | TIMESTAMP, TIMESTAMPTZ) => Int(|row| Ok(row.scope.zone.instant_of(time::wall(row, 0)?)?)),
        _ if from.is_number() && to.is_number() => between_numbers(from, to),
        _ => return None,
    })
}

fn between_numbers(from: Ty, to: Ty) -> Kernel {
    match (from, to) {
        (REAL | DOUBLE, REAL | DOUBLE) => Float(|row| Ok(row.float(0))),
        (REAL | DOUBLE, NUMERIC) => Numeric(float_to_numeric),
        (REAL | DOUBLE, _) => Int(|row| round_to_integer(row.float(0))),
        (_, NUMERIC) => Whole(to_text),
        (NUMERIC, _) if !to.is_integer() => Whole(from_text),
        (_, REAL) => Float(|row| Ok((row.int(0) as f32).into())),
        (_, DOUBLE) => Float(|row| Ok(row.int(0) as f64)),
        _ if to.is_decimal() => Whole(decimal::round),
        _ if from.is_integer() => Int(|row| Ok(row.int(0))),
        _ => Int(|row| narrow(number::scale_numeric(&row.numeric(0)?, 0)?)),
    }
}

fn from_text(call: &mut Call) -> Result<ArrayRef> {
    let converted =
        convert::from_text(call.args[0].array.as_string(), call.result.stored(), &call.scope.zone, None);
    call.faults.extend(converted.misfits);
    Ok(converted.array)
}

fn to_text(call: &mut Call) -> Result<ArrayRef> {
    let column = Column { ty: call.args[0].ty.stored(), array: call.args[0].array.clone() };
    Ok(Arc::new(convert::to_text(&column, &call.scope.zone)))
}

pub fn round_to_integer(value: f64) -> Answer<i64> {
    let (rounded, least) = (value.round_ties_even(), i64::MIN as f64);
    if (least..-least).contains(&rounded) { Ok(rounded as i64) } else { Err(Fault::Range) }
}

/// Postgres keeps 6 digits of a real and 15 of a double.
fn float_to_numeric(row: &Row) -> Answer<BigDecimal> {
    let places = if row.args[0].ty == REAL { 5 } else { 14 };
    let value = numeric::parse(&format!("{:.places$e}", row.float(0)))?.normalized();
    Ok(value.with_scale(value.fractional_digit_count().max(0)))
}

//! Integers and floats. Both are computed in 64 bits, and checked against the type of the result.

use super::{Overload, division_by_zero, form};
use crate::{
    kernel::{
        Answer, Fault,
        Kernel::{Float, Int},
        Row,
    },
    ty::*,
};

pub const FORMS: &[&[Overload]] = &[
    &integers(&[SMALLINT; 2]),
    &integers(&[INTEGER; 2]),
    &integers(&[BIGINT; 2]),
    &floats(&[REAL; 2]),
    &floats(&[DOUBLE; 2]),
    &[
        form("round", &[DOUBLE], DOUBLE, Float(|row| Ok(row.float(0).round_ties_even()))),
        form("trunc", &[DOUBLE], DOUBLE, Float(|row| Ok(row.float(0).trunc()))),
        form("ceil", &[DOUBLE], DOUBLE, Float(|row| Ok(row.float(0).ceil()))),
        form("floor", &[DOUBLE], DOUBLE, Float(|row| Ok(row.float(0).floor()))),
        form("sign", &[DOUBLE], DOUBLE, Float(sign)),
    ],
];

const fn integers(two: &'static [Ty; 2]) -> [Overload; 9] {
    let (one, ty) = (two.split_at(1).0, two[0]);
    [
        form("+", two, ty, Int(|row| row.int(0).checked_add(row.int(1)).ok_or(Fault::Range))),
        form("-", two, ty, Int(|row| row.int(0).checked_sub(row.int(1)).ok_or(Fault::Range))),
        form("*", two, ty, Int(|row| row.int(0).checked_mul(row.int(1)).ok_or(Fault::Range))),
        form("/", two, ty, Int(|row| row.int(0).checked_div(divisor(row)?).ok_or(Fault::Range))),
        form("%", two, ty, Int(remainder)),
        form("mod", two, ty, Int(remainder)),
        form("+", one, ty, Int(|row| Ok(row.int(0)))),
        form("-", one, ty, Int(|row| row.int(0).checked_neg().ok_or(Fault::Range))),
        form("abs", one, ty, Int(|row| row.int(0).checked_abs().ok_or(Fault::Range))),
    ]
}

const fn floats(two: &'static [Ty; 2]) -> [Overload; 7] {
    let (one, ty) = (two.split_at(1).0, two[0]);
    [
        form("+", two, ty, Float(|row| checked(row, row.float(0) + row.float(1), true))),
        form("-", two, ty, Float(|row| checked(row, row.float(0) - row.float(1), true))),
        form("*", two, ty, Float(multiply)),
        form("/", two, ty, Float(divide)),
        form("+", one, ty, Float(|row| Ok(row.float(0)))),
        form("-", one, ty, Float(|row| Ok(-row.float(0)))),
        form("abs", one, ty, Float(|row| Ok(row.float(0).abs()))),
    ]
}

fn divisor(row: &Row) -> Answer<i64> {
    Some(row.int(1)).filter(|divisor| *divisor != 0).ok_or_else(division_by_zero)
}

fn remainder(row: &Row) -> Answer<i64> {
    Ok(row.int(0).wrapping_rem(divisor(row)?))
}

fn checked(row: &Row, result: f64, may_be_zero: bool) -> Answer<f64> {
    let overflows = result.is_infinite() && row.float(0).is_finite() && row.float(1).is_finite();
    if overflows || (result == 0.0 && !may_be_zero) { Err(Fault::Range) } else { Ok(result) }
}

fn multiply(row: &Row) -> Answer<f64> {
    let (a, b) = (row.float(0), row.float(1));
    checked(row, a * b, a == 0.0 || b == 0.0)
}

fn divide(row: &Row) -> Answer<f64> {
    let (a, b) = (row.float(0), row.float(1));
    if b == 0.0 && !a.is_nan() {
        return Err(division_by_zero());
    }
    checked(row, a / b, a == 0.0 || b.is_infinite())
}

fn sign(row: &Row) -> Answer<f64> {
    Ok(f64::from(i8::from(row.float(0) > 0.0) - i8::from(row.float(0) < 0.0)))
}

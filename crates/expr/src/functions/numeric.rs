//! `numeric` of any width, in which each value has a scale of its own.

use batchline_api::{
    quote,
    values::{
        Misfit,
        number::{self, NUMERIC_DIGITS_MAX},
    },
};
use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive, Zero, num_bigint::BigInt};

use super::{Overload, division_by_zero, form};
use crate::{
    kernel::{Answer, Fault, Kernel::Numeric, Row},
    ty::{INTEGER, NUMERIC, Ty},
};

const ONE: &[Ty] = &[NUMERIC];
const TWO: &[Ty] = &[NUMERIC; 2];

pub const FORMS: &[Overload] = &[
    form("+", TWO, NUMERIC, Numeric(|row| Ok(add(row.numeric(0)?, row.numeric(1)?)))),
    form("-", TWO, NUMERIC, Numeric(|row| Ok(add(row.numeric(0)?, -row.numeric(1)?)))),
    form("*", TWO, NUMERIC, Numeric(multiply)),
    form("/", TWO, NUMERIC, Numeric(divide)),
    form("%", TWO, NUMERIC, Numeric(remainder)),
    form("mod", TWO, NUMERIC, Numeric(remainder)),
    form("div", TWO, NUMERIC, Numeric(|row| division(row).map(|(a, b, _)| (a / b).into()))),
    form("+", ONE, NUMERIC, Numeric(|row| row.numeric(0))),
    form("-", ONE, NUMERIC, Numeric(|row| Ok(-row.numeric(0)?))),
    form("abs", ONE, NUMERIC, Numeric(|row| Ok(row.numeric(0)?.abs()))),
    form("sign", ONE, NUMERIC, Numeric(|row| Ok(row.numeric(0)?.signum()))),
    form("round", ONE, NUMERIC, Numeric(|row| round(row, 0, RoundingMode::HalfUp))),
    form("trunc", ONE, NUMERIC, Numeric(|row| round(row, 0, RoundingMode::Down))),
    form("ceil", ONE, NUMERIC, Numeric(|row| round(row, 0, RoundingMode::Ceiling))),
    form("floor", ONE, NUMERIC, Numeric(|row| round(row, 0, RoundingMode::Floor))),
    form("round", &[NUMERIC, INTEGER], NUMERIC, Numeric(|row| round(row, row.int(1), RoundingMode::HalfUp))),
    form("trunc", &[NUMERIC, INTEGER], NUMERIC, Numeric(|row| round(row, row.int(1), RoundingMode::Down))),
];

const DIGITS_MAX: i64 = NUMERIC_DIGITS_MAX as i64;

fn too_wide(what: &str) -> Fault {
    Fault::Other(format!("{what} has more than {NUMERIC_DIGITS_MAX} digits, too many to compute on"))
}

pub fn parse(text: &str) -> Answer<BigDecimal> {
    number::parse_numeric(text).map_err(|misfit| match misfit {
        Misfit::Range => too_wide(&quote(text)),
        Misfit::Syntax => Fault::Other(format!("{} is not a number to compute on", quote(text))),
    })
}

pub fn write(out: &mut String, value: &BigDecimal) -> Answer<()> {
    let start = out.len();
    number::write_numeric(out, value);
    let digits = out[start..].bytes().filter(u8::is_ascii_digit).count();
    if digits > NUMERIC_DIGITS_MAX { Err(too_wide("the result")) } else { Ok(()) }
}

/// Both as integers of the larger scale, and that scale.
fn aligned(a: BigDecimal, b: BigDecimal) -> (BigInt, BigInt, i64) {
    let scale = a.fractional_digit_count().max(b.fractional_digit_count());
    let scaled = |value: BigDecimal| {
        let (digits, own) = value.into_bigint_and_exponent();
        if own == scale { digits } else { digits * ten_to(scale - own) }
    };
    (scaled(a), scaled(b), scale)
}

fn ten_to(power: i64) -> BigInt {
    BigInt::from(10).pow(power as u32)
}

pub fn add(a: BigDecimal, b: BigDecimal) -> BigDecimal {
    let (a, b, scale) = aligned(a, b);
    BigDecimal::new(a + b, scale)
}

fn multiply(row: &Row) -> Answer<BigDecimal> {
    let (a, b) = (row.numeric(0)?.into_bigint_and_exponent(), row.numeric(1)?.into_bigint_and_exponent());
    Ok(BigDecimal::new(a.0 * b.0, a.1 + b.1))
}

fn division(row: &Row) -> Answer<(BigInt, BigInt, i64)> {
    let (a, b, scale) = aligned(row.numeric(0)?, row.numeric(1)?);
    if b.is_zero() { Err(division_by_zero()) } else { Ok((a, b, scale)) }
}

fn remainder(row: &Row) -> Answer<BigDecimal> {
    division(row).map(|(a, b, scale)| BigDecimal::new(a % b, scale))
}

/// Postgres aims at sixteen significant digits, judging the quotient's size in groups of four digits.
fn divide(row: &Row) -> Answer<BigDecimal> {
    let (a, b, shared) = division(row)?;
    let ((a_weight, a_group), (b_weight, b_group)) = (leading_group(&a, shared), leading_group(&b, shared));
    let weight = a_weight - b_weight - i64::from(a_group <= b_group);
    let scale = (16 - weight * 4).max(shared).min(DIGITS_MAX);
    let (dividend, divisor) = (a.abs() * ten_to(scale), b.abs());
    let rounded: BigInt = (dividend * 2 + &divisor) / (divisor * 2);
    Ok(BigDecimal::new(if a.is_negative() == b.is_negative() { rounded } else { -rounded }, scale))
}

/// The place and the value of the first digit in base 10,000.
fn leading_group(digits: &BigInt, scale: i64) -> (i64, u32) {
    if digits.is_zero() {
        return (0, 0);
    }
    let weight = (BigDecimal::from(digits.clone()).digits() as i64 - 1 - scale).div_euclid(4);
    let shift = weight * 4 + scale;
    let group = if shift < 0 { digits * ten_to(-shift) } else { digits / ten_to(shift) };
    (weight, group.magnitude().to_u32().unwrap_or_default())
}

fn round(row: &Row, places: i64, mode: RoundingMode) -> Answer<BigDecimal> {
    if places > DIGITS_MAX {
        return Err(too_wide("the result"));
    }
    Ok(row.numeric(0)?.with_scale_round(places.max(-2 * DIGITS_MAX), mode).with_scale(places.max(0)))
}

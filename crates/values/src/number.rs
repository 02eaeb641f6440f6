//! Numbers to and from text, as Postgres reads and writes them.

use std::{fmt::LowerExp, fmt::Write, num::IntErrorKind, num::ParseIntError, str::FromStr};

use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};

use crate::{Misfit, Page, Parsed, digits::fill};

pub const DECIMAL_DIGITS_MAX: u8 = 38;
/// Bounds the digits, and the exponent, of a `numeric` that we compute on.
pub const NUMERIC_DIGITS_MAX: usize = 1000;

pub const POWERS_OF_TEN: [i128; DECIMAL_DIGITS_MAX as usize + 1] = {
    let mut powers = [1; DECIMAL_DIGITS_MAX as usize + 1];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

#[inline]
pub fn parse_integer<T: FromStr<Err = ParseIntError>>(text: &str) -> Parsed<T> {
    text.trim_ascii().parse().map_err(|error: ParseIntError| match error.kind() {
        IntErrorKind::PosOverflow | IntErrorKind::NegOverflow => Misfit::Range,
        _ => Misfit::Syntax,
    })
}

/// Gives the value times ten to the `scale`, with halves rounded away from zero.
#[inline]
pub fn parse_decimal(text: &str, precision: u8, scale: u8) -> Parsed<i128> {
    let scaled = match short_decimal(text.as_bytes(), scale) {
        Some(scaled) => scaled,
        None => scale_numeric(&parse_numeric(text)?, scale)?,
    };
    let fits = scaled.unsigned_abs() < POWERS_OF_TEN[usize::from(precision)].unsigned_abs();
    if fits { Ok(scaled) } else { Err(Misfit::Range) }
}

/// The common case: plain digits that fit a machine word and need no rounding.
#[inline]
fn short_decimal(bytes: &[u8], scale: u8) -> Option<i128> {
    let digits = bytes.strip_prefix(b"-").unwrap_or(bytes);
    if digits.len() > 18 || !digits.first()?.is_ascii_digit() {
        return None;
    }
    let (mut value, mut point) = (0_i64, None);
    for (at, &byte) in digits.iter().enumerate() {
        match byte {
            b'0'..=b'9' => value = value * 10 + i64::from(byte - b'0'),
            b'.' if point.is_none() => point = Some(at),
            _ => return None,
        }
    }
    let missing = usize::from(scale).checked_sub(point.map_or(0, |at| digits.len() - at - 1))?;
    let value = i128::from(if digits.len() < bytes.len() { -value } else { value });
    if missing == 0 { Some(value) } else { value.checked_mul(POWERS_OF_TEN[missing]) }
}

/// Rounds as [`parse_decimal`] does, and leaves the precision for the caller to check.
pub fn scale_numeric(value: &BigDecimal, scale: u8) -> Parsed<i128> {
    let (scaled, _) = value.with_scale_round(scale.into(), RoundingMode::HalfUp).into_bigint_and_exponent();
    scaled.to_i128().ok_or(Misfit::Range)
}

/// Keeps trailing zeros, as Postgres does. The scale of the result is never negative.
pub fn parse_numeric(text: &str) -> Parsed<BigDecimal> {
    let text = text.trim_ascii();
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(Misfit::Syntax);
    }
    let exponent: i64 = exponent.parse().map_err(|_| Misfit::Syntax)?;
    if digits.len() > NUMERIC_DIGITS_MAX || exponent.unsigned_abs() >= NUMERIC_DIGITS_MAX as u64 {
        return Err(Misfit::Range);
    }
    let scale = fraction.len() as i64 - exponent;
    // Values travel written out in full, and that form must be readable too.
    if (whole.len() as i64 + exponent).max(1) + scale.max(0) > NUMERIC_DIGITS_MAX as i64 {
        return Err(Misfit::Range);
    }
    let value = BigDecimal::new(digits.parse().map_err(|_| Misfit::Syntax)?, scale).with_scale(scale.max(0));
    Ok(if mantissa.starts_with('-') { -value } else { value })
}

/// Refuses a number that would silently become infinity or zero.
pub fn parse_float<T: FromStr + Into<f64> + Copy>(text: &str) -> Parsed<T> {
    let text = text.trim_ascii();
    let value: T = text.parse().map_err(|_| Misfit::Syntax)?;
    let wide: f64 = value.into();
    let mantissa = text.split(['e', 'E']).next().unwrap_or(text);
    let lost =
        (wide.is_infinite() || wide == 0.0) && mantissa.bytes().any(|byte| matches!(byte, b'1'..=b'9'));
    if lost { Err(Misfit::Range) } else { Ok(value) }
}

/// With a `scale` of 0, this writes an integer.
#[inline]
pub fn write_decimal(out: &mut impl Page, scaled: i128, scale: u8) {
    const PLACES: usize = 39;
    const WORD_PLACES: usize = 19;
    let (magnitude, mut places) = (scaled.unsigned_abs(), [b'0'; PLACES]);
    let first = if let Ok(word) = u64::try_from(magnitude) {
        let first = PLACES - 1 - word.checked_ilog10().unwrap_or(0) as usize;
        fill(&mut places[first..], word);
        first
    } else {
        let unit = POWERS_OF_TEN[WORD_PLACES].unsigned_abs();
        let (high, low) = places.split_at_mut(PLACES - WORD_PLACES);
        fill(high, (magnitude / unit) as u64);
        fill(low, (magnitude % unit) as u64);
        PLACES - 1 - magnitude.ilog10() as usize
    };
    if scaled < 0 {
        out.put(b"-");
    }
    let point = PLACES - usize::from(scale);
    out.put(&places[first.min(point - 1)..point]);
    if scale > 0 {
        out.put(b".");
        out.put(&places[point..]);
    }
}

pub fn write_numeric(out: &mut String, value: &BigDecimal) {
    let _ = value.write_plain_string(out);
}

/// The shortest digits that read back the same, with an exponent where Postgres would use one.
pub fn write_float<T: LowerExp + std::fmt::Display + Into<f64> + Copy>(out: &mut String, value: T) {
    let is_real = size_of::<T>() == size_of::<f32>();
    let exponent_from = if is_real { 6 } else { 15 };
    let shortest = format!("{value:e}");
    let corrected = postgres_digits(&shortest, value.into(), is_real);
    let scientific = corrected.as_ref().unwrap_or(&shortest);
    let parts =
        scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?)));
    let _ = match parts {
        None => out.write_str(&scientific.replace("inf", "Infinity")),
        Some((digits, power)) if !(-4..exponent_from).contains(&power) => write!(out, "{digits}e{power:+03}"),
        Some(_) => match corrected.as_deref().map(parse_numeric) {
            Some(Ok(exact)) => exact.write_plain_string(out),
            _ => write!(out, "{value}"),
        },
    };
}

/// Postgres's digits, where they differ from Rust's. Between two as near it takes the even one, and it
/// takes none that lie just halfway to the next float, as 1e23 does.
fn postgres_digits(shortest: &str, value: f64, is_real: bool) -> Option<String> {
    let may_be_halfway = value.abs() >= if is_real { 2_f64.powi(24) } else { 2_f64.powi(53) };
    // A tie needs a value whose exact decimal is short, and so a whole number of small binary steps.
    let may_tie = value.fract() != 0.0 && (value * 2_f64.powi(26)).fract() == 0.0;
    if !(value.is_finite() && (may_be_halfway || may_tie)) {
        return None;
    }
    let reads_back =
        |text: &str| if is_real { text.parse() == Ok(value as f32) } else { text.parse() == Ok(value) };
    let is_inside = |text: &String| {
        let nudged =
            |by| parse_numeric(text).is_ok_and(|it| reads_back(&(it + BigDecimal::new(by, 3)).to_string()));
        if may_be_halfway { nudged(1.into()) && nudged((-1).into()) } else { reads_back(text) }
    };
    let places = shortest.bytes().take_while(|byte| *byte != b'e').filter(u8::is_ascii_digit).count() - 1;
    let rounded = |places: usize| format!("{value:.places$e}");
    let mut candidates =
        [rounded(places), shortest.to_owned()].into_iter().chain((places + 1..17).map(rounded));
    candidates.find(is_inside).filter(|digits| digits != shortest)
}

/// Whether the text is a `numeric` as it stands: digits, with perhaps a minus and a point.
pub fn is_plain(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text).as_bytes();
    let mut parts = digits.splitn(2, |&byte| byte == b'.');
    digits.len() <= NUMERIC_DIGITS_MAX
        && parts.all(|part| !part.is_empty() && part.iter().all(u8::is_ascii_digit))
}

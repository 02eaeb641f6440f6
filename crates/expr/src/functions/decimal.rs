//! Fast forms for `numeric(p,s)`. They apply where the types alone prove that the result has one scale
//! and fits 128 bits, so no row needs a check.

use arrow_array::{ArrayRef, types::Decimal128Type};
use batchline_api::{Result, values::number::POWERS_OF_TEN};

use crate::{
    kernel::{
        Call, Fault,
        Kernel::{self, Scaled, Whole},
    },
    ty::{INTEGER, Ty},
};

/// `places` is the second argument, if that is a constant integer.
pub fn form(name: &str, types: &[Ty], places: Option<i32>) -> Option<(Kernel, Ty)> {
    let (whole, scale) = types.first()?.digits()?;
    let rounded = |kernel, places| Some((Whole(kernel), Ty::decimal(whole + 1, places)?));
    match (name, types) {
        ("round", [_, INTEGER]) => rounded(round, places?.try_into().ok()?),
        ("trunc", [_, INTEGER]) => rounded(trunc, places?.try_into().ok()?),
        _ if !types.iter().any(|ty| ty.is_decimal()) => None,
        ("round", [_]) => rounded(round, 0),
        ("trunc", [_]) => rounded(trunc, 0),
        ("ceil", [_]) => rounded(|call| rescale(call, |negative, rest, _| !negative && rest > 0), 0),
        ("floor", [_]) => rounded(|call| rescale(call, |negative, rest, _| negative && rest > 0), 0),
        ("-", &[ty]) => Some((Scaled(|row| Ok(row.scaled(0).wrapping_neg())), ty)),
        ("abs", &[ty]) => Some((Scaled(|row| Ok(row.scaled(0).wrapping_abs())), ty)),
        ("+" | "-", [_, other]) => {
            let (other_whole, other_scale) = other.digits()?;
            let kernel = if name == "+" { Whole(|call| add(call, 1)) } else { Whole(|call| add(call, -1)) };
            Some((kernel, Ty::decimal(whole.max(other_whole) + 1, scale.max(other_scale))?))
        }
        ("*", [_, other]) => {
            let (other_whole, other_scale) = other.digits()?;
            Some((Whole(multiply), Ty::decimal(whole + other_whole, scale + other_scale)?))
        }
        _ => None,
    }
}

fn ten_to(power: u8) -> i128 {
    POWERS_OF_TEN[usize::from(power)]
}

fn add(call: &mut Call, sign: i128) -> Result<ArrayRef> {
    let [left, right] = [0, 1].map(|arg| ten_to(call.result.scale() - call.args[arg].ty.scale()));
    let right = right * sign;
    Ok(call.primitive::<Decimal128Type>(|row| {
        Ok(row.scaled(0).wrapping_mul(left).wrapping_add(row.scaled(1).wrapping_mul(right)))
    }))
}

fn multiply(call: &mut Call) -> Result<ArrayRef> {
    Ok(call.primitive::<Decimal128Type>(|row| Ok(row.scaled(0).wrapping_mul(row.scaled(1)))))
}

/// Halves go away from zero. This is also the cast to `numeric(p,s)`, which is why it checks the range.
pub fn round(call: &mut Call) -> Result<ArrayRef> {
    rescale(call, |_, rest, unit| rest >= unit / 2)
}

fn trunc(call: &mut Call) -> Result<ArrayRef> {
    rescale(call, |_, _, _| false)
}

/// `grows` is given the sign, the digits that are cut off and their unit, and says whether to add one.
fn rescale(call: &mut Call, grows: impl Fn(bool, u128, u128) -> bool) -> Result<ArrayRef> {
    let (from, (whole, to)) = (call.args[0].ty.scale(), call.result.digits().unwrap_or_default());
    let unit = ten_to(from.abs_diff(to));
    if from <= to {
        let limit = ten_to(whole + from).unsigned_abs();
        return Ok(call.primitive::<Decimal128Type>(|row| {
            let value = row.scaled(0);
            if value.unsigned_abs() < limit { Ok(value.wrapping_mul(unit)) } else { Err(Fault::Range) }
        }));
    }
    let (unit, limit) = (unit.unsigned_abs(), ten_to(whole + to).unsigned_abs());
    Ok(call.primitive::<Decimal128Type>(|row| {
        let value = row.scaled(0);
        let (kept, rest) = divide(value.unsigned_abs(), unit);
        let kept = kept + u128::from(grows(value < 0, rest, unit));
        if kept < limit {
            Ok(if value < 0 { -(kept as i128) } else { kept as i128 })
        } else {
            Err(Fault::Range)
        }
    }))
}

#[inline(always)]
fn divide(value: u128, unit: u128) -> (u128, u128) {
    match (u64::try_from(value), u64::try_from(unit)) {
        (Ok(value), Ok(unit)) => ((value / unit).into(), (value % unit).into()),
        _ => (value / unit, value % unit),
    }
}

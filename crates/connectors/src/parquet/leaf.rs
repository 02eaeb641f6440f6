//! What the stored values of one column mean.

use std::{fmt::Write, ops::RangeInclusive, sync::Arc};

use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, PrimitiveArray, StringArray,
    builder::StringBuilder,
    cast::AsArray,
    new_null_array,
    types::{
        Date32Type, Decimal128Type, Float32Type, Int16Type, Int32Type, Int64Type, Time64MicrosecondType,
        TimestampMicrosecondType,
    },
};
use arrow_buffer::{NullBuffer, NullBufferBuilder};
use batchline_api::{
    Type, Zone, arrow_type,
    convert::Converted,
    quote,
    values::{
        number::{self, DECIMAL_DIGITS_MAX, NUMERIC_DIGITS_MAX, POWERS_OF_TEN},
        time::{self, MICROS_PER_DAY},
    },
};
use bigdecimal::{BigDecimal, num_bigint::BigInt};
use parquet::{
    basic::{ConvertedType as Old, LogicalType, TimeUnit, Type as Physical},
    schema::types::ColumnDescriptor,
};

const JULIAN_DAY_OF_1970: i64 = 2_440_588;
/// What Postgres can hold, without the values that stand for infinity.
const DAYS: RangeInclusive<i32> = -(JULIAN_DAY_OF_1970 as i32)..=2_145_042_905;
const MICROS: RangeInclusive<i64> = -JULIAN_DAY_OF_1970 * MICROS_PER_DAY..=i64::MAX - 1;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leaf {
    /// Stored just as this type is held.
    Same(Type),
    Null,
    Small,
    Unsigned32,
    Unsigned64,
    Half,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Wide {
        scale: i32,
    },
    Date,
    /// `nanos` is the length of the stored unit.
    Clock {
        ty: Type,
        nanos: i64,
        finer: Finer,
    },
    Text,
    NumericText,
    Json,
    Bytes,
    Uuid,
    Interval,
}

/// What becomes of digits past the microsecond.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Finer {
    Refuse,
    Truncate,
    AsText,
}

impl Leaf {
    pub fn of(column: &ColumnDescriptor) -> Option<Leaf> {
        let clock = |ty, nanos| Leaf::Clock { ty, nanos, finer: Finer::Refuse };
        let nanos = |unit: &TimeUnit| match unit {
            TimeUnit::MILLIS => 1_000_000,
            TimeUnit::MICROS => 1000,
            TimeUnit::NANOS => 1,
        };
        let (physical, length) = (column.physical_type(), column.type_length());
        Some(match (physical, column.logical_type_ref(), column.converted_type()) {
            (Physical::FIXED_LEN_BYTE_ARRAY, ..) if length < 1 => return None,
            (_, Some(LogicalType::Unknown), _) => Leaf::Null,
            (Physical::BOOLEAN, ..) => Leaf::Same(Type::Boolean),
            (Physical::FLOAT, ..) => Leaf::Same(Type::Real),
            (Physical::DOUBLE, ..) => Leaf::Same(Type::Double),
            (Physical::INT96, ..) => clock(Type::Timestamptz, 1),
            (.., Old::DECIMAL) => match (column.type_precision(), column.type_scale()) {
                (precision, scale) if !(0..=precision.min(NUMERIC_DIGITS_MAX as i32)).contains(&scale) => {
                    return None;
                }
                (precision, scale) if precision > DECIMAL_DIGITS_MAX.into() => Leaf::Wide { scale },
                (precision, scale) => Leaf::Decimal { precision: precision as u8, scale: scale as u8 },
            },
            (_, Some(LogicalType::Time(it)), _) => clock(Type::Time, nanos(&it.unit)),
            (_, Some(LogicalType::Timestamp(it)), _) => clock(
                if it.is_adjusted_to_u_t_c { Type::Timestamptz } else { Type::Timestamp },
                nanos(&it.unit),
            ),
            (.., Old::TIME_MILLIS) => clock(Type::Time, 1_000_000),
            (.., Old::TIME_MICROS) => clock(Type::Time, 1000),
            (.., Old::TIMESTAMP_MILLIS) => clock(Type::Timestamptz, 1_000_000),
            (.., Old::TIMESTAMP_MICROS) => clock(Type::Timestamptz, 1000),
            (Physical::INT32, _, Old::DATE) => Leaf::Date,
            (Physical::INT32, _, Old::INT_8 | Old::INT_16 | Old::UINT_8) => Leaf::Small,
            (Physical::INT32, _, Old::UINT_32) => Leaf::Unsigned32,
            (Physical::INT32, ..) => Leaf::Same(Type::Integer),
            (Physical::INT64, _, Old::UINT_64) => Leaf::Unsigned64,
            (Physical::INT64, ..) => Leaf::Same(Type::BigInt),
            (.., Old::UTF8 | Old::ENUM) => Leaf::Text,
            (.., Old::JSON) => Leaf::Json,
            (.., Old::INTERVAL) if length == 12 => Leaf::Interval,
            (_, Some(LogicalType::Uuid), _) if length == 16 => Leaf::Uuid,
            (_, Some(LogicalType::Float16), _) if length == 2 => Leaf::Half,
            _ => Leaf::Bytes,
        })
    }

    /// As it is read where the job declares a type, or accepts the loss of nanoseconds. Only an INT96 does not
    /// say whether it is an instant.
    pub fn asked_as(self, declared: Option<Type>, truncates: bool, is_int96: bool) -> Leaf {
        match (self, declared) {
            (Leaf::Bytes, Some(_)) => Leaf::Text,
            (Leaf::Clock { ty, nanos, .. }, Some(Type::Text)) => {
                Leaf::Clock { ty, nanos, finer: Finer::AsText }
            }
            (Leaf::Clock { ty, nanos, .. }, _) => Leaf::Clock {
                ty: if is_int96 && declared == Some(Type::Timestamp) { Type::Timestamp } else { ty },
                nanos,
                finer: if truncates { Finer::Truncate } else { Finer::Refuse },
            },
            _ => self,
        }
    }

    pub fn ty(self) -> Type {
        match self {
            Leaf::Clock { finer: Finer::AsText, .. } => Type::Text,
            Leaf::Same(ty) | Leaf::Clock { ty, .. } => ty,
            Leaf::Small => Type::SmallInt,
            Leaf::Unsigned32 => Type::BigInt,
            Leaf::Unsigned64 => Type::Decimal { precision: 20, scale: 0 },
            Leaf::Half => Type::Real,
            Leaf::Decimal { precision, scale } => Type::Decimal { precision, scale },
            Leaf::Wide { .. } | Leaf::NumericText => Type::Numeric,
            Leaf::Date => Type::Date,
            Leaf::Null | Leaf::Text | Leaf::Json | Leaf::Bytes | Leaf::Uuid | Leaf::Interval => Type::Text,
        }
    }

    pub fn convert(self, array: &ArrayRef) -> Converted<ArrayRef> {
        let (stored, ty) = (Cells::of(array), self.ty());
        let whole = |array| Converted { array, misfits: Vec::new() };
        let beyond =
            |value: &dyn std::fmt::Display| format!("the stored value {value} is out of range for {ty}");
        match self {
            Leaf::Same(_) => whole(array.clone()),
            Leaf::Null => whole(new_null_array(&arrow_type(ty), array.len())),
            Leaf::Small => values::<Int16Type>(array, ty, |at| {
                stored.integer(at).try_into().map_err(|_| beyond(&stored.integer(at)))
            }),
            Leaf::Unsigned32 => values::<Int64Type>(array, ty, |at| Ok((stored.integer(at) as u32).into())),
            Leaf::Unsigned64 => {
                values::<Decimal128Type>(array, ty, |at| Ok((stored.integer(at) as u64).into()))
            }
            Leaf::Half => values::<Float32Type>(array, ty, |at| Ok(half(stored.bytes(at)))),
            Leaf::Decimal { precision, .. } => values::<Decimal128Type>(array, ty, |at| {
                let fits = |it: &i128| it.unsigned_abs() < POWERS_OF_TEN[usize::from(precision)] as u128;
                let unscaled = stored.unscaled(at).ok_or_else(|| beyond(&shown(stored.bytes(at))))?;
                Some(unscaled).filter(fits).ok_or_else(|| beyond(&unscaled))
            }),
            Leaf::Wide { scale } => texts(array, |out, at| match stored.bytes(at) {
                bytes if bytes.is_empty() || bytes.len() > NUMERIC_DIGITS_MAX / 2 => {
                    Err(beyond(&shown(bytes)))
                }
                bytes => {
                    number::write_numeric(
                        out,
                        &BigDecimal::new(BigInt::from_signed_bytes_be(bytes), scale.into()),
                    );
                    Ok(())
                }
            }),
            Leaf::Date => values::<Date32Type>(array, ty, |at| {
                Some(stored.integer(at) as i32)
                    .filter(|it| DAYS.contains(it))
                    .ok_or_else(|| beyond(&stored.integer(at)))
            }),
            Leaf::Clock { ty, nanos, finer } => clocks(array, &stored, ty, nanos, finer),
            Leaf::Text | Leaf::Json => {
                let checked = array.as_binary_opt::<i32>().map(|it| StringArray::try_from_binary(it.clone()));
                match checked {
                    Some(Ok(array)) => whole(Arc::new(array)),
                    _ => texts(array, |out, at| utf8(stored.bytes(at)).map(|text| out.push_str(text))),
                }
            }
            Leaf::NumericText => texts(array, |out, at| match utf8(stored.bytes(at))? {
                text if is_numeric(text) => {
                    out.push_str(text);
                    Ok(())
                }
                text => Err(format!("{} is not a valid numeric", quote(text))),
            }),
            Leaf::Bytes => texts(array, |out, at| {
                write_bytea(out, stored.bytes(at));
                Ok(())
            }),
            Leaf::Uuid => texts(array, |out, at| {
                let uuid = uuid::Uuid::from_slice(stored.bytes(at)).map_err(|error| error.to_string())?;
                write!(out, "{uuid}").map_err(|error| error.to_string())
            }),
            Leaf::Interval => texts(array, |out, at| {
                let part = |index: usize| u32::from_le_bytes(stored.bytes(at).as_chunks().0[index]);
                let (months, days, millis) = (part(0), part(1), part(2));
                write!(out, "P{months}M{days}DT{}.{:03}S", millis / 1000, millis % 1000)
                    .map_err(|it| it.to_string())
            }),
        }
    }
}

/// An array of one of the physical types.
enum Cells<'a> {
    Int32(&'a [i32]),
    Int64(&'a [i64]),
    Varying(&'a arrow_array::BinaryArray),
    Fixed(&'a arrow_array::FixedSizeBinaryArray),
    Other,
}

impl<'a> Cells<'a> {
    fn of(array: &'a ArrayRef) -> Cells<'a> {
        (array.as_primitive_opt::<Int32Type>().map(|it| Cells::Int32(it.values())))
            .or_else(|| array.as_primitive_opt::<Int64Type>().map(|it| Cells::Int64(it.values())))
            .or_else(|| array.as_binary_opt().map(Cells::Varying))
            .or_else(|| array.as_fixed_size_binary_opt().map(Cells::Fixed))
            .unwrap_or(Cells::Other)
    }

    #[inline]
    fn integer(&self, at: usize) -> i64 {
        match self {
            Cells::Int32(values) => values[at].into(),
            Cells::Int64(values) => values[at],
            _ => 0,
        }
    }

    #[inline]
    fn bytes(&self, at: usize) -> &'a [u8] {
        match self {
            Cells::Varying(array) => array.value(at),
            Cells::Fixed(array) => array.value(at),
            _ => &[],
        }
    }

    #[inline]
    fn unscaled(&self, at: usize) -> Option<i128> {
        if matches!(self, Cells::Int32(_) | Cells::Int64(_)) {
            return Some(self.integer(at).into());
        }
        let (&first, rest) = self.bytes(at).split_first()?;
        rest.iter().try_fold(i128::from(first as i8), |value, &byte| {
            (value << 8 >> 8 == value).then_some(value << 8 | i128::from(byte))
        })
    }

    /// Whole microseconds, and the nanoseconds past them.
    #[inline]
    fn moment(&self, at: usize, nanos: i64) -> (i128, i64) {
        let split = |nanos: i64| (i128::from(nanos.div_euclid(1000)), nanos.rem_euclid(1000));
        let (Some(time), Some(day)) = (self.bytes(at).first_chunk(), self.bytes(at).last_chunk()) else {
            let value = self.integer(at);
            return if nanos == 1 { split(value) } else { (i128::from(value) * i128::from(nanos / 1000), 0) };
        };
        let (time, rest) = split(i64::from_le_bytes(*time));
        let days = i64::from(i32::from_le_bytes(*day)) - JULIAN_DAY_OF_1970;
        let micros = i128::from(days) * i128::from(MICROS_PER_DAY) + time;
        // Spark's sum for the Julian day overflows for the last few thousand years of its range.
        let wrapped = i128::from(i64::MIN) + i128::from(*MICROS.start())..i128::from(i64::MIN);
        (if wrapped.contains(&micros) { micros + (1 << 64) } else { micros }, rest)
    }
}

fn clocks(array: &ArrayRef, stored: &Cells<'_>, ty: Type, nanos: i64, finer: Finer) -> Converted<ArrayRef> {
    let (range, utc) = (if ty == Type::Time { 0..=MICROS_PER_DAY } else { MICROS }, Zone::default());
    let moment = |at| {
        let (micros, rest) = stored.moment(at, nanos);
        let fitting = i64::try_from(micros).ok().filter(|it| range.contains(it));
        fitting.map(|it| (it, rest)).ok_or_else(|| format!("{micros} microseconds is out of range for {ty}"))
    };
    let write = |out: &mut String, (micros, rest): (i64, i64)| {
        match ty {
            Type::Time => time::write_time(out, micros),
            _ => time::write_any_timestamp(out, micros, (ty == Type::Timestamptz).then_some(&utc)),
        }
        if let Some(seconds) = out.rfind(':').filter(|_| rest > 0) {
            let end = out[seconds..].find(['+', ' ']).map_or(out.len(), |len| seconds + len);
            out.replace_range(seconds + 3..end, &format!(".{:06}{rest:03}", micros.rem_euclid(1_000_000)));
        }
    };
    let micros = |at| match moment(at)? {
        exact @ (_, 1..) if finer == Finer::Refuse => {
            let mut text = String::new();
            write(&mut text, exact);
            Err(format!(
                "{} is finer than a microsecond; add `timestamps: truncate` to the reader, or read it as text",
                quote(&text)
            ))
        }
        (micros, _) => Ok(micros),
    };
    match ty {
        _ if finer == Finer::AsText => texts(array, |out, at| moment(at).map(|it| write(out, it))),
        Type::Time => values::<Time64MicrosecondType>(array, ty, micros),
        _ => values::<TimestampMicrosecondType>(array, ty, micros),
    }
}

fn values<T: ArrowPrimitiveType>(
    array: &ArrayRef,
    ty: Type,
    value: impl Fn(usize) -> Result<T::Native, String>,
) -> Converted<ArrayRef> {
    let (mut misfits, mut fitting, nulls) = (Vec::new(), NullBufferBuilder::new(array.len()), array.nulls());
    let values: Vec<_> = (0..array.len())
        .map(|at| {
            let value =
                if nulls.is_some_and(|it| it.is_null(at)) { Ok(Default::default()) } else { value(at) };
            fitting.append(value.is_ok());
            value.map_err(|reason| misfits.push((at, reason))).unwrap_or_default()
        })
        .collect();
    let array = PrimitiveArray::<T>::new(values.into(), NullBuffer::union(nulls, fitting.finish().as_ref()));
    Converted { array: Arc::new(array.with_data_type(arrow_type(ty))), misfits }
}

pub fn texts(
    array: &ArrayRef,
    mut write: impl FnMut(&mut String, usize) -> Result<(), String>,
) -> Converted<ArrayRef> {
    let (mut texts, mut misfits, mut text) = (StringBuilder::new(), Vec::new(), String::new());
    for at in 0..array.len() {
        text.clear();
        let written = array.is_valid(at).then(|| write(&mut text, at));
        let written = written.and_then(|it| it.map_err(|reason| misfits.push((at, reason))).ok());
        texts.append_option(written.map(|()| &text));
    }
    Converted { array: Arc::new(texts.finish()), misfits }
}

fn half(bytes: &[u8]) -> f32 {
    type Half = <arrow_array::types::Float16Type as ArrowPrimitiveType>::Native;
    Half::from_le_bytes([bytes[0], bytes[1]]).to_f32()
}

fn is_numeric(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    text == "NaN" || unsigned == "Infinity" || unsigned.splitn(2, '.').all(is_digits)
}

fn utf8(bytes: &[u8]) -> Result<&str, String> {
    str::from_utf8(bytes).map_err(|_| format!("{} is not UTF-8", shown(bytes)))
}

fn shown(bytes: &[u8]) -> String {
    let mut text = String::new();
    write_bytea(&mut text, &bytes[..bytes.len().min(32)]);
    text + if bytes.len() > 32 { "..." } else { "" }
}

fn write_bytea(out: &mut String, bytes: &[u8]) {
    out.push_str("\\x");
    let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
    out.extend(digits.map(|digit| char::from(b"0123456789abcdef"[usize::from(digit)])));
}

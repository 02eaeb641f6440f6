//! Rows in COPY's binary form to Arrow, a column at a time.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, ArrowPrimitiveType, BooleanArray, PrimitiveArray, StringArray,
    types::{
        Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
        Time64MicrosecondType, TimestampMicrosecondType,
    },
};
use arrow_buffer::{NullBufferBuilder, OffsetBuffer};
use batchline_api::{
    BadRow, Column, Failure, Result, Type, Zone, arrow_type,
    convert::to_text,
    values::{Misfit, number::POWERS_OF_TEN, time::MICROS_PER_DAY},
};
use uuid::{Uuid, fmt::Hyphenated};

use super::columns::{Selected, Wire, changed_type};
use crate::postgres::writer::encode::EPOCH_DAYS;

/// Arrow counts a column's text in 31 bits, and a uuid is nearly twice as long once it is printed.
pub const TUPLES_BYTES_MAX: usize = 1 << 30;

pub struct Decoded {
    /// A `numeric(p,s)` column that holds a NaN is plain `numeric` here.
    pub columns: Vec<Column>,
    pub rows: usize,
    /// The rows with a value that its type cannot hold, which is null in `columns`.
    pub bad: Vec<BadRow>,
}

fn malformed() -> Failure {
    Failure::fatal("the rows from Postgres are not in the form that was asked for")
}

/// Takes one field off the front of `rest`. The inner `None` is a null.
#[inline(always)]
fn field<'a>(rest: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let (length, after) = rest.split_first_chunk()?;
    *rest = after;
    match usize::try_from(i32::from_be_bytes(*length)) {
        Ok(length) => rest.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

#[inline]
pub fn first_tuple(tuples: &[u8], fields: usize) -> Result<&[u8]> {
    let mut rest = tuples.strip_prefix(&(fields as u16).to_be_bytes()).ok_or_else(malformed)?;
    (0..fields).try_for_each(|_| field(&mut rest).map(drop)).ok_or_else(malformed)?;
    Ok(&tuples[..tuples.len() - rest.len()])
}

pub fn decode(selected: &[Selected], mut tuples: &[u8]) -> Result<Decoded> {
    if tuples.len() > TUPLES_BYTES_MAX {
        return Err(Failure::fatal(format!("a chunk's rows take more than {TUPLES_BYTES_MAX} bytes"))
            .advise("leave the widest columns out"));
    }
    let mut fields = Fields { rests: Vec::new(), misfits: Vec::new() };
    while !tuples.is_empty() {
        let tuple = first_tuple(tuples, selected.len())?;
        fields.rests.push(&tuple[size_of::<u16>()..]);
        tuples = &tuples[tuple.len()..];
    }
    let (mut columns, mut bad) = (Vec::new(), Vec::new());
    for column in selected {
        columns.push(fields.column(column.wire)?);
        // A column of this precision and scale cannot hold a number that misses them.
        if matches!(column.ty(), Type::Decimal { .. }) && !fields.misfits.is_empty() {
            return Err(changed_type(&column.name, column.ty()));
        }
        bad.extend(fields.misfits.drain(..).map(|(row, _)| BadRow {
            origin: row as u32,
            reason: format!("column {}: the value {}", column.name, Misfit::Range.describe(column.ty())),
        }));
    }
    Ok(Decoded { columns, rows: fields.rests.len(), bad })
}

struct Fields<'a> {
    /// What is left of each row, from the next column on.
    rests: Vec<&'a [u8]>,
    /// By row, the values of the column in hand that could not be read.
    misfits: Vec<(usize, &'a [u8])>,
}

impl<'a> Fields<'a> {
    #[inline(always)]
    fn next(&mut self) -> impl Iterator<Item = Option<&'a [u8]>> {
        self.rests.iter_mut().map(|rest| field(rest).flatten())
    }

    fn column(&mut self, wire: Wire) -> Result<Column> {
        let ty = if let Wire::Typed(ty) = wire { ty } else { Type::Text };
        let array = match ty {
            Type::Text if wire == Wire::Uuid => self.texts(|out, bytes| {
                let uuid = Uuid::from_slice(bytes).unwrap_or_default().hyphenated();
                out.extend_from_slice(uuid.encode_lower(&mut [0; Hyphenated::LENGTH]).as_bytes());
            })?,
            Type::Text | Type::Numeric => self.texts(Vec::extend_from_slice)?,
            Type::Boolean => Arc::new(self.next().map(|it| it.map(|it| it != [0])).collect::<BooleanArray>()),
            Type::SmallInt => self.primitive::<Int16Type>(ty, |it| fixed(it, i16::from_be_bytes)),
            Type::Integer => self.primitive::<Int32Type>(ty, |it| fixed(it, i32::from_be_bytes)),
            Type::BigInt => self.primitive::<Int64Type>(ty, |it| fixed(it, i64::from_be_bytes)),
            Type::Real => self.primitive::<Float32Type>(ty, |it| fixed(it, f32::from_be_bytes)),
            Type::Double => self.primitive::<Float64Type>(ty, |it| fixed(it, f64::from_be_bytes)),
            Type::Time => self.primitive::<Time64MicrosecondType>(ty, |it| fixed(it, i64::from_be_bytes)),
            Type::Date => self.primitive::<Date32Type>(ty, date),
            Type::Timestamp | Type::Timestamptz => self.primitive::<TimestampMicrosecondType>(ty, timestamp),
            Type::Decimal { precision, scale } => {
                let array = self.primitive::<Decimal128Type>(ty, |it| scaled(it, precision, scale));
                return Ok(self.with_nans(Column { ty, array }));
            }
        };
        Ok(Column { ty, array })
    }

    fn primitive<T: ArrowPrimitiveType>(
        &mut self,
        ty: Type,
        read: impl Fn(&[u8]) -> Option<T::Native>,
    ) -> ArrayRef {
        let (mut nulls, mut misfits) = (NullBufferBuilder::new(self.rests.len()), Vec::new());
        let value = |(row, bytes): (usize, Option<&'a [u8]>)| {
            let value = bytes.and_then(&read);
            if let (Some(bytes), None) = (bytes, value) {
                misfits.push((row, bytes));
            }
            nulls.append(value.is_some());
            value.unwrap_or_default()
        };
        let values: Vec<_> = self.next().enumerate().map(value).collect();
        self.misfits = misfits;
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls.finish()).with_data_type(arrow_type(ty)))
    }

    fn texts(&mut self, put: impl Fn(&mut Vec<u8>, &[u8])) -> Result<ArrayRef> {
        let (mut nulls, mut bytes) = (NullBufferBuilder::new(self.rests.len()), Vec::new());
        let mut offsets = Vec::with_capacity(self.rests.len() + 1);
        offsets.push(0);
        for value in self.next() {
            nulls.append(value.inspect(|value| put(&mut bytes, value)).is_some());
            offsets.push(bytes.len() as i32);
        }
        let texts = StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls.finish());
        Ok(Arc::new(texts.map_err(|_| malformed())?))
    }

    /// A scaled integer has no NaN, so a column that holds one becomes checked text.
    fn with_nans(&mut self, decimals: Column) -> Column {
        let is_nan = |(_, bytes): &mut (usize, &[u8])| bytes.get(4..6) == Some(&[0xc0, 0]);
        let nans: Vec<_> = self.misfits.extract_if(.., is_nan).map(|(row, _)| row).collect();
        if nans.is_empty() {
            return decimals;
        }
        let texts = to_text(&decimals, &Zone::default());
        let mended = texts
            .iter()
            .enumerate()
            .map(|(row, text)| nans.binary_search(&row).map_or(text, |_| Some("NaN")));
        Column { ty: Type::Numeric, array: Arc::new(mended.collect::<StringArray>()) }
    }
}

#[inline(always)]
fn fixed<const N: usize, T>(bytes: &[u8], read: impl Fn([u8; N]) -> T) -> Option<T> {
    bytes.try_into().ok().map(read)
}

/// The infinities are the ends of the integer's range, here as on the server.
fn date(bytes: &[u8]) -> Option<i32> {
    let days = fixed(bytes, i32::from_be_bytes)?;
    Some(if days == i32::MIN { days } else { days.saturating_add(EPOCH_DAYS) })
}

/// Counted from 1970, the server's last thirty years are out of reach.
fn timestamp(bytes: &[u8]) -> Option<i64> {
    match fixed(bytes, i64::from_be_bytes)? {
        infinite @ (i64::MIN | i64::MAX) => Some(infinite),
        micros => micros.checked_add(i64::from(EPOCH_DAYS) * MICROS_PER_DAY).filter(|&it| it != i64::MAX),
    }
}

/// A `numeric` times ten to the `scale`, if that is exact and fits.
#[inline]
fn scaled(bytes: &[u8], precision: u8, scale: u8) -> Option<i128> {
    let [_, weight, sign, shown_scale, digits @ ..] = bytes.as_chunks::<2>().0 else { return None };
    if !matches!(sign, [0 | 0x40, 0]) || u16::from_be_bytes(*shown_scale) > scale.into() {
        return None;
    }
    let Some((last, leading)) = digits.split_last() else { return Some(0) };
    let digit = |pair: &[u8; 2]| u16::from_be_bytes(*pair);
    let power = |exponent: i32| POWERS_OF_TEN.get(exponent as usize).map(|power| power.unsigned_abs());
    let high = (leading.iter())
        .try_fold(0_u128, |sum, pair| sum.checked_mul(10_000)?.checked_add(digit(pair).into()))?;
    // Each digit is in base 10,000. The last may end in up to three zeros that lie beyond the scale.
    let magnitude =
        match 4 * (i32::from(i16::from_be_bytes(*weight)) - leading.len() as i32) + i32::from(scale) {
            shift @ 0.. => {
                high.checked_mul(10_000)?.checked_add(digit(last).into())?.checked_mul(power(shift)?)?
            }
            shift @ -3..0 => {
                let kept = digit(last) / [1, 10, 100, 1000][shift.unsigned_abs() as usize];
                high.checked_mul(power(4 + shift)?)?.checked_add(kept.into())?
            }
            _ => return None,
        };
    let value = (magnitude < power(precision.into())?).then_some(magnitude as i128)?;
    Some(if sign[0] == 0 { value } else { -value })
}

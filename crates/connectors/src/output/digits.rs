//! A short cut to [`convert::to_text`] for the commonest values, whose formatting is most of an export's work.

use arrow_array::{
    Array, ArrowPrimitiveType, StringArray,
    cast::AsArray,
    types::{Decimal128Type, Int32Type, Int64Type, TimestampMicrosecondType},
};
use arrow_buffer::OffsetBuffer;
use batchline_api::{
    Column, Type, Zone, convert,
    values::time::{self, MICROS_PER_DAY as DAY, MICROS_PER_SECOND as SECOND},
};

pub fn to_text(column: &Column, zone: &Zone) -> StringArray {
    let quick = match column.ty {
        Type::Integer => print::<Int32Type>(column, |out, value| scaled(out, value.into(), 0)),
        Type::BigInt => print::<Int64Type>(column, |out, value| scaled(out, value, 0)),
        Type::Decimal { scale, .. } => {
            print::<Decimal128Type>(column, |out, value| scaled(out, value.try_into().ok()?, scale))
        }
        Type::Timestamp => print::<TimestampMicrosecondType>(column, wall),
        Type::Timestamptz => {
            let (mut known, mut suffix) = (None, String::new());
            print::<TimestampMicrosecondType>(column, |out, instant| {
                let (start, offset) =
                    (out.len(), (!time::is_infinite(instant)).then(|| zone.offset_at(instant))?);
                wall(out, instant.checked_add(i64::from(offset) * SECOND)?)?;
                if known.replace(offset) != Some(offset) {
                    suffix.clear();
                    time::write_any_timestamp(&mut suffix, instant, Some(zone));
                    suffix.drain(..out.len() - start);
                }
                out.extend_from_slice(suffix.as_bytes());
                Some(())
            })
        }
        _ => None,
    };
    quick.unwrap_or_else(|| convert::to_text(column, zone).array)
}

/// Gives up on the whole column if `write` does on a value.
fn print<T: ArrowPrimitiveType>(
    column: &Column,
    mut write: impl FnMut(&mut Vec<u8>, T::Native) -> Option<()>,
) -> Option<StringArray> {
    let array = column.array.as_primitive::<T>();
    let (mut bytes, mut ends) = (Vec::with_capacity(8 * array.len()), Vec::with_capacity(array.len() + 1));
    ends.push(0);
    for value in array {
        value.map_or(Some(()), |value| write(&mut bytes, value))?;
        ends.push(i32::try_from(bytes.len()).ok()?);
    }
    StringArray::try_new(OffsetBuffer::new(ends.into()), bytes.into(), array.nulls().cloned()).ok()
}

/// Fills `places` with the last digits of `value`.
#[inline]
fn fill(places: &mut [u8], mut value: u64) {
    for place in places.iter_mut().rev() {
        (*place, value) = (b'0' + (value % 10) as u8, value / 10);
    }
}

#[inline]
fn scaled(out: &mut Vec<u8>, value: i64, scale: u8) -> Option<()> {
    let (magnitude, scale, mut places) = (value.unsigned_abs(), usize::from(scale), [0; 20]);
    let count = (magnitude.checked_ilog10().unwrap_or(0) as usize).max(scale) + 1;
    let places = places.get_mut(..count)?;
    fill(places, magnitude);
    if value < 0 {
        out.push(b'-');
    }
    out.extend_from_slice(&places[..count - scale]);
    if scale > 0 {
        out.push(b'.');
        out.extend_from_slice(&places[count - scale..]);
    }
    Some(())
}

#[inline]
fn wall(out: &mut Vec<u8>, micros: i64) -> Option<()> {
    let date = time::civil_date(micros.div_euclid(DAY) as i32).ok()?;
    let (seconds, fraction) = (micros.rem_euclid(DAY) / SECOND, micros.rem_euclid(SECOND));
    let mut text = *b"0000-00-00 00:00:00.000000";
    fill(&mut text[..4], date.year() as u64);
    let pairs = [date.month().into(), date.day().into(), seconds / 3600, seconds / 60 % 60, seconds % 60];
    for (at, value) in [5, 8, 11, 14, 17].into_iter().zip(pairs) {
        fill(&mut text[at..at + 2], value as u64);
    }
    fill(&mut text[20..], fraction as u64);
    let length = if fraction == 0 { 19 } else { text.iter().rposition(|&digit| digit != b'0')? + 1 };
    out.extend_from_slice(&text[..length]);
    Some(())
}

#[cfg(test)]
mod tests {
    use arrow_array::{Decimal128Array, Int64Array, make_array};
    use batchline_api::arrow_type;

    use super::*;

    #[test]
    fn the_short_cut_gives_the_same_text() {
        let zone: Zone = "America/St_Johns".to_owned().try_into().unwrap();
        let spread =
            (0..40).flat_map(|power| [3_i64.pow(power), -(3_i64.pow(power)), 10_i64.pow(power % 19)]);
        let mut columns: Vec<_> =
            spread.chain([0, i64::MIN, i64::MAX]).map(|it| vec![Some(it), None]).collect();
        columns.push((0..400).map(|day| Some((20_000 + day) * (DAY + 1000))).collect());
        for values in columns {
            let wide: Decimal128Array = values.iter().map(|value| value.map(i128::from)).collect();
            let narrow = Int64Array::from(values).into_data();
            let decimals =
                [0, 2, 19, 30].map(|scale| (Type::Decimal { precision: 38, scale }, wide.to_data()));
            let others = [Type::BigInt, Type::Timestamp, Type::Timestamptz].map(|ty| (ty, narrow.clone()));
            for (ty, data) in decimals.into_iter().chain(others) {
                let array = make_array(data.into_builder().data_type(arrow_type(ty)).build().unwrap());
                let column = Column { ty, array };
                assert_eq!(to_text(&column, &zone), convert::to_text(&column, &zone).array);
            }
        }
    }
}

//! Converts a column of the rows to the type of the table's column.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, PrimitiveArray, StringArray,
    cast::AsArray,
    types::{
        Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
        Time64MicrosecondType, TimestampMicrosecondType,
    },
};
use batchline_api::{
    Column, Type, Zone, arrow_type,
    convert::{Converted, from_text, to_text},
    quote,
    values::{
        Misfit,
        number::{DECIMAL_DIGITS_MAX, POWERS_OF_TEN},
        spelling::Spelling,
        time::{MICROS_PER_DAY, is_infinite},
    },
};

use super::{form::Form, literal, plan::Mapping};

const WHOLE: Type = Type::Decimal { precision: DECIMAL_DIGITS_MAX, scale: 0 };

/// One column of a chunk, ready to be encoded.
pub struct Cells {
    pub form: Form,
    /// A decimal keeps its own scale, for the server to round.
    pub column: Column,
    /// By row, the values that only the server can read. They are null in `column`.
    pub literals: BTreeMap<usize, String>,
    /// Each reason is a sentence that begins with the value.
    pub misfits: Vec<(usize, String)>,
}

impl Cells {
    pub fn convert(mapping: &Mapping, array: &ArrayRef, zone: &Zone) -> Cells {
        let column = Column { ty: mapping.source_type, array: array.clone() };
        let mut cells = Cells { form: mapping.form, column, literals: BTreeMap::new(), misfits: Vec::new() };
        match mapping.form {
            Form::Typed(ty) if cells.column.ty == Type::Text => {
                cells.parse(ty, zone, Some(&mapping.spelling))
            }
            Form::Typed(ty) => cells.cast(ty, zone),
            _ => {
                cells.print(zone);
                cells.check_texts(&mapping.target.declared);
            }
        }
        cells
    }

    fn print(&mut self, zone: &Zone) {
        self.column = Column { ty: Type::Text, array: Arc::new(to_text(&self.column, zone)) };
    }

    fn parse(&mut self, ty: Type, zone: &Zone, spelling: Option<&Spelling>) {
        let texts = self.column.array.as_string::<i32>();
        let trusted = spelling.is_none_or(|spelling| spelling.trusts_strict(ty));
        if ty == Type::Numeric
            && trusted
            && texts.iter().flatten().all(batchline_api::values::number::is_plain)
        {
            self.column.ty = ty;
            return;
        }
        let Converted { array, misfits } = from_text(texts, ty, zone, spelling);
        for (row, reason) in misfits {
            let text = texts.value(row);
            let has_digits = text.bytes().any(|byte| byte.is_ascii_digit());
            let as_it_stands = trusted || !has_digits;
            let respelled = || spelling?.respell(text, ty, zone).ok().flatten();
            let is_literal = |text: &String| literal::is_beyond_us(text, ty);
            let plain = as_it_stands.then(|| text.to_owned()).filter(is_literal);
            match plain.or_else(|| respelled().filter(is_literal)) {
                Some(literal) => drop(self.literals.insert(row, literal)),
                None => self.misfits.push((row, reason)),
            }
        }
        self.column = Column { ty, array };
    }

    /// As Postgres's assignment casts do.
    fn cast(&mut self, to: Type, zone: &Zone) {
        use Type::{
            BigInt, Date, Decimal, Double, Integer, Numeric, Real, SmallInt, Time, Timestamp, Timestamptz,
        };
        type Micros = TimestampMicrosecondType;
        match (self.column.ty, to) {
            // A numeric may be held in a spelling that the encoder does not read, such as NaN.
            (Numeric, Numeric) => return self.parse(to, zone, None),
            (from, _) if from == to => return,
            (Decimal { .. }, Numeric) => return,
            (Decimal { scale: held, .. }, Decimal { precision, scale }) => {
                return self.check_precision(held, precision, scale, zone);
            }
            (SmallInt, _) => self.map::<Int16Type, Int64Type>(BigInt, |value| Some(value.into())),
            (Integer, _) => self.map::<Int32Type, Int64Type>(BigInt, |value| Some(value.into())),
            (BigInt, SmallInt) => self.map::<Int64Type, Int16Type>(to, |value| value.try_into().ok()),
            (BigInt, Integer) => self.map::<Int64Type, Int32Type>(to, |value| value.try_into().ok()),
            (BigInt, Real) => self.map::<Int64Type, Float32Type>(to, |value| Some(value as f32)),
            (BigInt, Double) => self.map::<Int64Type, Float64Type>(to, |value| Some(value as f64)),
            (BigInt, _) => self.map::<Int64Type, Decimal128Type>(WHOLE, |value| Some(value.into())),
            (Real, Numeric | Decimal { .. }) => self.keep_digits::<Float32Type>(f32::DIGITS),
            (Double, Numeric | Decimal { .. }) => self.keep_digits::<Float64Type>(f64::DIGITS),
            (Real, _) => self.map::<Float32Type, Float64Type>(Double, |value| Some(value.into())),
            (Double, Real) => self.map::<Float64Type, Float32Type>(to, |wide| {
                let narrow = wide as f32;
                (narrow.is_infinite() == wide.is_infinite() && (narrow == 0.0) == (wide == 0.0))
                    .then_some(narrow)
            }),
            (Double, _) => self.map::<Float64Type, Int64Type>(BigInt, |value| {
                let whole = value.round_ties_even();
                (i64::MIN as f64..-(i64::MIN as f64)).contains(&whole).then_some(whole as i64)
            }),
            (Decimal { scale: 0, .. }, SmallInt | Integer | BigInt) => {
                self.map::<Decimal128Type, Int64Type>(BigInt, |value| value.try_into().ok());
            }
            (Decimal { .. } | Numeric, SmallInt | Integer | BigInt) => {
                self.print(zone);
                self.parse(WHOLE, zone, None);
                let beyond = std::mem::take(&mut self.literals).into_iter();
                self.misfits.extend(beyond.map(|(row, text)| (row, out_of_range(quote(&text), to))));
            }
            (Date, _) => self.map::<Date32Type, Micros>(Timestamp, |days| match days {
                i32::MIN => Some(i64::MIN),
                i32::MAX => Some(i64::MAX),
                _ => i64::from(days).checked_mul(MICROS_PER_DAY),
            }),
            (Timestamptz, _) => self.map::<Micros, Micros>(Timestamp, |instant| Some(zone.wall_of(instant))),
            (Timestamp, Timestamptz) => self.map::<Micros, Micros>(to, |wall| {
                if is_infinite(wall) { Some(wall) } else { zone.instant_of(wall).ok() }
            }),
            (Timestamp, Date) => self.map::<Micros, Date32Type>(to, |wall| match wall {
                i64::MIN => Some(i32::MIN),
                i64::MAX => Some(i32::MAX),
                _ => wall.div_euclid(MICROS_PER_DAY).try_into().ok(),
            }),
            (Timestamp, Time) => self.map::<Micros, Time64MicrosecondType>(to, |wall| {
                (!is_infinite(wall)).then(|| wall.rem_euclid(MICROS_PER_DAY))
            }),
            _ => {
                self.print(zone);
                return self.parse(to, zone, None);
            }
        }
        // Each step above leads nearer to the target.
        self.cast(to, zone);
    }

    fn map<F: ArrowPrimitiveType<Native: Display>, T: ArrowPrimitiveType>(
        &mut self,
        ty: Type,
        convert: impl Fn(F::Native) -> Option<T::Native>,
    ) {
        let from = self.column.array.as_primitive::<F>();
        let to: PrimitiveArray<T> = from.unary_opt(convert);
        if to.null_count() > from.null_count() {
            let named = if let Form::Typed(target) = self.form { target } else { ty };
            let lost = (0..from.len()).filter(|&row| from.is_valid(row) && to.is_null(row));
            self.misfits
                .extend(lost.map(|row| (row, out_of_range(quote(&from.value(row).to_string()), named))));
        }
        self.column = Column { ty, array: Arc::new(to.with_data_type(arrow_type(ty))) };
    }

    /// Postgres keeps only the digits of a float that are sure, and no trailing zeros.
    fn keep_digits<F: ArrowPrimitiveType<Native: Into<f64>>>(&mut self, digits: u32) {
        let print = |value: f64| {
            let text = format!("{value:.*e}", digits as usize - 1);
            match text.split_once('e') {
                Some((mantissa, exponent)) => format!("{}e{exponent}", mantissa.trim_end_matches('0')),
                None => text,
            }
        };
        let floats = self.column.array.as_primitive::<F>().iter();
        let texts: StringArray = floats.map(|value| value.map(|value| print(value.into()))).collect();
        self.column = Column { ty: Type::Numeric, array: Arc::new(texts) };
    }

    /// Finds the decimals, held at scale `held`, that will overflow once the server has rounded them.
    fn check_precision(&mut self, held: u8, precision: u8, scale: u8, zone: &Zone) {
        let Some(&bound) = POWERS_OF_TEN.get(usize::from(precision - scale + held)) else { return };
        let half = held.checked_sub(scale).map_or(0, |dropped| POWERS_OF_TEN[usize::from(dropped)] / 2);
        let (decimals, bound) =
            (self.column.array.as_primitive::<Decimal128Type>(), (bound - half).unsigned_abs());
        for (row, value) in decimals.values().iter().enumerate() {
            if value.unsigned_abs() >= bound && decimals.is_valid(row) {
                let one = Column { ty: self.column.ty, array: self.column.array.slice(row, 1) };
                let text = quote(to_text(&one, zone).value(0));
                self.misfits.push((row, out_of_range(text, Type::Decimal { precision, scale })));
            }
        }
    }

    fn check_texts(&mut self, declared: &str) {
        let texts = self.column.array.as_string::<i32>();
        let offsets = texts.value_offsets();
        let has_nul =
            memchr::memchr(0, &texts.value_data()[offsets[0] as usize..offsets[texts.len()] as usize])
                .is_some();
        if !has_nul && matches!(self.form, Form::Text { chars_max: None } | Form::Jsonb) {
            return;
        }
        let fault = |text: &str| match self.form {
            _ if has_nul && text.contains('\0') => {
                Some("holds a NUL character, which Postgres cannot store".to_owned())
            }
            Form::Text { chars_max: Some(most) } if text.len() > most => {
                // Postgres drops spaces that do not fit.
                (text.trim_end_matches(' ').chars().count() > most)
                    .then(|| format!("is too long for {declared}"))
            }
            Form::Uuid => literal::parse_uuid(text).is_none().then(|| "is not a valid uuid".to_owned()),
            Form::Other(dates) => literal::guesswork(text, dates)
                .map(|piece| format!("holds {}, which is not an ISO date or time", quote(&piece))),
            _ => None,
        };
        let faults = texts.iter().enumerate().filter_map(|(row, text)| {
            let fault = fault(text?)?;
            Some((row, format!("{} {fault}", quote(text?))))
        });
        self.misfits.extend(faults);
    }

    pub fn text(&self, row: usize) -> Option<String> {
        let one = Column { ty: self.column.ty, array: self.column.array.slice(row, 1) };
        let printed = || to_text(&one, &Zone::default()).iter().flatten().next().map(str::to_owned);
        self.literals.get(&row).cloned().or_else(printed)
    }

    /// The text that the server reads as the same values.
    pub fn texts(&self) -> StringArray {
        let texts = to_text(&self.column, &Zone::default());
        if self.literals.is_empty() {
            return texts;
        }
        let rows = texts.iter().enumerate();
        rows.map(|(row, text)| self.literals.get(&row).map(String::as_str).or(text)).collect()
    }
}

fn out_of_range(value: String, ty: Type) -> String {
    format!("{value} {}", Misfit::Range.describe(ty))
}

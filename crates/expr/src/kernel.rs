//! How a function is applied to columns: nulls, constants and faults are dealt with here, once.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, ArrowPrimitiveType, BooleanArray, Datum, PrimitiveArray, StringArray,
    cast::AsArray,
    new_null_array,
    types::{
        Date32Type, Decimal128Type, Float32Type, Float64Type, Int16Type, Int32Type, Int64Type,
        IntervalMonthDayNano, IntervalMonthDayNanoType, Time64MicrosecondType, TimestampMicrosecondType,
    },
};
use arrow_buffer::{BooleanBuffer, NullBuffer, OffsetBuffer};
use arrow_schema::ArrowError;
use batchline_api::{Failure, Result, Scope, Type, values::Misfit};
use bigdecimal::BigDecimal;

use crate::{
    functions::{
        compare::{self, Comparison},
        interval::Interval,
        numeric, time,
    },
    ty::*,
};

/// The text of one batch together with all that an expression builds from it. Arrow's offsets end at 2 GB.
pub const BATCH_TEXT_BYTES_MAX: usize = 1 << 30;

/// What is wrong with one row.
#[derive(Clone, Debug)]
pub enum Fault {
    Range,
    Other(String),
}

pub type Answer<T> = Result<T, Fault>;

impl Fault {
    pub fn describe(self, result: Ty) -> String {
        match self {
            Fault::Range => format!("the result is out of range for {result}"),
            Fault::Other(reason) => reason,
        }
    }
}

impl From<&str> for Fault {
    fn from(reason: &str) -> Fault {
        Fault::Other(reason.to_owned())
    }
}

impl From<Misfit> for Fault {
    fn from(_: Misfit) -> Fault {
        Fault::Range
    }
}

pub fn narrow<T: TryFrom<W>, W>(wide: W) -> Answer<T> {
    T::try_from(wide).map_err(|_| Fault::Range)
}

pub fn arrow_failure(error: ArrowError) -> Failure {
    Failure::fatal(format!("cannot compute an expression: {error}"))
}

pub fn check_room(bytes: usize, room: usize) -> Result<()> {
    if bytes <= room {
        return Ok(());
    }
    Err(Failure::fatal(format!("the expression takes a chunk past {BATCH_TEXT_BYTES_MAX} bytes of text"))
        .advise("give the step a smaller `chunk`"))
}

pub fn text_bytes(array: &dyn Array) -> usize {
    let offsets = array.as_string_opt::<i32>().map_or(&[0][..], StringArray::value_offsets);
    (offsets[offsets.len() - 1] - offsets[0]) as usize
}

/// A value for each row, or one value that stands for all of them.
#[derive(Clone, Debug)]
pub struct Series {
    pub ty: Ty,
    pub array: ArrayRef,
    pub scalar: bool,
}

impl Datum for Series {
    fn get(&self) -> (&dyn Array, bool) {
        (&self.array, self.scalar)
    }
}

impl Series {
    pub fn one(ty: Ty, array: impl Array + 'static) -> Series {
        Series { ty, array: Arc::new(array), scalar: true }
    }

    pub fn null(ty: Ty) -> Series {
        Series { ty, array: new_null_array(&ty.arrow(), 1), scalar: true }
    }

    /// The rows that are not null.
    pub fn valid(&self, len: usize) -> BooleanBuffer {
        match self.array.nulls() {
            Some(nulls) if !self.scalar => nulls.inner().clone(),
            _ => filled(self.array.null_count() == 0, len),
        }
    }

    /// The rows in which a boolean is `truth`, and so not null.
    pub fn is(&self, truth: bool, len: usize) -> BooleanBuffer {
        let values = self.array.as_boolean().values();
        let matching = match (self.scalar, truth) {
            (true, _) => filled(values.value(0) == truth, len),
            (false, true) => values.clone(),
            (false, false) => !values,
        };
        &matching & &self.valid(len)
    }

    /// `self` in the rows of `chosen`, and `other` in the rest.
    pub fn or_else(&self, chosen: &BooleanBuffer, other: &Series, room: usize) -> Result<Series> {
        let count = chosen.count_set_bits();
        let bytes = |side: &Series, rows| text_bytes(&side.array) * if side.scalar { rows } else { 1 };
        check_room(bytes(self, count) + bytes(other, chosen.len() - count), room)?;
        let array = arrow_select::zip::zip(&BooleanArray::new(chosen.clone(), None), self, other);
        Ok(Series { ty: self.ty, array: array.map_err(arrow_failure)?, scalar: false })
    }

    fn view(&self) -> View<'_> {
        let array = &self.array;
        match self.ty {
            TEXT | NUMERIC | Ty::Unknown => View::Text(array.as_string()),
            BOOLEAN => View::Boolean(array.as_boolean()),
            SMALLINT => View::I16(array.as_primitive::<Int16Type>().values()),
            INTEGER => View::I32(array.as_primitive::<Int32Type>().values()),
            DATE => View::I32(array.as_primitive::<Date32Type>().values()),
            BIGINT => View::I64(array.as_primitive::<Int64Type>().values()),
            TIME => View::I64(array.as_primitive::<Time64MicrosecondType>().values()),
            TIMESTAMP | TIMESTAMPTZ => View::I64(array.as_primitive::<TimestampMicrosecondType>().values()),
            Ty::Of(Type::Decimal { .. }) => View::I128(array.as_primitive::<Decimal128Type>().values()),
            REAL => View::F32(array.as_primitive::<Float32Type>().values()),
            DOUBLE => View::F64(array.as_primitive::<Float64Type>().values()),
            INTERVAL => View::Interval(array.as_primitive::<IntervalMonthDayNanoType>().values()),
        }
    }
}

pub fn filled(set: bool, len: usize) -> BooleanBuffer {
    if set { BooleanBuffer::new_set(len) } else { BooleanBuffer::new_unset(len) }
}

#[derive(Clone, Copy)]
enum View<'a> {
    Text(&'a StringArray),
    Boolean(&'a BooleanArray),
    I16(&'a [i16]),
    I32(&'a [i32]),
    I64(&'a [i64]),
    I128(&'a [i128]),
    F32(&'a [f32]),
    F64(&'a [f64]),
    Interval(&'a [IntervalMonthDayNano]),
}

/// The arguments in one row. Binding has settled their types, so each is read as what it is.
pub struct Row<'a> {
    pub args: &'a [Series],
    pub result: Ty,
    pub scope: &'a Scope,
    /// With each view, a mask that turns any index into zero if the argument is a scalar.
    views: &'a [(View<'a>, usize)],
    index: usize,
}

impl<'a> Row<'a> {
    #[inline(always)]
    fn at(&self, arg: usize) -> (View<'a>, usize) {
        let (view, mask) = self.views[arg];
        (view, self.index & mask)
    }

    /// An integer, a boolean, days or microseconds.
    #[inline(always)]
    pub fn int(&self, arg: usize) -> i64 {
        match self.at(arg) {
            (View::I16(values), index) => values[index].into(),
            (View::I32(values), index) => values[index].into(),
            (View::I64(values), index) => values[index],
            (View::Boolean(values), index) => values.value(index).into(),
            _ => unreachable!("bound as an integer"),
        }
    }

    /// An integer, or a decimal times ten to its scale.
    #[inline(always)]
    pub fn scaled(&self, arg: usize) -> i128 {
        match self.at(arg) {
            (View::I128(values), index) => values[index],
            _ => self.int(arg).into(),
        }
    }

    pub fn float(&self, arg: usize) -> f64 {
        match self.at(arg) {
            (View::F32(values), index) => values[index].into(),
            (View::F64(values), index) => values[index],
            _ => unreachable!("bound as a float"),
        }
    }

    pub fn text(&self, arg: usize) -> &'a str {
        let (View::Text(values), index) = self.at(arg) else { unreachable!("bound as text") };
        values.value(index)
    }

    /// `None` for a null, and for an argument that was left out.
    pub fn optional_text(&self, arg: usize) -> Option<&'a str> {
        self.args.get(arg)?.array.is_valid(self.at(arg).1).then(|| self.text(arg))
    }

    pub fn interval(&self, arg: usize) -> Interval {
        let (View::Interval(values), index) = self.at(arg) else { unreachable!("bound as an interval") };
        values[index].into()
    }

    pub fn numeric(&self, arg: usize) -> Answer<BigDecimal> {
        match self.args[arg].ty {
            NUMERIC => numeric::parse(self.text(arg)),
            fixed => Ok(BigDecimal::new(self.scaled(arg).into(), fixed.scale().into())),
        }
    }
}

/// A function of one row, which is null if any argument is, or else a function of whole columns.
#[derive(Clone, Copy)]
pub enum Kernel {
    Int(fn(&Row) -> Answer<i64>),
    Float(fn(&Row) -> Answer<f64>),
    Scaled(fn(&Row) -> Answer<i128>),
    Numeric(fn(&Row) -> Answer<BigDecimal>),
    Boolean(fn(&Row) -> Answer<bool>),
    Span(fn(&Row) -> Answer<Interval>),
    /// Appends its result.
    Text(fn(&Row, &mut String) -> Answer<()>),
    Compare(Comparison),
    Whole(fn(&mut Call) -> Result<ArrayRef>),
}

pub struct Call<'a> {
    pub args: &'a [Series],
    pub result: Ty,
    pub scope: &'a Scope,
    /// The rows whose result is wanted. The others may be given any value.
    pub live: &'a BooleanBuffer,
    /// The bytes of text that may still be built.
    pub room: usize,
    pub faults: Vec<(usize, String)>,
}

impl Call<'_> {
    pub fn run(&mut self, kernel: Kernel) -> Result<ArrayRef> {
        Ok(match kernel {
            Kernel::Int(f) => self.ints(f),
            Kernel::Float(f) if self.result == REAL => self.primitive::<Float32Type>(|row| to_real(f(row)?)),
            Kernel::Float(f) => self.primitive::<Float64Type>(f),
            Kernel::Scaled(f) => self.primitive::<Decimal128Type>(f),
            Kernel::Numeric(f) => self.texts(self.strict(), |row, out| numeric::write(out, &f(row)?))?,
            Kernel::Boolean(f) => Arc::new(self.booleans(f)),
            Kernel::Span(f) => self.primitive::<IntervalMonthDayNanoType>(|row| f(row).map(Into::into)),
            Kernel::Text(f) => self.texts(self.strict(), f)?,
            Kernel::Compare(how) => Arc::new(compare::compare(self, how)?),
            Kernel::Whole(f) => f(self)?,
        })
    }

    pub fn len(&self) -> usize {
        self.live.len()
    }

    /// The wanted rows in which no argument is null.
    pub fn strict(&self) -> BooleanBuffer {
        let nullable = self.args.iter().filter(|arg| arg.array.null_count() > 0);
        nullable.fold(self.live.clone(), |rows, arg| &rows & &arg.valid(self.len()))
    }

    /// Visits `rows` in order, and gives the nulls of the result.
    #[inline(always)]
    fn visit(&mut self, rows: BooleanBuffer, mut f: impl FnMut(&Row) -> Answer<()>) -> Option<NullBuffer> {
        let mask = |arg: &Series| if arg.scalar { 0 } else { usize::MAX };
        let views: Vec<_> = self.args.iter().map(|arg| (arg.view(), mask(arg))).collect();
        let mut faults = Vec::new();
        for (start, end) in rows.set_slices() {
            for index in start..end {
                let row =
                    Row { args: self.args, result: self.result, scope: self.scope, views: &views, index };
                if let Err(fault) = f(&row) {
                    faults.push((index, fault));
                }
            }
        }
        self.nulls_after(rows, faults)
    }

    fn nulls_after(&mut self, mut rows: BooleanBuffer, faults: Vec<(usize, Fault)>) -> Option<NullBuffer> {
        if !faults.is_empty() {
            let mut valid: Vec<_> = rows.iter().collect();
            faults.iter().for_each(|(index, _)| valid[*index] = false);
            rows = valid.into();
        }
        self.faults.extend(faults.into_iter().map(|(index, fault)| (index, fault.describe(self.result))));
        Some(NullBuffer::new(rows)).filter(|nulls| nulls.null_count() > 0)
    }

    pub fn primitive<T: ArrowPrimitiveType>(&mut self, f: impl Fn(&Row) -> Answer<T::Native>) -> ArrayRef {
        let mut values = vec![T::Native::default(); self.len()];
        let nulls = self.visit(self.strict(), |row| f(row).map(|value| values[row.index] = value));
        Arc::new(PrimitiveArray::<T>::new(values.into(), nulls).with_data_type(self.result.arrow()))
    }

    fn ints(&mut self, f: fn(&Row) -> Answer<i64>) -> ArrayRef {
        match self.result {
            SMALLINT => self.primitive::<Int16Type>(|row| narrow(f(row)?)),
            INTEGER => self.primitive::<Int32Type>(|row| narrow(f(row)?)),
            DATE => self.primitive::<Date32Type>(|row| narrow(time::days_in_range(f(row)?)?)),
            TIME => self.primitive::<Time64MicrosecondType>(f),
            TIMESTAMP | TIMESTAMPTZ => {
                self.primitive::<TimestampMicrosecondType>(|row| time::in_range(f(row)?))
            }
            _ => self.primitive::<Int64Type>(f),
        }
    }

    pub fn booleans(&mut self, f: impl Fn(&Row) -> Answer<bool>) -> BooleanArray {
        let mut values = vec![false; self.len()];
        let nulls = self.visit(self.strict(), |row| f(row).map(|value| values[row.index] = value));
        BooleanArray::new(values.into(), nulls)
    }

    pub fn texts(
        &mut self,
        rows: BooleanBuffer,
        f: impl Fn(&Row, &mut String) -> Answer<()>,
    ) -> Result<ArrayRef> {
        let (mut text, mut lengths, room) = (String::new(), vec![0; self.len()], self.room);
        let nulls = self.visit(rows, |row| {
            let start = text.len();
            if start <= room {
                f(row, &mut text).inspect_err(|_| text.truncate(start))?;
                lengths[row.index] = text.len() - start;
            }
            Ok(())
        });
        check_room(text.len(), room)?;
        let array =
            StringArray::try_new(OffsetBuffer::from_lengths(lengths), text.into_bytes().into(), nulls);
        Ok(Arc::new(array.map_err(arrow_failure)?))
    }
}

/// For `+ - * /` on reals, rounding the double result gives what single precision gives.
fn to_real(wide: f64) -> Answer<f32> {
    let real = wide as f32;
    let lost = (real.is_infinite() && wide.is_finite()) || (real == 0.0 && wide != 0.0);
    if lost { Err(Fault::Range) } else { Ok(real) }
}

//! From a serde struct to rows.

use std::{
    any::type_name,
    fmt::{Display, Write},
    marker::PhantomData,
    sync::Arc,
};

use arrow_array::{
    ArrayRef,
    builder::{ArrayBuilder, BooleanBuilder, Float64Builder, Int64Builder, StringBuilder},
    types::{Float32Type, Int16Type, Int32Type},
};
use batchline_api::{
    BadRow, Column, Failure, Result, Rows, Sifted, Type, Zone, convert::Converted, values::number,
};
use serde::{
    Serialize, Serializer,
    de::DeserializeOwned,
    ser::{Error, Impossible},
};

use super::{
    cells,
    form::Form,
    layout::{self, Fields, refuse, refuse_compounds},
    problem::Problem,
};
use crate::error::guarded;

/// Arrow's offsets have 31 bits.
const COLUMN_BYTES_MAX: usize = 1 << 30;

/// The columns are those of `T`, even with no items. Origins must ascend.
pub struct Encoder<T> {
    columns: Columns,
    origins: Vec<u32>,
    bad: Vec<BadRow>,
    row: PhantomData<fn(&T)>,
}

struct Columns {
    all: Vec<Builder>,
    /// Rows before the one in hand.
    rows: usize,
    /// Where the next field is expected.
    next: usize,
    /// Something that is wrong with every row.
    broken: Option<Failure>,
}

struct Builder {
    name: &'static str,
    form: Form,
    values: Values,
}

/// Decimals and dates come from serde as text, and are parsed when the column is whole.
enum Values {
    Booleans(BooleanBuilder),
    Integers(Int64Builder),
    Floats(Float64Builder),
    Texts(StringBuilder),
}

impl<T: Serialize + DeserializeOwned> Encoder<T> {
    pub fn new() -> Result<Encoder<T>> {
        let all =
            layout::columns_of::<T>()?.into_iter().map(|(name, form)| Builder::new(name, form)).collect();
        let columns = Columns { all, rows: 0, next: 0, broken: None };
        Ok(Encoder { columns, origins: Vec::new(), bad: Vec::new(), row: PhantomData })
    }

    /// An item that cannot be written becomes a bad row.
    #[inline]
    pub fn push(&mut self, origin: u32, item: &T) -> Result<()> {
        let columns = &mut self.columns;
        (columns.rows, columns.next) = (self.origins.len(), 0);
        self.origins.push(origin);
        let walked = guarded(|| Ok(layout::walk(item, columns)))?;
        if let Some(failure) = columns.broken.take() {
            return Err(Failure {
                message: format!("`{}`: {}", type_name::<T>(), failure.message),
                ..failure
            });
        }
        if let Err(problem) = walked {
            self.bad.push(BadRow { origin, reason: problem.to_string() });
        }
        columns.all.iter_mut().filter(|column| column.len() == columns.rows).for_each(Builder::push_null);
        Ok(())
    }

    /// About how much it holds.
    pub fn bytes(&self) -> usize {
        let texts = self.columns.all.iter().map(Builder::text_bytes).sum::<usize>();
        texts + self.origins.len() * self.columns.all.len() * size_of::<i64>()
    }

    pub fn finish(mut self, zone: &Zone) -> Result<Sifted> {
        let mut columns = Vec::new();
        for builder in self.columns.all {
            let (name, ty) = (builder.name, builder.form.column_type());
            let Converted { array, misfits } = builder.finish(zone);
            self.bad.extend(misfits.into_iter().map(|(index, reason)| BadRow {
                origin: self.origins[index],
                reason: format!("column {name}: {reason}"),
            }));
            columns.push((Arc::new(Column::field(name, ty)), array));
        }
        Rows::from_columns(self.origins.into(), columns)?.sift(self.bad)
    }
}

impl Fields for Columns {
    #[inline]
    fn field<V: Serialize + ?Sized>(&mut self, name: &'static str, value: &V) -> Result<(), Problem> {
        let expected =
            self.all.get(self.next).is_some_and(|it| std::ptr::eq(it.name, name) || it.name == name);
        let at = if expected { Some(self.next) } else { self.all.iter().position(|it| it.name == name) };
        let Some(at) = at.filter(|at| self.all[*at].len() == self.rows) else {
            let failure = Failure::fatal(format!("the field `{name}` is written twice, or is never read"));
            self.broken = Some(failure.advise("give it one name, for both `Serialize` and `Deserialize`"));
            return Err(Problem::Nested);
        };
        self.next = at + 1;
        let column = &mut self.all[at];
        if column.text_bytes() > COLUMN_BYTES_MAX {
            let failure = Failure::fatal(format!("the field `{name}` holds over 1 GiB in one chunk"));
            self.broken = Some(failure.advise("give the step a smaller `chunk`"));
            return Err(Problem::Nested);
        }
        column.push(value).map_err(|problem| Problem::Other(format!("column {name}: {problem}")))
    }
}

impl Builder {
    fn new(name: &'static str, form: Form) -> Builder {
        let values = match form.column_type() {
            Type::Boolean => Values::Booleans(BooleanBuilder::new()),
            ty if ty.is_integer() => Values::Integers(Int64Builder::new()),
            ty if ty.is_float() => Values::Floats(Float64Builder::new()),
            _ => Values::Texts(StringBuilder::new()),
        };
        Builder { name, form, values }
    }

    #[inline]
    fn len(&self) -> usize {
        match &self.values {
            Values::Booleans(values) => values.len(),
            Values::Integers(values) => values.len(),
            Values::Floats(values) => values.len(),
            Values::Texts(values) => values.len(),
        }
    }

    #[inline]
    fn text_bytes(&self) -> usize {
        if let Values::Texts(texts) = &self.values { texts.values_slice().len() } else { 0 }
    }

    #[inline]
    fn push<V: Serialize + ?Sized>(&mut self, value: &V) -> Result<(), Problem> {
        let plain = if self.form == Form::Json { Err(Problem::Nested) } else { value.serialize(&mut *self) };
        let Err(Problem::Nested) = plain else { return plain };
        match serde_json::to_string(value).map_err(Problem::custom)?.as_str() {
            "null" => self.serialize_none(),
            json => self.serialize_str(json),
        }
    }

    fn push_null(&mut self) {
        match &mut self.values {
            Values::Booleans(values) => values.append_null(),
            Values::Integers(values) => values.append_null(),
            Values::Floats(values) => values.append_null(),
            Values::Texts(values) => values.append_null(),
        }
    }

    #[inline]
    fn push_integer(&mut self, value: i64) -> Result<(), Problem> {
        let fits = match self.form {
            Form::Typed(Type::SmallInt) => i16::try_from(value).is_ok(),
            Form::Typed(Type::Integer) => i32::try_from(value).is_ok(),
            _ => true,
        };
        match &mut self.values {
            Values::Integers(values) if fits => values.append_value(value),
            _ => return self.collect_str(&value),
        }
        Ok(())
    }

    fn push_float(&mut self, value: f64, print: impl FnOnce(&mut String)) -> Result<(), Problem> {
        let Values::Floats(values) = &mut self.values else {
            let mut text = String::new();
            print(&mut text);
            return self.serialize_str(&text);
        };
        values.append_value(value);
        Ok(())
    }

    fn finish(self, zone: &Zone) -> Converted<ArrayRef> {
        let array: ArrayRef = match (self.values, self.form.column_type()) {
            (Values::Texts(mut texts), ty) => return cells::parse(&texts.finish(), ty, zone, None),
            (Values::Booleans(mut values), _) => Arc::new(values.finish()),
            (Values::Integers(mut values), Type::SmallInt) => {
                Arc::new(values.finish().unary::<_, Int16Type>(|value| value as i16))
            }
            (Values::Integers(mut values), Type::Integer) => {
                Arc::new(values.finish().unary::<_, Int32Type>(|value| value as i32))
            }
            (Values::Integers(mut values), _) => Arc::new(values.finish()),
            (Values::Floats(mut values), Type::Real) => {
                Arc::new(values.finish().unary::<_, Float32Type>(|value| value as f32))
            }
            (Values::Floats(mut values), _) => Arc::new(values.finish()),
        };
        Converted { array, misfits: Vec::new() }
    }
}

macro_rules! integers {
    ($($method:ident($ty:ty))+) => {$(
        #[inline]
        fn $method(self, value: $ty) -> Result<(), Problem> {
            match i64::try_from(value).ok() {
                Some(value) => self.push_integer(value),
                None => self.collect_str(&value),
            }
        }
    )+};
}

impl Serializer for &mut Builder {
    type Ok = ();
    type Error = Problem;
    type SerializeStruct = Impossible<(), Problem>;

    refuse_compounds!();
    refuse! { serialize_struct(&'static str, usize) -> Self::SerializeStruct; }

    integers! {
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
    }

    fn serialize_bool(self, value: bool) -> Result<(), Problem> {
        let Values::Booleans(values) = &mut self.values else { return self.collect_str(&value) };
        values.append_value(value);
        Ok(())
    }

    fn serialize_f32(self, value: f32) -> Result<(), Problem> {
        self.push_float(value.into(), |text| number::write_float(text, value))
    }

    fn serialize_f64(self, value: f64) -> Result<(), Problem> {
        self.push_float(value, |text| number::write_float(text, value))
    }

    fn serialize_char(self, value: char) -> Result<(), Problem> {
        self.collect_str(&value)
    }

    #[inline]
    fn serialize_str(self, value: &str) -> Result<(), Problem> {
        let ty = self.form.column_type();
        match &mut self.values {
            Values::Texts(_) if value.len() >= COLUMN_BYTES_MAX => {
                Err(Problem::custom("the value is over 1 GiB"))
            }
            Values::Texts(texts) => {
                texts.append_value(value);
                Ok(())
            }
            _ => Err(Problem::Other(format!("{} is not a valid {ty}", batchline_api::quote(value)))),
        }
    }

    fn collect_str<V: Display + ?Sized>(self, value: &V) -> Result<(), Problem> {
        let mut text = String::with_capacity(32);
        write!(text, "{value}").map_err(Problem::custom)?;
        self.serialize_str(&text)
    }

    fn serialize_none(self) -> Result<(), Problem> {
        self.push_null();
        Ok(())
    }

    #[inline]
    fn serialize_some<V: Serialize + ?Sized>(self, value: &V) -> Result<(), Problem> {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<(), Problem> {
        self.serialize_none()
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result<(), Problem> {
        self.serialize_none()
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Result<(), Problem> {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<V: Serialize + ?Sized>(
        self,
        _: &'static str,
        value: &V,
    ) -> Result<(), Problem> {
        value.serialize(self)
    }
}

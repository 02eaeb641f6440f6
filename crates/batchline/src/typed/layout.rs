//! The columns that a serde struct makes, and the walk over its fields.

use std::any::type_name;

use batchline_api::{Failure, Json, Result, Type};
use serde::{
    Serialize, Serializer,
    de::DeserializeOwned,
    ser::{Impossible, SerializeStruct},
};

use super::{
    form::Form,
    problem::Problem,
    sample::{self, Probed, Shape},
};
use crate::error::guarded;

/// Only `Deserialize` can tell a field's type with no value in hand. `Serialize` has the last word on the
/// names, and is asked with a made-up row.
pub fn columns_of<T: Serialize + DeserializeOwned>() -> Result<Vec<(&'static str, Form)>> {
    let keys = match sample::shape_of::<T>() {
        Shape::Struct(keys) => keys,
        Shape::Unit => return Ok(Vec::new()),
        Shape::Open | Shape::Other => {
            return Err(Failure::invalid(format!("the columns of `{}` cannot be known", type_name::<T>()))
                .advise("give a struct with named fields, none of them flattened"));
        }
    };
    let mut fields: Vec<_> = keys.iter().map(|&key| (key, sample::probe::<T>(key))).collect();
    fields.retain(|(key, probed)| probed.field.is_none_or(|field| field == *key));
    let picks: Vec<_> = fields.iter().filter_map(|(key, probed)| Some((*key, probed.pick?))).collect();
    let shown = sample::make_up::<T>(&picks).ok().and_then(|row| {
        let mut shown = Shown(Vec::new());
        guarded(|| Ok(walk(&row, &mut shown)?)).ok().map(|()| shown.0)
    });
    let form = |probed: &Probed| probed.form.unwrap_or(Form::Any);
    let Some(shown) = shown else {
        return Ok(fields.iter().map(|(key, probed)| (*key, form(probed))).collect());
    };
    let columns = shown.into_iter().map(|(name, value)| {
        let read_as = fields.iter().find(|(key, _)| *key == name).map(|(_, probed)| form(probed));
        (name, written_as(read_as, &value))
    });
    Ok(columns.collect())
}

/// A field may be written otherwise than it is read, or never be read.
fn written_as(read_as: Option<Form>, value: &Json) -> Form {
    let is_native = |ty: Type| ty == Type::Boolean || ty.is_integer() || ty.is_float();
    match (read_as, value) {
        (Some(Form::Typed(ty)), Json::String(_)) if is_native(ty) => Form::Any,
        (Some(form), _) => form,
        (None, Json::Bool(_)) => Form::Typed(Type::Boolean),
        (None, Json::Number(number)) if number.is_f64() => Form::Typed(Type::Double),
        (None, Json::Number(_)) => Form::WideInteger,
        (None, _) => Form::Any,
    }
}

struct Shown(Vec<(&'static str, Json)>);

impl Fields for Shown {
    fn field<V: Serialize + ?Sized>(&mut self, name: &'static str, value: &V) -> Result<(), Problem> {
        self.0.push((name, serde_json::to_value(value).unwrap_or_default()));
        Ok(())
    }
}

/// Takes the fields of a row. One that is skipped comes as a null.
pub trait Fields {
    fn field<V: Serialize + ?Sized>(&mut self, name: &'static str, value: &V) -> Result<(), Problem>;
}

#[inline]
pub fn walk(row: &impl Serialize, fields: &mut impl Fields) -> Result<(), Problem> {
    row.serialize(Walk(fields))
}

struct Walk<'a, F>(&'a mut F);

/// Methods of a `Serializer` that give [`Problem::Nested`].
macro_rules! refuse {
    ($($method:ident$(<$value:ident>)?($($argument:ty),*) -> $ok:ty;)+) => {$(
        fn $method$(<$value: Serialize + ?Sized>)?(self, $(_: $argument),*) -> Result<$ok, Problem> {
            Err(Problem::Nested)
        }
    )+};
}

/// All that holds several values, but for a struct.
macro_rules! refuse_compounds {
    () => {
        type SerializeSeq = Impossible<(), Problem>;
        type SerializeTuple = Impossible<(), Problem>;
        type SerializeTupleStruct = Impossible<(), Problem>;
        type SerializeTupleVariant = Impossible<(), Problem>;
        type SerializeMap = Impossible<(), Problem>;
        type SerializeStructVariant = Impossible<(), Problem>;

        refuse! {
            serialize_bytes(&[u8]) -> ();
            serialize_newtype_variant<V>(&'static str, u32, &'static str, &V) -> ();
            serialize_seq(Option<usize>) -> Self::SerializeSeq;
            serialize_tuple(usize) -> Self::SerializeTuple;
            serialize_tuple_struct(&'static str, usize) -> Self::SerializeTupleStruct;
            serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Self::SerializeTupleVariant;
            serialize_map(Option<usize>) -> Self::SerializeMap;
            serialize_struct_variant(&'static str, u32, &'static str, usize) -> Self::SerializeStructVariant;
        }
    };
}

pub(super) use {refuse, refuse_compounds};

impl<F: Fields> Serializer for Walk<'_, F> {
    type Ok = ();
    type Error = Problem;
    type SerializeStruct = Self;

    refuse_compounds!();

    refuse! {
        serialize_bool(bool) -> (); serialize_char(char) -> (); serialize_str(&str) -> ();
        serialize_i8(i8) -> (); serialize_i16(i16) -> (); serialize_i32(i32) -> (); serialize_i64(i64) -> ();
        serialize_u8(u8) -> (); serialize_u16(u16) -> (); serialize_u32(u32) -> (); serialize_u64(u64) -> ();
        serialize_f32(f32) -> (); serialize_f64(f64) -> ();
        serialize_none() -> (); serialize_some<V>(&V) -> ();
        serialize_unit_struct(&'static str) -> (); serialize_newtype_struct<V>(&'static str, &V) -> ();
        serialize_unit_variant(&'static str, u32, &'static str) -> ();
    }

    fn serialize_unit(self) -> Result<(), Problem> {
        Ok(())
    }

    #[inline]
    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Self, Problem> {
        Ok(self)
    }
}

impl<F: Fields> SerializeStruct for Walk<'_, F> {
    type Ok = ();
    type Error = Problem;

    #[inline]
    fn serialize_field<V: Serialize + ?Sized>(
        &mut self,
        name: &'static str,
        value: &V,
    ) -> Result<(), Problem> {
        self.0.field(name, value)
    }

    fn skip_field(&mut self, name: &'static str) -> Result<(), Problem> {
        self.0.field(name, &())
    }

    fn end(self) -> Result<(), Problem> {
        Ok(())
    }
}

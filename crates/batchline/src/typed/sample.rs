//! Learns what a serde type is like, with no rows, by offering it made-up values.

use std::cell::Cell;

use batchline_api::Type;
use serde::de::{
    DeserializeOwned, Deserializer, Error, Expected, IntoDeserializer, Visitor,
    value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer},
};

use super::{form::Form, problem::Problem};
use crate::error::guarded;

/// Ends the sample of a type that holds itself.
const DEPTH_MAX: u8 = 8;

/// For types that parse a text. One of these suits most of them.
const TEXTS: [&str; 10] = [
    "1",
    "2000-01-02",
    "03:04:05",
    "2000-01-02T03:04:05",
    "2000-01-02T03:04:05Z",
    "2000-01-02T03:04:05+00:00[UTC]",
    "00000000-0000-4000-8000-000000000000",
    "127.0.0.1",
    "https://example.com",
    "a@example.com",
];

/// What a whole row is to serde.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// With its fields and their aliases.
    Struct(&'static [&'static str]),
    /// Takes any key: a map, or a struct with a flattened field.
    Open,
    Unit,
    Other,
}

pub fn shape_of<T: DeserializeOwned>() -> Shape {
    let shape = Cell::new(Shape::Other);
    let _ = guarded(|| Ok(T::deserialize(ShapeProbe(&shape))));
    shape.get()
}

struct ShapeProbe<'a>(&'a Cell<Shape>);

impl ShapeProbe<'_> {
    fn found<T>(self, shape: Shape) -> Result<T, Problem> {
        self.0.set(shape);
        Err(Problem::Nested)
    }
}

/// Methods of a `Deserializer` that need no more than the visitor.
macro_rules! hints {
    ($this:ident, $visitor:ident: $($($method:ident)+ => $body:expr;)+) => {$($(
        fn $method<V: Visitor<'de>>($this, $visitor: V) -> Result<V::Value, Problem> {
            $body
        }
    )+)+};
}

impl<'de> Deserializer<'de> for ShapeProbe<'_> {
    type Error = Problem;

    hints! { self, _visitor:
        deserialize_any deserialize_map => self.found(Shape::Open);
        deserialize_unit => self.found(Shape::Unit);
        deserialize_seq deserialize_str deserialize_string deserialize_option deserialize_bool deserialize_i32
        deserialize_i64 deserialize_u32 deserialize_u64 deserialize_f64 => self.found(Shape::Other);
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        _: V,
    ) -> Result<V::Value, Problem> {
        self.found(Shape::Struct(fields))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i128 u8 u16 u128 f32 char bytes byte_buf unit_struct newtype_struct tuple tuple_struct enum
        identifier ignored_any
    }
}

/// What a row's type makes of one key.
pub struct Probed {
    /// `None` if it passes the key over.
    pub form: Option<Form>,
    /// The field's own name, where the key is an alias.
    pub field: Option<&'static str>,
    /// Which made-up value it takes, if any.
    pub pick: Option<Pick>,
    /// Its fields, if it refuses the key.
    pub refused: Option<&'static [&'static str]>,
}

/// The text to offer. With none, an `Option` is given as `None`.
#[derive(Clone, Copy)]
pub struct Pick(Option<&'static str>);

pub fn probe<T: DeserializeOwned>(key: &str) -> Probed {
    let seen = Cell::new(None);
    let mut probed = Probed { form: None, field: None, pick: None, refused: None };
    for pick in TEXTS.into_iter().map(Some).chain([None]).map(Pick) {
        // A struct objects to the second key only once it has taken the first value, and names the field.
        match offer::<T>(&[(key, pick); 2], &seen) {
            Err(Problem::Other(_) | Problem::Nested) => continue,
            Err(Problem::Unknown(fields)) => probed.refused = Some(fields),
            Err(Problem::Duplicate(field)) => (probed.field, probed.pick) = (Some(field), Some(pick)),
            Ok(_) | Err(Problem::Missing(_)) => probed.pick = Some(pick),
        }
        break;
    }
    Probed { form: seen.get(), ..probed }
}

/// A row that has only these keys.
pub fn make_up<T: DeserializeOwned>(keys: &[(&str, Pick)]) -> Result<T, Problem> {
    offer(keys, &Cell::new(None))
}

fn offer<T: DeserializeOwned>(keys: &[(&str, Pick)], seen: &Cell<Option<Form>>) -> Result<T, Problem> {
    let entries = keys.iter().map(|&(key, pick)| (key, Sample { seen, pick, depth: 0 }));
    guarded(|| Ok(T::deserialize(MapAccessDeserializer::new(MapDeserializer::new(entries)))))
        .unwrap_or_else(|panic| Err(Problem::custom(panic)))
}

/// Gives whatever it is asked for, and notes what that first was.
#[derive(Clone, Copy)]
struct Sample<'a> {
    seen: &'a Cell<Option<Form>>,
    pick: Pick,
    depth: u8,
}

impl<'a> Sample<'a> {
    fn note(self, form: Form) {
        self.seen.set(self.seen.get().or(Some(form)));
    }

    /// For a type that asks for `form`, unless it is a well-known one.
    fn plain<'de, V: Visitor<'de>>(self, form: Form, visitor: V) -> Result<V::Value, Problem> {
        let form = Form::of_known((&visitor as &dyn Expected).to_string().as_str()).unwrap_or(form);
        self.note(form);
        match form {
            Form::Typed(Type::Boolean) => visitor.visit_bool(true),
            Form::Typed(ty) if ty.is_float() => visitor.visit_f64(1.0),
            Form::Typed(ty) if ty.is_integer() => visitor.visit_i64(1),
            Form::WideInteger => visitor.visit_u64(1),
            Form::Typed(Type::Date) => visitor.visit_str(TEXTS[1]),
            Form::Typed(Type::Time) => visitor.visit_str(TEXTS[2]),
            Form::Typed(Type::Timestamp) => visitor.visit_str(TEXTS[3]),
            Form::Typed(Type::Timestamptz) => visitor.visit_str(TEXTS[4]),
            _ => visitor.visit_str(self.pick.0.unwrap_or_default()),
        }
    }

    fn inner(self) -> Result<Sample<'a>, Problem> {
        (self.depth < DEPTH_MAX).then_some(Sample { depth: self.depth + 1, ..self }).ok_or(Problem::Nested)
    }

    fn list<'de, V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Problem> {
        self.note(Form::Json);
        visitor.visit_seq(SeqDeserializer::new(std::iter::repeat_n(self.inner()?, len)))
    }
}

impl<'de> IntoDeserializer<'de, Problem> for Sample<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Sample<'_> {
    type Error = Problem;

    hints! { self, visitor:
        deserialize_any => self.plain(Form::Any, visitor);
        deserialize_bool => self.plain(Form::Typed(Type::Boolean), visitor);
        deserialize_i8 deserialize_u8 deserialize_i16 => self.plain(Form::Typed(Type::SmallInt), visitor);
        deserialize_u16 deserialize_i32 => self.plain(Form::Typed(Type::Integer), visitor);
        deserialize_u32 deserialize_i64 => self.plain(Form::Typed(Type::BigInt), visitor);
        deserialize_u64 deserialize_i128 deserialize_u128 => self.plain(Form::WideInteger, visitor);
        deserialize_f32 => self.plain(Form::Typed(Type::Real), visitor);
        deserialize_f64 => self.plain(Form::Typed(Type::Double), visitor);
        deserialize_char deserialize_str deserialize_string deserialize_identifier =>
            self.plain(Form::Typed(Type::Text), visitor);
        deserialize_bytes deserialize_byte_buf deserialize_seq => self.list(0, visitor);
        deserialize_ignored_any => visitor.visit_unit();
        deserialize_unit => {
            self.note(Form::Json);
            visitor.visit_unit()
        };
        deserialize_option => match self.pick.0 {
            Some(_) if self.seen.get().is_none() || self.depth == 0 => visitor.visit_some(self),
            _ => visitor.visit_none(),
        };
        deserialize_map => {
            self.note(Form::Json);
            // A field that is missing in here is not a column.
            visitor.visit_map(MapDeserializer::<_, Problem>::new(std::iter::empty::<((), ())>()))
                .map_err(Problem::custom)
        };
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Problem> {
        self.deserialize_unit(visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_newtype_struct(self.inner()?)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value, Problem> {
        self.list(len, visitor)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.list(len, visitor)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        fields: &[&str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.list(fields.len(), visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &[&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        self.note(Form::Enum);
        let entry = (variants.first().copied().unwrap_or_default(), self.inner()?);
        visitor.visit_enum(MapAccessDeserializer::new(MapDeserializer::new(std::iter::once(entry))))
    }
}

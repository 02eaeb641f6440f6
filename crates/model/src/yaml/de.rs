//! Reads a [`Node`] into any serde type. The type decides what a scalar means, never the scalar's looks.

use std::{cell::Cell, fmt};

use serde::de::{
    self, Deserialize, DeserializeOwned, Deserializer, IntoDeserializer, Visitor,
    value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer},
};

use super::{Content, Located, Node, slips};
use crate::{
    Failure, Result,
    failure::{UNKNOWN_KEY, quote},
    suggest,
};

const NODE: &str = "$batchline::Node";

thread_local! {
    /// Serde has no way to hand a visitor a foreign value, so a node that is asked for whole passes here.
    static HANDED: Cell<Option<Node>> = const { Cell::new(None) };
}

impl de::Error for Failure {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Failure::invalid(message.to_string())
    }

    fn unknown_field(field: &str, expected: &'static [&'static str]) -> Self {
        let advice = match slips::unparted(field) {
            Some(advice) => advice,
            None if matches!(field, "url" | "uri" | "dsn" | "host") && expected.contains(&"use") => {
                "a job holds no address: declare it under `resources` in batchline.yaml, and name that with `use`".to_owned()
            }
            None => suggest(field, expected),
        };
        Failure::invalid(format!("{UNKNOWN_KEY}{field}`")).advise(advice)
    }

    fn unknown_variant(variant: &str, expected: &'static [&'static str]) -> Self {
        Failure::invalid(format!("unknown choice `{variant}`")).advise(suggest(variant, expected))
    }

    fn invalid_value(found: de::Unexpected<'_>, expected: &dyn de::Expected) -> Self {
        Failure::invalid(match found {
            de::Unexpected::Unsigned(0) => "expected a count of at least 1, found 0".to_owned(),
            de::Unexpected::Unsigned(count) => format!("{count} is too large"),
            _ => format!("expected {expected}, found {found}"),
        })
    }

    fn missing_field(field: &'static str) -> Self {
        Failure::invalid(format!("`{field}` is missing")).advise(format!("add `{field}:` here"))
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_unit_struct(NODE, NodeVisitor)
    }
}

struct NodeVisitor;

impl Visitor<'_> for NodeVisitor {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("part of a YAML file")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        HANDED.take().ok_or_else(|| E::custom("a line number is known only in a YAML file"))
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Node::read_with(deserializer, |node| Ok(Located { value: node.read()?, line: node.line }))
    }
}

thread_local! {
    /// The way back for a failure from [`Node::read_with`], which serde would flatten to text.
    static RAISED: Cell<Option<Failure>> = const { Cell::new(None) };
}

impl Node {
    /// Implements `Deserialize` for a type that looks at the node itself, such as "a word or a mapping".
    pub fn read_with<'de, D: Deserializer<'de>, T>(
        deserializer: D,
        read: impl FnOnce(&Node) -> Result<T>,
    ) -> Result<T, D::Error> {
        let node = Node::deserialize(deserializer)?;
        read(&node).map_err(|failure| {
            let error = de::Error::custom(&failure.message);
            RAISED.set(Some(failure.on_line(node.line)));
            error
        })
    }

    pub(super) fn locate<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|failure| RAISED.take().unwrap_or(failure).on_line(self.line))
    }

    fn mismatch(&self, wanted: &str) -> Failure {
        let failure = |found: &str| Failure::invalid(format!("expected {wanted}, found {found}"));
        match &self.content {
            _ if self.is_null() => failure("nothing"),
            Content::Scalar { text, .. } => failure(&quote(text)),
            Content::List(_) => failure("a list"),
            Content::Map(_) if wanted == "text" => {
                failure("keys and values").advise("put quotes around text that begins with `{` or holds `: `")
            }
            Content::Map(_) => failure("keys and values"),
        }
        .on_line(self.line)
    }

    fn scalar<T: std::str::FromStr>(&self, wanted: &str) -> Result<T> {
        self.text().and_then(|text| text.parse().ok()).ok_or_else(|| self.mismatch(wanted))
    }
}

impl<'de> IntoDeserializer<'de, Failure> for &'de Node {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

fn pairs(node: &Node) -> MapDeserializer<'_, impl Iterator<Item = (&Node, &Node)>, Failure> {
    MapDeserializer::new(node.entries().iter().map(|(key, value)| (key, value)))
}

macro_rules! scalars {
    ($visit:ident, $wanted:literal: $($method:ident)+) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            self.locate(visitor.$visit(self.scalar($wanted)?))
        }
    )+};
}

impl<'de> Deserializer<'de> for &'de Node {
    type Error = Failure;

    scalars!(visit_bool, "true or false": deserialize_bool);
    scalars!(visit_i64, "a whole number": deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    scalars!(visit_u64, "a count": deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    scalars!(visit_f64, "a number": deserialize_f32 deserialize_f64);
    scalars!(visit_char, "one character": deserialize_char);

    serde::forward_to_deserialize_any!(bytes byte_buf unit tuple tuple_struct ignored_any);

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.content {
            _ if self.is_null() => self.locate(visitor.visit_unit()),
            Content::Scalar { .. } => self.deserialize_str(visitor),
            Content::List(_) => self.deserialize_seq(visitor),
            Content::Map(_) => self.deserialize_map(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.content {
            Content::Scalar { text, plain } if !(*plain && matches!(&**text, "" | "~")) => {
                self.locate(visitor.visit_borrowed_str(text))
            }
            _ => Err(self.mismatch("text")),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_str(visitor)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.locate(if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) })
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value> {
        if name == NODE {
            HANDED.set(Some(self.clone()));
        }
        visitor.visit_unit()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value> {
        self.locate(visitor.visit_newtype_struct(self))
    }

    /// One item may stand for a list of one.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let items = match &self.content {
            _ if self.is_null() => &[],
            Content::List(items) => &**items,
            _ => std::slice::from_ref(self),
        };
        self.locate(visitor.visit_seq(SeqDeserializer::new(items.iter())))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if !matches!(self.content, Content::Map(_)) && !self.is_null() {
            return Err(self.mismatch("keys and values"));
        }
        self.locate(visitor.visit_map(pairs(self)))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        keys: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        if let Some(key) =
            keys.iter().find(|key| **key != "use").filter(|_| self.text().is_some() && !self.is_null())
        {
            let advice = self.text().and_then(slips::unparted);
            let advice = advice.unwrap_or_else(|| format!("write it as `{{ {key}: ... }}`"));
            return Err(self.mismatch("keys and values").advise(advice));
        }
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        self.locate(match &self.content {
            Content::Scalar { text, .. } => visitor.visit_enum((&**text).into_deserializer()),
            Content::Map(entries) if entries.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(pairs(self)))
            }
            _ => Err(self.mismatch(&format!("exactly one of {}", variants.join(", ")))),
        })
    }
}

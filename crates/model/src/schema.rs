//! JSON Schema for the parts of a job file whose shape cannot be derived.

use std::{borrow::Cow, marker::PhantomData};

pub use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use crate::{Concurrency, Located, Node, Rate, SkipLimit, Span, Type, job};

/// Gives a type a schema: `describe!(Pointer, |_| json_schema!({ "type": "string" }))`.
#[macro_export]
macro_rules! describe {
    ($name:ty, $schema:expr) => {
        impl $crate::schema::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                std::any::type_name::<Self>().into()
            }

            fn json_schema(generator: &mut $crate::schema::SchemaGenerator) -> $crate::schema::Schema {
                let schema: fn(&mut $crate::schema::SchemaGenerator) -> $crate::schema::Schema = $schema;
                schema(generator)
            }
        }
    };
}

/// A job file. It refers to the definitions `reader`, `processor`, `writer` and `KIND_tasklet`, which depend on
/// the components that a program offers.
pub fn job(generator: &mut SchemaGenerator) -> Schema {
    job::File::json_schema(generator)
}

macro_rules! references {
    ($($name:ident $definition:literal)+) => {$(
        pub(crate) struct $name;
        describe!($name, |_| Schema::new_ref(concat!("#/definitions/", $definition).to_owned()));
    )+};
}
references!(
    Reader "reader" Processor "processor" Writer "writer"
    SqlTasklet "sql_tasklet" FilesTasklet "files_tasklet" HttpTasklet "http_tasklet"
    CommandTasklet "command_tasklet" CustomTasklet "custom_tasklet"
);

/// A mapping with one key, which names a kind and holds its options.
pub fn one_of_kinds<'a>(kinds: impl IntoIterator<Item = (&'a str, Schema)>) -> Schema {
    let kinds: serde_json::Map<_, _> =
        kinds.into_iter().map(|(kind, it)| (kind.to_owned(), it.into())).collect();
    json_schema!({
        "type": "object", "properties": kinds, "additionalProperties": false, "minProperties": 1, "maxProperties": 1,
    })
}

impl<T: JsonSchema> JsonSchema for Located<T> {
    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<Self>().into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// Stands for what may be written in two ways, such as a word or a mapping.
pub struct Either<A, B>(PhantomData<(A, B)>);

impl<A: JsonSchema, B: JsonSchema> JsonSchema for Either<A, B> {
    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<Self>().into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<A>(), generator.subschema_for::<B>()] })
    }
}

/// Text that may also look like a number or a boolean, as an expression may.
pub struct Scalar;
describe!(Scalar, |_| json_schema!({ "type": ["string", "number", "boolean"] }));

pub(crate) struct ZoneName;
describe!(ZoneName, |_| json_schema!({ "type": "string", "examples": ["UTC", "Europe/Paris"] }));

pub struct TypeName;
describe!(TypeName, |_| {
    let any_case = |name: &&str| name.chars().map(|c| format!("[{c}{}]", c.to_ascii_uppercase())).collect();
    let all: Vec<String> = Type::names().flatten().map(any_case).collect();
    let usual: Vec<_> = Type::names().map(|names| names[0]).chain(["numeric(12,2)"]).collect();
    let pattern = format!(r"^({}) *(\([0-9, ]+\))?$", all.join("|"));
    json_schema!({ "type": "string", "pattern": pattern, "examples": usual })
});

fn count_or_unlimited(least: u8) -> Schema {
    json_schema!({ "anyOf": [{ "type": "integer", "minimum": least }, { "const": "unlimited" }] })
}

describe!(Node, |_| json_schema!({}));
describe!(SkipLimit, |_| count_or_unlimited(0));
describe!(Concurrency, |_| count_or_unlimited(1));
describe!(Span, |_| json_schema!({ "type": "string", "examples": ["500ms", "30s", "5m", "2h"] }));
describe!(Rate, |_| json_schema!({
    "type": "string",
    "pattern": "^([0-9_ ]+/ *(s|min|h)|unlimited)$",
    "examples": ["5000/s", "600/min", "unlimited"],
}));

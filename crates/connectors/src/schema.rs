//! JSON Schema for the options whose shape cannot be derived.

pub(crate) use batchline_api::schema::{Either, Scalar, TypeName};
use batchline_api::{
    Span, describe,
    schema::{Schema, json_schema, one_of_kinds},
};
use indexmap::IndexMap;

use crate::{fixed, json, output, text};

/// An item of `slow_down_when`.
pub struct Probe;
describe!(Probe, |it| one_of_kinds([
    ("replica_lag", it.subschema_for::<Span>()),
    ("sql", it.subschema_for::<String>()),
]));

macro_rules! words {
    ($($name:ident $words:tt)+) => {$(
        pub(crate) struct $name;
        describe!($name, |_| json_schema!({ "enum": $words }));
    )+};
}
words!(
    DecimalMark [".", ","]
    Link ["link"]
    Json ["json", "jsonb"]
    Auto ["auto", null]
    LowerCaseMethod ["get", "post", "put", "patch", "delete"]
);

pub(crate) type TypeOrJson = Either<TypeName, Json>;
pub(crate) type ParquetColumns = Either<Vec<String>, IndexMap<String, Either<TypeOrJson, Auto>>>;
/// Values that are picked out of a reply.
pub(crate) type Picks = IndexMap<String, Either<json::Pointer, json::WrittenColumn>>;

fn text_like(examples: &[&str]) -> Schema {
    json_schema!({ "type": "string", "examples": examples })
}

const ENCODINGS: &[&str] = &["utf-8", "cp1252", "utf-16le", "shift_jis", "gbk", "cp949"];

pub(crate) struct Delimiter;
describe!(Delimiter, |_| text_like(&[",", ";", "|", "tab"]));
describe!(text::Encoding, |_| text_like(ENCODINGS));
describe!(output::Charset, |_| text_like(ENCODINGS));
describe!(text::RecordLimit, |_| text_like(&["512KiB", "128MiB"]));
describe!(json::Pointer, |_| text_like(&["/items"]));
describe!(fixed::Fields, |it| it.subschema_for::<Vec<fixed::Field>>());
describe!(text::columns::Declared, |it| it.subschema_for::<Either<TypeName, text::columns::TypeAndFormat>>());
describe!(json::Columns, |it| it
    .subschema_for::<IndexMap<String, Either<TypeOrJson, json::WrittenColumn>>>());

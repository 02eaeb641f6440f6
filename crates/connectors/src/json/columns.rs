//! Which values of a record become columns, and of what type.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_schema::{Field, Schema};
use batchline_api::{
    Column, Failure, Node, Result, Rows, Sifted, Type, Zone, convert, values::spelling::Spelling,
    with_spelling,
};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::{COLUMNS_MAX, Pointer};
use crate::schema;

/// Marks a text column whose values are JSON, which is then written as it stands.
pub(super) const JSON_KEY: &str = "batchline.json";

/// Whether a text column holds JSON, as one does whose key has no string in any record.
pub fn is_json(field: &Field) -> bool {
    field.metadata().contains_key(JSON_KEY)
}

/// The default is a job with no `columns`, where each key of each record is a text column.
#[derive(Clone, Debug, Default)]
pub struct Columns {
    pub declared: IndexMap<String, Declared>,
    /// Whether a key that is not declared becomes a column too.
    pub(super) closed: bool,
}

#[derive(Clone, Debug)]
pub struct Declared {
    pub ty: Type,
    pub at: Pointer,
    pub format: Option<String>,
    /// The type is `json`: text in which a string keeps its quotes.
    pub is_json: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Written {
    /// Default: text.
    #[serde(rename = "type")]
    #[schemars(with = "Option<schema::TypeOrJson>")]
    ty: Option<Node>,
    /// A JSON pointer within the record. Default: the key of this name.
    at: Option<Pointer>,
    /// How a date or time is written, such as `%d/%m/%Y`.
    format: Option<String>,
}

impl Declared {
    pub(super) fn text(key: &str) -> Declared {
        Declared { ty: Type::Text, at: Pointer::to_key(key), format: None, is_json: false }
    }

    fn new(name: &str, Written { ty, at, format }: Written) -> Result<Declared> {
        let is_json = matches!(ty.as_ref().and_then(Node::text), Some("json" | "jsonb"));
        let ty = ty.filter(|_| !is_json).map_or(Ok(Type::Text), |ty| ty.read())?;
        format.iter().try_for_each(|format| Spelling::check_format(format, ty)).map_err(Failure::invalid)?;
        Ok(Declared { ty, at: at.unwrap_or_else(|| Pointer::to_key(name)), format, is_json })
    }

    fn spelling(&self, name: &str) -> Spelling {
        Spelling { column: name.to_owned(), format: self.format.clone(), ..Spelling::default() }
    }

    pub(super) fn text_field(&self, name: &str) -> Field {
        let mut field = with_spelling(Column::field(name, Type::Text), &self.spelling(name));
        if self.is_json {
            field.metadata_mut().insert(JSON_KEY.to_owned(), String::new());
        }
        field
    }
}

impl Columns {
    /// Reads `name: POINTER` or `name: { at, type, format }`.
    pub fn by_pointer(node: &Node) -> Result<Columns> {
        Columns::read(node, "{ city: /address/city }", |short| {
            Ok(Written { at: Some(short.read()?), ..Written::default() })
        })
    }

    /// For a job with no `columns`, once keys have been found. They come first, and others still follow.
    pub fn of_keys(keys: impl IntoIterator<Item = String>) -> Columns {
        let declared = keys.into_iter().map(|key| (key.clone(), Declared::text(&key)));
        Columns { declared: declared.collect(), closed: false }
    }

    fn read(node: &Node, example: &str, short: impl Fn(&Node) -> Result<Written>) -> Result<Columns> {
        if !(1..=COLUMNS_MAX).contains(&node.entries().len()) {
            return Err(Failure::invalid(format!("expected from 1 to {COLUMNS_MAX} columns by name"))
                .on_line(node.line)
                .advise(format!("write them as in `{example}`")));
        }
        let declared = node.entries().iter().map(|(name, value)| {
            let name: String = name.read()?;
            let written = if value.text().is_some() { short(value) } else { value.read() }?;
            let declared = Declared::new(&name, written).map_err(|failure| failure.on_line(value.line))?;
            Ok((name, declared))
        });
        Ok(Columns { declared: declared.collect::<Result<_>>()?, closed: true })
    }

    /// Takes nothing from a record.
    pub fn none() -> Columns {
        Columns { closed: true, ..Columns::default() }
    }

    /// The keys of a record that the columns take, or reach into.
    pub fn keys(&self) -> Vec<String> {
        self.declared.values().filter_map(|it| it.at.steps.first().cloned()).collect()
    }

    /// Whether the job names the columns. If not, they depend on the records.
    pub fn are_declared(&self) -> bool {
        self.closed
    }

    /// The columns as they are read, which is as text.
    pub fn schema(&self) -> Schema {
        Schema::new(self.declared.iter().map(|(name, it)| it.text_field(name)).collect::<Vec<_>>())
    }

    /// Gives the declared columns their types. A row with a value that does not fit is bad.
    pub fn decode(&self, rows: Rows, zone: &Zone) -> Result<Sifted> {
        let mut bad = Vec::new();
        let columns = rows.columns().map(|(field, array)| {
            let name = field.name();
            let (Some(declared), Some(texts)) = (self.declared.get(name), array.as_string_opt()) else {
                return (field, array);
            };
            if declared.ty == Type::Text {
                return (Arc::new(declared.text_field(name)), array);
            }
            let converted = convert::from_text(texts, declared.ty, zone, Some(&declared.spelling(name)));
            for (index, reason) in converted.misfits {
                bad.push(rows.bad_row(index, format!("column {name}: {reason}")));
            }
            (Arc::new(Column::field(name, declared.ty)), converted.array)
        });
        Rows::from_columns(rows.origin.clone(), columns)?.sift(bad)
    }
}

/// Reads `name: TYPE` or `name: { type, at, format }`.
impl<'de> Deserialize<'de> for Columns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Columns, D::Error> {
        Node::read_with(deserializer, |node| {
            Columns::read(node, "{ id: bigint, city: { at: /address/city } }", |short| {
                Ok(Written { ty: Some(short.clone()), ..Written::default() })
            })
        })
    }
}

//! The reader's part of a job file.

use batchline_api::{Failure, Located, Node, Result, Type};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use crate::schema;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `files` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    pub resource: Option<Located<String>>,
    /// A file or a pattern. `{name}` stands for a parameter.
    pub path: Located<String>,
    /// The columns to read: a list, or each with a type. Default: all.
    #[serde(default, deserialize_with = "columns")]
    #[schemars(with = "schema::ParquetColumns")]
    pub columns: IndexMap<String, Declared>,
    /// With `truncate`, digits past the microsecond are dropped.
    pub timestamps: Option<Timestamps>,
    /// Accept a pattern that matches nothing.
    #[serde(default)]
    pub allow_empty: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Timestamps {
    Truncate,
}

pub struct Declared {
    /// `None` leaves the type to the file.
    pub ty: Option<Type>,
    pub is_json: bool,
    pub line: u32,
}

fn declared(ty: &Node) -> Result<Declared> {
    let (is_json, line) = (matches!(ty.text(), Some("json" | "jsonb")), ty.line);
    let ty = match ty.text() {
        Some("auto") => None,
        _ if is_json => Some(Type::Text),
        _ => Some(ty.read()?),
    };
    Ok(Declared { ty, is_json, line })
}

fn columns<'de, D: Deserializer<'de>>(deserializer: D) -> Result<IndexMap<String, Declared>, D::Error> {
    Node::read_with(deserializer, |node| {
        if !node.entries().is_empty() {
            return node.entries().iter().map(|(name, ty)| Ok((name.read()?, declared(ty)?))).collect();
        }
        let names = node.read::<Vec<String>>().ok().filter(|names| !names.is_empty()).ok_or_else(|| {
            Failure::invalid("expected at least one column")
                .advise("write them as in `[id, amount]` or `{ id: auto, amount: numeric }`")
        })?;
        Ok(names.into_iter().map(|it| (it, Declared { ty: None, is_json: false, line: node.line })).collect())
    })
}

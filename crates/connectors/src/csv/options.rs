//! The reader's part of a job file.

use batchline_api::{Failure, Located, Node, Result, quote, values::spelling::DecimalMark};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};

use super::names;
use crate::schema;
use crate::text::{Encoding, RecordLimit, columns::Declared};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `files` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    pub resource: Option<Located<String>>,
    /// A file or a pattern. `{name}` stands for a parameter.
    pub path: Located<String>,
    /// Types by column: `name: type`, or `name: { type, format }`. The others are text.
    #[serde(default)]
    pub columns: IndexMap<String, Declared>,
    /// The columns of a file with no header. With `skip_lines: 1` they replace a header.
    #[serde(default, deserialize_with = "column_names")]
    pub names: Option<Vec<String>>,
    /// One ASCII sign, or `tab`. Default: the one that fits the first rows.
    #[serde(default, deserialize_with = "delimiter")]
    #[schemars(with = "Option<schema::Delimiter>")]
    pub delimiter: Option<u8>,
    /// Such as `cp1252` or `shift_jis`. Default: UTF-8.
    #[serde(default)]
    pub encoding: Encoding,
    /// The longest record. Default: 64MiB.
    #[serde(default)]
    pub record_limit: RecordLimit,
    /// The decimal mark. The other one can then only separate thousands.
    #[schemars(with = "Option<schema::DecimalMark>")]
    pub decimal: Option<DecimalMark>,
    /// Lines to pass over at the top of the file.
    #[serde(default)]
    pub skip_lines: usize,
    /// Accept a pattern that matches nothing.
    #[serde(default)]
    pub allow_empty: bool,
}

fn column_names<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    Node::read_with(deserializer, |node| {
        let given: Vec<String> = node.read()?;
        names::check(&given).map_err(|fault| Failure::invalid(format!("in `names`, {fault}")))?;
        Ok(Some(given))
    })
}

pub fn as_delimiter(text: &[u8]) -> Option<u8> {
    match *text {
        [b't', b'a', b'b'] | [b'\\', b't'] => Some(b'\t'),
        [byte] if byte.is_ascii() && !byte.is_ascii_alphanumeric() && !b"\"\r\n".contains(&byte) => {
            Some(byte)
        }
        _ => None,
    }
}

pub fn delimiter<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u8>, D::Error> {
    Node::read_with(deserializer, |node| {
        let text = node.text().unwrap_or_default();
        as_delimiter(text.as_bytes()).map(Some).ok_or_else(|| {
            Failure::invalid(format!("{} cannot be a delimiter", quote(text)))
                .advise("write one ASCII sign in quotes, such as \";\" or \"|\", or the word tab")
        })
    })
}

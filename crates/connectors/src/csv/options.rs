//! The reader's part of a job file.

use batchline_api::{Failure, Located, Node, Result, quote, values::spelling::DecimalMark};
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};

use super::names;
use crate::text::{Encoding, RecordLimit, columns::Declared};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Options {
    #[serde(rename = "use")]
    pub resource: Option<Located<String>>,
    pub path: Located<String>,
    #[serde(default)]
    pub columns: IndexMap<String, Declared>,
    #[serde(default, deserialize_with = "column_names")]
    pub names: Option<Vec<String>>,
    #[serde(default, deserialize_with = "delimiter")]
    pub delimiter: Option<u8>,
    #[serde(default)]
    pub encoding: Encoding,
    #[serde(default)]
    pub record_limit: RecordLimit,
    pub decimal: Option<DecimalMark>,
    #[serde(default)]
    pub skip_lines: usize,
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

//! The reader's part of a job file.

use batchline_api::{
    Failure, Located, Node, Result, Type, quote,
    values::spelling::{DecimalMark, Spelling},
};
use encoding_rs::{Encoding, UTF_8};
use indexmap::IndexMap;
use serde::{Deserialize, Deserializer};

use super::{encoding, names};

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
    #[serde(default = "utf8", deserialize_with = "encoding")]
    pub encoding: &'static Encoding,
    pub decimal: Option<DecimalMark>,
    #[serde(default)]
    pub skip_lines: usize,
    #[serde(default)]
    pub allow_empty: bool,
}

pub struct Declared {
    pub ty: Type,
    pub format: Option<String>,
    pub line: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TypeAndFormat {
    #[serde(rename = "type")]
    ty: Type,
    format: Option<String>,
}

impl<'de> Deserialize<'de> for Declared {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Declared, D::Error> {
        Node::read_with(deserializer, |node| {
            let TypeAndFormat { ty, format } = match node.text() {
                Some(_) => TypeAndFormat { ty: node.read()?, format: None },
                None => node.read()?,
            };
            format
                .iter()
                .try_for_each(|format| Spelling::check_format(format, ty))
                .map_err(Failure::invalid)?;
            Ok(Declared { ty, format, line: node.line })
        })
    }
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

fn delimiter<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u8>, D::Error> {
    Node::read_with(deserializer, |node| {
        let text = node.text().unwrap_or_default();
        as_delimiter(text.as_bytes()).map(Some).ok_or_else(|| {
            Failure::invalid(format!("{} cannot be a delimiter", quote(text)))
                .advise("write one ASCII sign in quotes, such as \";\" or \"|\", or the word tab")
        })
    })
}

fn utf8() -> &'static Encoding {
    UTF_8
}

fn encoding<'de, D: Deserializer<'de>>(deserializer: D) -> Result<&'static Encoding, D::Error> {
    Node::read_with(deserializer, |node| encoding::named(&node.read::<String>()?))
}

impl Options {
    pub fn encoding_of(&self, marked_utf8: bool) -> &'static Encoding {
        if marked_utf8 { UTF_8 } else { self.encoding }
    }
}

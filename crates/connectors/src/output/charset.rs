//! Text as the bytes of an encoding.

use std::borrow::Cow;

use batchline_api::Node;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use serde::{Deserialize, Deserializer};

#[derive(Clone, Copy, Debug)]
pub struct Charset(pub &'static Encoding);

impl Default for Charset {
    fn default() -> Charset {
        Charset(UTF_8)
    }
}

impl<'de> Deserialize<'de> for Charset {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Charset, D::Error> {
        Node::read_with(deserializer, |node| crate::text::named(&node.read::<String>()?).map(Charset))
    }
}

impl Charset {
    pub fn is_utf8(self) -> bool {
        self.0 == UTF_8
    }

    pub fn is_utf16(self) -> bool {
        self.0 == UTF_16LE || self.0 == UTF_16BE
    }

    /// Gives the reason if the encoding lacks a character.
    pub fn encode(self, text: &str) -> Result<Cow<'_, [u8]>, String> {
        if self.is_utf16() {
            let bytes = if self.0 == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
            return Ok(text.encode_utf16().flat_map(bytes).collect());
        }
        self.exact(text).ok_or_else(|| {
            let lacking = text.chars().find(|it| self.exact(it.encode_utf8(&mut [0; 4])).is_none());
            let lacking = lacking.unwrap_or_default();
            format!("{} has no {lacking:?} (U+{:04X})", self.0.name(), u32::from(lacking))
        })
    }

    /// Reads the bytes back, since some encoders put a likeness in a character's place, as `\` for `¥`.
    fn exact(self, text: &str) -> Option<Cow<'_, [u8]>> {
        if self.is_utf8() || (text.is_ascii() && self.0.is_ascii_compatible()) {
            return Some(text.as_bytes().into());
        }
        let bytes = self.0.encode(text).0;
        (self.0.decode_without_bom_handling_and_without_replacement(&bytes)? == text).then_some(bytes)
    }
}

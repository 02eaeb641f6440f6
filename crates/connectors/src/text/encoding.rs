//! Character encodings.

use std::borrow::Cow;

use batchline_api::{Failure, Node, Result};
use encoding_rs::{BIG5, DecoderResult, GB18030, GBK, SHIFT_JIS, UTF_8, UTF_16BE, UTF_16LE};
use serde::{Deserialize, Deserializer, Serialize};

/// Names in common use that the web's list lacks.
const ALIASES: [(&str, &str); 8] = [
    ("cp874", "windows-874"),
    ("cp932", "shift_jis"),
    ("cp936", "gbk"),
    ("cp949", "euc-kr"),
    ("cp950", "big5"),
    ("latin-1", "latin1"),
    ("ms949", "euc-kr"),
    ("utf-8-sig", "utf-8"),
];

/// A job's `encoding`.
#[derive(Clone, Copy)]
pub struct Encoding(&'static encoding_rs::Encoding);

impl Default for Encoding {
    fn default() -> Encoding {
        Encoding(UTF_8)
    }
}

impl<'de> Deserialize<'de> for Encoding {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Encoding, D::Error> {
        Node::read_with(deserializer, |node| named(&node.read::<String>()?).map(Encoding))
    }
}

pub fn named(name: &str) -> Result<&'static encoding_rs::Encoding> {
    let label = ALIASES.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(name)).map_or(name, |it| it.1);
    encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        Failure::invalid(format!("unknown encoding `{name}`"))
            .advise("use a name such as utf-8, utf-16le, cp1252, cp949, shift_jis or gbk")
    })
}

/// The encoding that one file is in. Where that does not keep ASCII as it is, formats are given UTF-8.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "&'static str", try_from = "String")]
pub struct Charset(pub(super) &'static encoding_rs::Encoding);

impl From<Charset> for &'static str {
    fn from(charset: Charset) -> &'static str {
        charset.0.name()
    }
}

impl TryFrom<String> for Charset {
    type Error = Failure;

    fn try_from(name: String) -> Result<Charset> {
        named(&name).map(Charset)
    }
}

impl Charset {
    /// From a file's first bytes, with the length of its byte order mark.
    pub(super) fn of(first: &[u8], Encoding(declared): Encoding) -> Result<(Charset, usize)> {
        let is_wide = declared == UTF_16LE || declared == UTF_16BE;
        let looks = match (first, encoding_rs::Encoding::for_bom(first)) {
            (
                [0xff, 0xfe, 0, 0, ..]
                | [0, 0, 0xfe, 0xff, ..]
                | [1..=255, 0, 0, 0, ..]
                | [0, 0, 0, 1..=255, ..],
                _,
            ) => {
                return Err(
                    Failure::fatal("the file is in UTF-32, which cannot be read").advise("save it as UTF-8")
                );
            }
            (_, Some((marked, length))) => return Ok((Charset(marked), length)),
            ([1..=255, 0, 1..=255, 0, ..], _) if !is_wide => "utf-16le",
            ([0, 1..=255, 0, 1..=255, ..], _) if !is_wide => "utf-16be",
            _ => return Ok((Charset(declared), 0)),
        };
        Err(Failure::fatal("the file looks like UTF-16, and has no byte order mark to say so")
            .advise(format!("add `encoding: {looks}`")))
    }

    /// The text is UTF-8 that was made from the file's own bytes, so its offsets are not the file's.
    pub fn is_transcoded(self) -> bool {
        !self.0.is_ascii_compatible()
    }

    /// Whether the text is UTF-8.
    pub fn is_utf8(self) -> bool {
        self.0 == UTF_8 || self.is_transcoded()
    }

    /// The bytes as they are, where they need no decoding.
    pub fn as_str(self, bytes: &[u8]) -> Option<&str> {
        if self.is_utf8() || bytes.is_ascii() { simdutf8::basic::from_utf8(bytes).ok() } else { None }
    }

    pub fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        let encoding = if self.is_utf8() { UTF_8 } else { self.0 };
        encoding.decode_without_bom_handling_and_without_replacement(bytes)
    }

    /// The same, with `buffer` in place of a new string.
    pub fn decode_into<'a>(self, bytes: &'a [u8], buffer: &'a mut String) -> Option<&'a str> {
        if self.is_utf8() || bytes.is_ascii() {
            return self.as_str(bytes);
        }
        let mut decoder = self.0.new_decoder_without_bom_handling();
        buffer.clear();
        buffer.reserve(decoder.max_utf8_buffer_length_without_replacement(bytes.len())?);
        let (result, _) = decoder.decode_to_string_without_replacement(bytes, buffer, true);
        (result == DecoderResult::InputEmpty).then_some(buffer)
    }

    /// Whether a later byte of a character can look like a bracket or a backslash.
    pub fn hides_brackets(self) -> bool {
        [SHIFT_JIS, BIG5, GBK, GB18030].contains(&self.0)
    }

    /// The reason to give when `decode` fails on `what`, such as "the record".
    pub fn refusal(self, what: &str) -> String {
        let advice = "declare the file's own, such as `encoding: cp1252` or `encoding: cp949`";
        format!("{what} holds bytes that are not {}; {advice}", self.0.name())
    }

    /// Text for a rejected record, with `\xNN` for the bytes that cannot be decoded.
    pub fn show(self, bytes: &[u8]) -> String {
        if let Some(text) = self.decode(bytes) {
            return text.into_owned();
        }
        let mut text = String::new();
        for piece in bytes.utf8_chunks() {
            for character in piece.valid().chars() {
                if character.is_ascii() || self.is_utf8() {
                    text.push(character);
                } else {
                    text.extend(character.encode_utf8(&mut [0; 4]).as_bytes().escape_ascii().map(char::from));
                }
            }
            text.extend(piece.invalid().escape_ascii().map(char::from));
        }
        text
    }
}

//! Character encodings, and files that are not text in any of them.

use std::borrow::Cow;

use batchline_api::{Failure, Result};
use encoding_rs::{Encoding, UTF_8};

pub const ADVICE: &str = "declare the file's own, such as `encoding: cp1252` or `encoding: cp949`";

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

pub fn named(name: &str) -> Result<&'static Encoding> {
    let label = ALIASES.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(name)).map_or(name, |it| it.1);
    match Encoding::for_label(label.as_bytes()) {
        Some(encoding) if encoding.is_ascii_compatible() => Ok(encoding),
        Some(_) => {
            Err(Failure::invalid(format!("files in {name} cannot be read")).advise("save the file as UTF-8"))
        }
        None => Err(Failure::invalid(format!("unknown encoding `{name}`"))
            .advise("use a name such as utf-8, cp1252, cp949, shift_jis or gbk")),
    }
}

pub fn decode<'a>(bytes: &'a [u8], encoding: &'static Encoding) -> Option<Cow<'a, str>> {
    encoding.decode_without_bom_handling_and_without_replacement(bytes)
}

/// Text for a rejected record, with `\xNN` for the bytes that cannot be decoded.
pub fn show(bytes: &[u8], encoding: &'static Encoding) -> String {
    if let Some(text) = decode(bytes, encoding) {
        return text.into_owned();
    }
    let mut text = String::new();
    for piece in bytes.utf8_chunks() {
        for character in piece.valid().chars() {
            if character.is_ascii() || encoding == UTF_8 {
                text.push(character);
            } else {
                text.extend(character.encode_utf8(&mut [0; 4]).as_bytes().escape_ascii().map(char::from));
            }
        }
        text.extend(piece.invalid().escape_ascii().map(char::from));
    }
    text
}

/// Refuses a file by its first bytes.
pub fn check_is_text(head: &[u8]) -> Result<()> {
    let (unpack, export) = ("unpack it first", "save it as CSV in UTF-8");
    let (what, advice) = match head {
        [0x1f, 0x8b, ..] => ("compressed with gzip", unpack),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => ("compressed with zstd", unpack),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => ("compressed with xz", unpack),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => ("compressed with bzip2", unpack),
        [b'P', b'K', 3, 4, ..] => ("a zip archive or an Excel workbook", "unpack it, or save it as CSV"),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => ("an Excel workbook", export),
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [_, 0, _, 0, ..] | [0, _, 0, _, ..] => {
            ("in UTF-16 or UTF-32", export)
        }
        _ => return Ok(()),
    };
    Err(Failure::fatal(format!("the file is {what}, which cannot be read")).advise(advice))
}

//! The keys that every text reader has.

use std::fmt;

use batchline_api::{Failure, Located, Node, quote};
use serde::{Deserialize, Deserializer};

use super::Encoding;

/// Small enough to stay in the processor's cache between the read and the scan.
pub const READ_BYTES: usize = 256 << 10;

const UNITS: [(&str, usize); 7] = [
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
    ("GB", 1_000_000_000),
    ("MB", 1_000_000),
    ("kB", 1000),
    ("B", 1),
];

pub struct Settings {
    /// `use`.
    pub resource: Option<Located<String>>,
    pub path: Located<String>,
    pub encoding: Encoding,
    pub allow_empty: bool,
    pub record_limit: RecordLimit,
    /// [`READ_BYTES`]. Another size changes nothing but the speed.
    pub read_bytes: usize,
}

/// The most bytes that a record may have.
#[derive(Clone, Copy)]
pub struct RecordLimit(pub usize);

impl Default for RecordLimit {
    fn default() -> RecordLimit {
        RecordLimit(64 << 20)
    }
}

impl<'de> Deserialize<'de> for RecordLimit {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<RecordLimit, D::Error> {
        Node::read_with(deserializer, |node| {
            let text = node.text().unwrap_or_default();
            let unit = text.trim_start_matches(|it: char| it.is_ascii_digit());
            let count = text[..text.len() - unit.len()].parse::<usize>().ok();
            let unit = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()));
            let bytes = count.zip(unit).and_then(|(count, (_, size))| count.checked_mul(*size));
            bytes.filter(|bytes| (1..=1 << 30).contains(bytes)).map(RecordLimit).ok_or_else(|| {
                Failure::invalid(format!("{} cannot be a `record_limit`", quote(text)))
                    .advise("write a size of up to 1GiB, such as 512KiB or 128MiB")
            })
        })
    }
}

impl fmt::Display for RecordLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, size) = UNITS.into_iter().find(|it| self.0.is_multiple_of(it.1)).unwrap_or(("B", 1));
        write!(f, "{} {name}", self.0 / size)
    }
}

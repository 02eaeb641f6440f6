//! The keys that every text reader has.

use std::fmt;

use batchline_api::{Failure, Located, Node, quote};
use serde::{Deserialize, Deserializer};

use super::Encoding;
use crate::size;

/// Small enough to stay in the processor's cache between the read and the scan.
pub const READ_BYTES: usize = 256 << 10;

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
            size::parse(text).filter(|bytes| (1..=1 << 30).contains(bytes)).map(RecordLimit).ok_or_else(
                || {
                    Failure::invalid(format!("{} cannot be a `record_limit`", quote(text)))
                        .advise("write a size of up to 1GiB, such as 512KiB or 128MiB")
                },
            )
        })
    }
}

impl fmt::Display for RecordLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&size::show(self.0))
    }
}

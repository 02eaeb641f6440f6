//! The `csv` reader.

mod format;
mod header;
mod names;
mod options;
mod read;
mod scan;
mod title;

pub use format::{reader, reader_with_read_size};
pub(crate) use header::is_named_tsv;
pub(crate) use options::{Options, delimiter};

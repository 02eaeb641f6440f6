//! The `csv` reader.

mod digest;
mod encoding;
mod header;
mod names;
mod options;
mod plan;
mod read;
mod revise;
mod scan;
mod source;
mod split;

pub use source::{reader, reader_with_read_size};

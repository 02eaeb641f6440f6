//! Fixed-width records.

mod cut;
mod frame;
mod layout;
mod number;
mod reader;

pub use layout::{Field, Fields, Unit};
pub(crate) use reader::Options;
pub use reader::{reader, reader_with_read_size};

//! JSON records as rows, and rows as JSON. No number passes through a float.
//!
//! A reader takes records apart into text with a [`Decoder`], and types them with [`Columns::decode`].

mod columns;
mod decoder;
mod encoder;
mod handing;
mod items;
mod keys;
mod locate;
mod pointer;
mod reader;
mod scan;

pub(crate) use columns::Written as WrittenColumn;
pub use columns::{Columns, Declared, is_json};
pub use decoder::{COLUMNS_MAX, Decoder};
pub use encoder::{Encoder, left_out_when_null, write_string, write_value, write_values};
pub use handing::{check_handed_on, hand_on};
pub use pointer::Pointer;
pub(crate) use reader::Options;
pub use reader::{Framing, array_reader, lines_reader, reader_with_read_size};
pub use scan::{DEPTH_MAX, Member, elements, members, text_of, validate};

//! Rows as serde types, and the processors and readers that users write with them.

mod cells;
mod decode;
mod encode;
mod form;
mod halving;
mod json;
mod layout;
mod problem;
mod processor;
mod reader;
mod sample;
mod source;
#[cfg(test)]
mod tests;

pub(crate) use self::decode::{decode, decode_value};
pub use self::{
    processor::Processed,
    reader::{AsyncReader, Reader},
};

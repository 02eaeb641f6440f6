//! Fixed-width records.

mod layout;

pub use layout::{Field, Fields, Unit};

mod bad_rows;
mod codec;
pub mod fixture;
mod lookup;
mod once;
mod open;
mod reader;
mod reader_types;
mod tasklet;

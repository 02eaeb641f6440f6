//! What all text formats share: patterns, compression, encodings, splitting, and resuming a corrected file.
//! A [`Format`] supplies the rest, and [`source`] makes a reader of it.

mod bits;
mod bundle;
pub mod columns;
mod digest;
mod encoding;
mod format;
mod head;
pub mod lines;
mod listing;
mod piece;
mod plan;
mod records;
mod revise;
mod settings;
mod source;
mod split;
mod stream;
mod window;

pub(crate) use bits::running_parity;
pub(crate) use encoding::named;
pub use encoding::{Charset, Encoding};
pub use format::{Format, Inspected, Scanned, Span, Start, Stretch, Walker};
pub use head::{HEAD_BYTES_MAX, Head, Tail};
pub use piece::Piece;
pub use plan::{Position, place};
pub use settings::{READ_BYTES, RecordLimit, Settings};
pub use source::source;
pub(crate) use window::Window;

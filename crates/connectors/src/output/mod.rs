//! Writes files exactly once, in any [`Format`], to a local folder or to S3.
//!
//! A format's writer reads its options, among them `use`, `path` and `overwrite`, and ends with
//! `output::sink(Destination { resource, path, overwrite }, format, setup)`.

mod blocks;
mod cells;
mod charset;
mod columns;
pub mod csv;
pub mod fixed;
mod format;
pub mod json;
mod local;
mod place;
mod s3;
mod sink;
mod text;

use std::io::{self, ErrorKind};

use batchline_api::{Failure, Located};
pub use cells::{Cells, unguard};
pub(crate) use charset::Charset;
pub use format::{Format, Out};
pub use sink::sink;

/// The options that every file writer has.
pub struct Destination {
    /// The job's `use`.
    pub resource: Option<Located<String>>,
    pub path: Located<String>,
    pub overwrite: bool,
}

/// For an error in reading a part or in writing the output.
pub fn join_failure(error: io::Error) -> Failure {
    match error.kind() {
        ErrorKind::UnexpectedEof | ErrorKind::InvalidData => {
            Failure::fatal("a part of the output is damaged")
                .advise("do the step afresh with `batchline restart ID --from STEP`")
        }
        _ => crate::files::change_failure("join the parts of the output", &error),
    }
}

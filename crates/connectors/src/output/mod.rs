//! Writes files exactly once, in any [`Format`], to a local folder or to S3.
//!
//! A format's writer reads its options, among them `use`, `path` and `overwrite`, and ends with
//! `output::sink(Destination { resource, path, overwrite }, format, setup)`.

mod format;

use batchline_api::Located;
pub use format::{Format, Out};

/// The options that every file writer has.
pub struct Destination {
    /// The job's `use`.
    pub resource: Option<Located<String>>,
    pub path: Located<String>,
    pub overwrite: bool,
}

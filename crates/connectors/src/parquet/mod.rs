//! Parquet files. The `parquet` crate decodes pages; what it is given is checked here first, and what its
//! values mean is decided here, so that one bad value is one bad row.

mod decode;
mod footer;
mod leaf;
mod nested;
mod options;
mod pages;
mod source;
mod thrift;
mod window;
mod writer;

use batchline_api::Failure;
pub(crate) use options::Options as ReaderOptions;
pub use source::reader;
pub(crate) use writer::Options as WriterOptions;
pub use writer::{Encoding, writer};

/// In a file's metadata, a JSON list of the string columns that hold `numeric` values.
const NUMERIC_KEY: &str = "batchline.numeric";

fn damaged(why: impl std::fmt::Display) -> Failure {
    Failure::fatal(format!("the Parquet file is damaged: {why}")).advise("get a whole copy of it")
}

fn too_large(what: impl std::fmt::Display) -> Failure {
    Failure::fatal(format!("{what}, which is more than can be read"))
        .advise("if the file is not damaged, write it again with smaller pages and row groups")
}

//! Postgres as a resource, a reader, a writer, the `lookup` processor and the `sql` tasklet.

mod database;
mod datum;
mod error;
mod ledger;
mod lookup;
mod narrow;
mod outline;
pub mod own;
mod probe;
mod reader;
mod search;
mod session;
mod syntax;
mod tasklet;
mod watch;
mod writer;

pub use database::Database;
pub use error::classify;
pub use ledger::of_no_row;
pub(crate) use lookup::Options as LookupOptions;
pub use lookup::lookup;
pub use outline::Outline;
pub(crate) use reader::Options as ReaderOptions;
pub use reader::reader;
pub use search::Search;
pub use syntax::{identifier, sql_name};
pub(crate) use tasklet::Options as TaskletOptions;
pub use tasklet::tasklet;
pub(crate) use writer::options::Options as WriterOptions;
pub use writer::plan::find as find_column;
pub use writer::{table::Attribute, writer};

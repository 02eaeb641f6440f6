//! Postgres as a resource, a reader, a writer, the `lookup` processor and the `sql` tasklet.

mod database;
mod error;
mod ledger;
mod lookup;
mod probe;
mod reader;
mod session;
mod syntax;
mod tasklet;
mod watch;
mod writer;

pub use database::Database;
pub(crate) use lookup::Options as LookupOptions;
pub use lookup::lookup;
pub(crate) use reader::Options as ReaderOptions;
pub use reader::reader;
pub(crate) use tasklet::Options as TaskletOptions;
pub use tasklet::tasklet;
pub(crate) use writer::options::Options as WriterOptions;
pub use writer::writer;

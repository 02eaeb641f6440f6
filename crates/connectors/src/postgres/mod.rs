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
pub use lookup::lookup;
pub use reader::reader;
pub use tasklet::tasklet;
pub use writer::writer;

//! Postgres as a resource, a writer and the `sql` tasklet.

mod database;
mod error;
mod ledger;
mod session;
mod syntax;
mod tasklet;
mod watch;
mod writer;

pub use database::Database;
pub use tasklet::tasklet;
pub use writer::writer;

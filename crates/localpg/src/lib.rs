//! A private Postgres server, started from the installed binaries.
//!
//! [`LocalPostgres`] is the server that the processes using one folder share. [`Cluster`] is the layer beneath
//! it: a data folder and the server that runs on it.

mod account;
mod binaries;
mod cluster;
mod error;
mod local;
pub mod watchdog;

pub use cluster::{Cluster, Durability, Listen};
pub use error::Error;
pub use local::LocalPostgres;

//! Commands that help to write a job before it is run.

pub mod check;
pub mod init;
pub mod preview;
pub mod schema;
pub mod trial;

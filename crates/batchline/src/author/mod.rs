//! Commands that help to write a job before it is run.

pub mod check;
pub mod preview;
pub mod trial;
pub mod init;
pub mod schema;

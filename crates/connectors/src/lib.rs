//! The built-in readers, writers and tasklets, on the same traits that users get.

pub mod csv;
pub mod files;
pub mod postgres;

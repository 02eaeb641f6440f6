//! HTTP APIs: the resource, calls to it, and the components that make them.

mod address;
mod body;
mod by_row;
mod cache;
mod call;
mod outcome;
mod pool;
mod processor;
mod reader;
mod route;
mod secrets;
mod send;
mod server;
mod tasklet;
mod writer;

pub use address::Address;
pub use call::{Caller, Reply, Request};
pub use processor::processor;
pub use reader::reader;
pub use route::Route;
pub use server::Server;
pub use tasklet::tasklet;
pub use writer::writer;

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
pub(crate) use processor::Options as ProcessorOptions;
pub use processor::processor;
pub(crate) use reader::Options as ReaderOptions;
pub use reader::reader;
pub use route::Route;
pub(crate) use secrets::Secrets;
pub use server::Server;
pub(crate) use tasklet::Options as TaskletOptions;
pub use tasklet::tasklet;
pub(crate) use writer::Options as WriterOptions;
pub use writer::writer;

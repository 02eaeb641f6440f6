//! HTTP APIs: the resource, calls to it, and the components that make them.

mod address;
mod call;
mod reader;
mod route;
mod secrets;
mod server;

pub use address::Address;
pub use call::{Caller, Reply, Request};
pub use reader::reader;
pub use route::Route;
pub use server::Server;

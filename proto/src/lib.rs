//! The gRPC API, the message on the queue, and a client connection that moves between coordinators.

mod convert;
mod link;
pub mod pages;
pub mod trace;

pub use convert::{from_document, to_document};
pub use link::{Link, Transport, check_token, is_passing};

tonic::include_proto!("batchline.v1");

/// For server reflection.
pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("descriptors");

/// Room for a chunk's rejects or staged rows, whose largest record is 64 MiB.
pub const MESSAGE_BYTES_MAX: usize = 512 << 20;

/// Tasks of each class have a queue and slots of their own, so that chunks never hold up what feeds them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Class {
    Control,
    Work,
}

impl Class {
    pub const ALL: [Class; 2] = [Class::Control, Class::Work];

    /// Task numbers mean nothing to another repository, so one broker's virtual host serves one cluster.
    pub fn queue(self, pool: &str) -> String {
        match self {
            Class::Control => format!("batchline.{pool}.control"),
            Class::Work => format!("batchline.{pool}.work"),
        }
    }

    /// How many tasks of this class a worker with `slots` takes at once.
    pub fn slots(self, slots: u32) -> u32 {
        match self {
            Class::Control => slots.max(2),
            Class::Work => slots,
        }
    }
}

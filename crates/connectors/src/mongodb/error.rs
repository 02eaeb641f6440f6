//! Which errors may pass, and which are the fault of one document.

use batchline_api::Kind;
use mongodb::error::{Error, ErrorKind};

pub const NO_SUCH_COLLECTION: i32 = 26;
/// What a write gives once its lease is over.
pub const LEASE_OVER: i32 = 241;
pub const DUPLICATE_KEY: i32 = 11000;

/// Elections, shutdowns, time-outs, conflicts, killed cursors and overload.
const PASSING: &[i32] = &[
    6, 7, 24, 43, 46, 50, 63, 64, 89, 91, 112, 133, 134, 175, 189, 202, 237, LEASE_OVER, 262, 462, 9001,
    10107, 11600, 11601, 11602, 13388, 13435, 13436,
];
/// Unique indexes, validators, sizes, and values that a field or an index cannot take.
const OF_ONE_DOCUMENT: &[i32] = &[
    2,
    14,
    15,
    28,
    40,
    52,
    53,
    54,
    55,
    56,
    57,
    61,
    66,
    121,
    171,
    10334,
    DUPLICATE_KEY,
    16755,
    16756,
    17262,
    17280,
    17419,
    17420,
];

pub fn is_of_one_document(code: i32) -> bool {
    OF_ONE_DOCUMENT.contains(&code)
}

pub fn kind_of_code(code: i32) -> Kind {
    if PASSING.contains(&code) { Kind::Transient } else { Kind::Fatal }
}

/// Leaves out the driver's labels and its copy of the server's reply.
pub fn classify(error: &Error) -> (Kind, String) {
    match &*error.kind {
        ErrorKind::Command(error) => (kind_of_code(error.code), error.message.clone()),
        ErrorKind::Io(_)
        | ErrorKind::ConnectionPoolCleared { .. }
        | ErrorKind::ServerSelection { .. }
        | ErrorKind::DnsResolve { .. } => (Kind::Transient, error.kind.to_string()),
        // Its message may quote the URL.
        ErrorKind::InvalidArgument { .. } => (Kind::Fatal, "the driver refuses the URL's options".to_owned()),
        other => (Kind::Fatal, other.to_string()),
    }
}

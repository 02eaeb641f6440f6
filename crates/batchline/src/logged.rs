//! Whose `tracing` events are logged.

use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::filter::Targets;

/// What the engine is built on. It reports their failures in its own words, with no secrets.
const LIBRARIES: [&str; 16] = [
    "amq_protocol",
    "h2",
    "hickory_",
    "hyper",
    "iana_time_zone",
    "jiff",
    "lapin",
    "mongodb",
    "object_store",
    "quinn",
    "reqwest",
    "rustls",
    "sqlparser",
    "sqlx",
    "tonic",
    "tower",
];

const ENGINE: [&str; 5] =
    ["batchline::", "batchline_connectors", "batchline_coordinator", "batchline_queue", "batchline_worker"];

/// The engine's events, and those of users' crates, whose names are not known.
pub fn on_servers() -> Targets {
    Targets::new().with_default(Level::INFO).with_targets(LIBRARIES.map(|name| (name, LevelFilter::OFF)))
}

/// Leaves out the engine's, which a client shows as progress.
pub fn on_clients() -> Targets {
    on_servers().with_targets(ENGINE.map(|name| (name, LevelFilter::OFF)))
}

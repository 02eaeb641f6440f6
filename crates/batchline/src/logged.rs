//! Whose `tracing` events are logged.

use batchline_connectors::command::LOG_TARGET;
use tracing::{Level, Metadata};

/// What the engine is built on. It reports their failures in its own words, with no secrets.
const LIBRARIES: &str = "amq_protocol amq_protocol_tcp axum h2 hickory_net hickory_proto hickory_resolver hyper \
                         hyper_rustls hyper_util iana_time_zone jiff lapin mongodb object_store quinn reqwest rustls \
                         rustls_connector rustls_platform_verifier sqlparser sqlx sqlx_core sqlx_postgres tcp_stream \
                         tonic tower tower_http";
const ENGINE: &str = "batchline batchline_connectors batchline_coordinator batchline_queue batchline_worker";

fn is_from(crates: &str, target: &str) -> bool {
    crates.split(' ').any(|name| target.split("::").next() == Some(name))
}

/// The engine's events, and those of users' crates, whose names are not known.
pub fn on_servers(event: &Metadata<'_>) -> bool {
    *event.level() <= Level::INFO && !is_from(LIBRARIES, event.target())
}

/// Leaves out the engine's, which a client shows as progress.
pub fn on_clients(event: &Metadata<'_>) -> bool {
    on_servers(event) && (event.target() == LOG_TARGET || !is_from(ENGINE, event.target()))
}

#[test]
fn a_crate_is_not_taken_for_a_library_whose_name_begins_its_own() {
    assert!(is_from(LIBRARIES, "mongodb::command") && is_from(LIBRARIES, "hyper_util"));
    assert!(!is_from(LIBRARIES, "mongodb_loader::orders") && !is_from(LIBRARIES, "hyperion"));
}

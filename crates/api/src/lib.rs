//! The traits that readers, processors, writers and tasklets implement.
//!
//! Every task runs on a thread of its own, so a method may compute or make a short blocking call. A task is
//! cancelled by dropping its future. Any method may be called again for the same work after a crash.

mod column;
pub mod convert;
mod cx;
pub mod pack;
mod registry;
mod resources;
mod rows;
mod source;
mod target;

pub use async_trait::async_trait;
pub use batchline_model::{
    Component, Failure, Fold, Kind, Located, Node, Progress, Receipt, Result, Scope, Span, Tally, Terms,
    Total, describe, quote, schema, suggest,
};
pub use batchline_values::{self as values, Type, Value, Values, Zone};
pub use column::{Column, arrow_type, is_unique_on, spelling_of, type_of, with_key_part, with_spelling};
pub use cx::{Calls, Cx, Host, Permit, Staged};
pub use registry::{Build, BuildCustom, Language, Offer, Registry, Setup, Totals};
pub use resources::{Probe, Resource, Resources, expand_noting, expand_variables};
pub use rows::{BadRow, Processor, Rows, Sifted};
pub use serde_json::Value as Json;
pub use source::{
    Chunk, Cut, Identity, Partition, Planned, Read, Revision, Source, Survey, Unreadable, from_json, to_json,
};
pub use target::{Begun, Key, KeySpan, Made, Sink, Target, Tasklet, Write};

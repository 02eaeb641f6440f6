//! The worker's spans of a trace: one for each chunk, and one for each task of another kind.

use std::time::SystemTime;

use batchline_proto::{
    Assignment,
    trace::{self, Span},
};

use crate::monitor::name_of;

/// `None` unless both this worker and the coordinator send traces.
pub fn begin(assignment: &Assignment) -> Option<Span> {
    let id = *assignment.trace.as_ref().filter(|_| trace::is_on())?.first_chunk()?;
    let step = trace::step_id(assignment.step_execution);
    let mut span = Span::new(id, Some(step), name_of(assignment.kind()), SystemTime::now());
    span.numbers.push(("attempt", assignment.attempt_number.into()));
    Some(span)
}

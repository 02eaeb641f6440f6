//! Spans of an execution's trace. Their ids follow from the repository's numbers, so that whichever process ends a
//! span can name its parent, and none keeps a span open.

use std::{sync::OnceLock, time::SystemTime};

use batchline_model::Tally;
use uuid::Uuid;

/// Holds names and numbers only. Places and messages can quote rows.
pub struct Span {
    pub trace: [u8; 16],
    pub id: u64,
    pub parent: Option<u64>,
    pub name: String,
    /// It ends when it is sent.
    pub began: SystemTime,
    pub texts: Vec<(&'static str, String)>,
    pub numbers: Vec<(&'static str, i64)>,
    pub has_failed: bool,
}

pub type Sink = Box<dyn Fn(Span) + Send + Sync>;

static SINK: OnceLock<Sink> = OnceLock::new();

/// Turns tracing on for this process. `sink` must not block.
pub fn send_to(sink: Sink) {
    let _ = SINK.set(sink);
}

pub fn is_on() -> bool {
    SINK.get().is_some()
}

impl Span {
    pub fn new(trace: [u8; 16], parent: Option<u64>, name: impl Into<String>, began: SystemTime) -> Span {
        // This half of a UUID has its top bit set, which keeps it apart from the repository's numbers.
        let (id, name) = (Uuid::new_v4().as_u64_pair().1, name.into());
        Span { trace, id, parent, name, began, texts: Vec::new(), numbers: Vec::new(), has_failed: false }
    }

    pub fn count(&mut self, tally: &Tally) {
        let names = ["read", "filtered", "written", "skipped"];
        let counts = [tally.read, tally.filtered, tally.written, tally.skipped];
        self.numbers.extend(names.into_iter().zip(counts.map(|count| count as i64)));
    }

    pub fn send(self) {
        if let Some(sink) = SINK.get() {
            sink(self);
        }
    }
}

pub fn step_id(step_execution: i64) -> u64 {
    step_execution as u64
}

pub fn execution_id(execution: i64) -> u64 {
    1 << 62 | execution as u64
}

pub fn submit_id(execution: i64) -> u64 {
    3 << 61 | execution as u64
}

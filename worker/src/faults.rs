//! Crashes at named moments, for the tests. A release build has none of it.
//!
//! `BATCHLINE_FAULT=after_commit:3:kill` acts the third time that moment passes. The action is `kill`,
//! `freeze` or `panic`. In place of a count, `@TEXT` acts at every chunk whose place holds the text.

use std::sync::{
    LazyLock,
    atomic::{AtomicU64, Ordering},
};

use rustix::process::{Signal, getpid, kill_process};

#[derive(Clone, Copy)]
pub enum Moment<'a> {
    BeforeRead { place: &'a str },
    BeforeCommit,
    AfterCommit,
    BeforeReport,
    BeforeAck,
}

pub fn pass(moment: Moment<'_>) {
    static FAULT: LazyLock<String> = LazyLock::new(|| std::env::var("BATCHLINE_FAULT").unwrap_or_default());
    static PASSES: AtomicU64 = AtomicU64::new(0);
    if !cfg!(debug_assertions) {
        return;
    }
    let (name, place) = match moment {
        Moment::BeforeRead { place } => ("before_read", place),
        Moment::BeforeCommit => ("before_commit", ""),
        Moment::AfterCommit => ("after_commit", ""),
        Moment::BeforeReport => ("before_report", ""),
        Moment::BeforeAck => ("before_ack", ""),
    };
    let Some((when, action)) =
        FAULT.strip_prefix(name).and_then(|rest| rest.strip_prefix(':')?.rsplit_once(':'))
    else {
        return;
    };
    let is_due = match when.strip_prefix('@') {
        Some(text) => place.contains(text),
        None => when.parse() == Ok(PASSES.fetch_add(1, Ordering::Relaxed) + 1),
    };
    if is_due {
        eprintln!("fault fired: {action} at {name}");
        assert!(action != "panic", "a fault was asked for");
        let _ = kill_process(getpid(), if action == "freeze" { Signal::STOP } else { Signal::KILL });
    }
}

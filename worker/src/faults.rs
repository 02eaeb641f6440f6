//! Crashes at named moments, for the tests. A release build has none of it.
//!
//! `BATCHLINE_FAULT=after_commit:3:kill` acts the third time that moment passes. The action is `kill`,
//! `freeze` or `panic`. In place of a count, `@TEXT` acts at every chunk whose place holds the text.
//!
//! With `BATCHLINE_HOLD=FOLDER`, a file there that is named for a moment holds the next task to reach it, on
//! whichever worker. That worker renames the file to its process id, and goes on once the file is gone.

use std::{
    fs,
    path::PathBuf,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

use rustix::process::{Signal, getpid, kill_process};

#[derive(Clone, Copy)]
pub enum Moment<'a> {
    BeforeRead { place: &'a str },
    BeforeBegin,
    BeforeCommit,
    AfterCommit,
    BeforeReport,
    BeforeAck,
    ChunksListed,
}

pub fn pass(moment: Moment<'_>) {
    static FAULT: LazyLock<String> = LazyLock::new(|| std::env::var("BATCHLINE_FAULT").unwrap_or_default());
    static PASSES: AtomicU64 = AtomicU64::new(0);
    if !cfg!(debug_assertions) {
        return;
    }
    let (name, place) = match moment {
        Moment::BeforeRead { place } => ("before_read", place),
        Moment::BeforeBegin => ("before_begin", ""),
        Moment::BeforeCommit => ("before_commit", ""),
        Moment::AfterCommit => ("after_commit", ""),
        Moment::BeforeReport => ("before_report", ""),
        Moment::BeforeAck => ("before_ack", ""),
        Moment::ChunksListed => ("chunks_listed", ""),
    };
    hold_if_asked(name);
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

fn hold_if_asked(moment: &str) {
    static FOLDER: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::var_os("BATCHLINE_HOLD").map(PathBuf::from));
    let Some(folder) = &*FOLDER else { return };
    let held = folder.join(std::process::id().to_string());
    if fs::rename(folder.join(moment), &held).is_ok() {
        while held.exists() {
            thread::sleep(Duration::from_millis(10));
        }
    }
}

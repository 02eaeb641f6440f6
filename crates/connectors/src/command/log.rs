//! What a command says beside its answers.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use tokio::io::AsyncRead;

use super::lines::Lines;
use crate::http::Secrets;

/// The target of the `tracing` events that carry commands' output.
pub const TARGET: &str = "batchline::command";

const LINE_BYTES_MAX: usize = 2000;
const LINES_PER_PERIOD: u32 = 200;
const PERIOD: Duration = Duration::from_secs(10);
const TAIL_LINES: usize = 8;
const TAIL_CHARS_MAX: usize = 300;

/// Shared by a command's processes, so that replacing one does not renew the allowance.
pub(super) struct Log {
    name: String,
    secrets: Secrets,
    /// When the period began, and its lines so far.
    period: Mutex<(Instant, u32)>,
}

/// The last lines of one process's standard error.
#[derive(Clone, Default)]
pub(super) struct Tail(Arc<Mutex<VecDeque<String>>>);

impl Log {
    pub fn new(name: &str, secrets: Secrets) -> Log {
        Log { name: name.to_owned(), secrets, period: Mutex::new((Instant::now(), 0)) }
    }

    pub fn hide(&self, text: &str) -> String {
        self.secrets.hide(text).replace(|it: char| it.is_control(), " ")
    }

    pub fn say(&self, line: &str) {
        let mut period = self.period.lock().unwrap_or_else(PoisonError::into_inner);
        if period.0.elapsed() >= PERIOD {
            *period = (Instant::now(), 0);
        }
        period.1 = period.1.saturating_add(1);
        let text = match period.1.cmp(&LINES_PER_PERIOD) {
            std::cmp::Ordering::Less => self.hide(&line[..line.floor_char_boundary(LINE_BYTES_MAX)]),
            std::cmp::Ordering::Equal => {
                format!("(lines past {LINES_PER_PERIOD} in {PERIOD:?} are left out)")
            }
            std::cmp::Ordering::Greater => return,
        };
        drop(period);
        tracing::info!(target: TARGET, event = "command.said", command = self.name, "{}: {text}", self.name);
    }

    /// Logs a stream to its end.
    pub async fn follow(self: Arc<Log>, stream: impl AsyncRead + Unpin, tail: Tail) {
        let mut lines = Lines::new(stream, LINE_BYTES_MAX);
        while lines.fill().await {
            while let Some(line) = lines.take() {
                let text = String::from_utf8_lossy(line.bytes);
                self.say(&text);
                tail.push(&text);
            }
        }
    }
}

impl Tail {
    fn push(&self, line: &str) {
        let mut lines = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if lines.len() == TAIL_LINES {
            lines.pop_front();
        }
        // Python underlines the code in a traceback, which means nothing on one line.
        let is_blank = line.chars().all(|it| matches!(it, ' ' | '^' | '~'));
        lines.extend((!is_blank).then(|| line.trim().to_owned()));
    }

    /// A clause to end a message with.
    pub fn clause(&self, log: &Log) -> String {
        let lines = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let shown = lines.iter().map(|line| log.hide(line).chars().take(TAIL_CHARS_MAX).collect::<String>());
        match lines.is_empty() {
            true => String::new(),
            false => format!(" (its standard error ends: {})", Vec::from_iter(shown).join(" | ")),
        }
    }
}

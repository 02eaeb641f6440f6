//! The coordinator's log. Event names and fields are a documented interface.

use batchline_model::Tally;
use tracing::Level;

#[derive(Clone, Debug)]
pub struct Event {
    pub level: Level,
    pub name: &'static str,
    pub message: String,
    pub job: Option<String>,
    pub execution: Option<i64>,
    pub step: Option<String>,
    pub partition: Option<String>,
    pub chunk: Option<String>,
    pub attempt: Option<i32>,
    pub worker: Option<String>,
    /// Read, filtered, written and skipped.
    pub counts: Option<[u64; 4]>,
}

impl Event {
    pub fn info(name: &'static str, message: impl Into<String>) -> Event {
        let (job, execution, step, partition, chunk, attempt, worker, counts) = Default::default();
        let (level, message) = (Level::INFO, message.into());
        Event { level, name, message, job, execution, step, partition, chunk, attempt, worker, counts }
    }

    pub fn warn(name: &'static str, message: impl Into<String>) -> Event {
        Event { level: Level::WARN, ..Event::info(name, message) }
    }

    pub fn error(name: &'static str, message: impl Into<String>) -> Event {
        Event { level: Level::ERROR, ..Event::info(name, message) }
    }

    #[must_use]
    pub fn of_step(self, step: Option<&str>) -> Event {
        Event { step: step.map(str::to_owned), ..self }
    }

    #[must_use]
    pub fn with_counts(self, tally: &Tally) -> Event {
        Event { counts: Some([tally.read, tally.filtered, tally.written, tally.skipped]), ..self }
    }

    pub fn emit(self) {
        let count = |index: usize| self.counts.map(|counts| counts[index]);
        // A message can quote a row, which must not be able to forge a line of the log.
        let message = self.message.replace(['\n', '\r'], " ");
        macro_rules! emit {
            ($level:expr) => {
                tracing::event!(
                    $level,
                    event = self.name,
                    job = self.job,
                    execution = self.execution,
                    step = self.step,
                    partition = self.partition,
                    chunk = self.chunk,
                    attempt = self.attempt,
                    worker = self.worker,
                    read = count(0),
                    filtered = count(1),
                    written = count(2),
                    skipped = count(3),
                    "{message}"
                )
            };
        }
        match self.level {
            Level::ERROR => emit!(Level::ERROR),
            Level::WARN => emit!(Level::WARN),
            _ => emit!(Level::INFO),
        }
    }
}

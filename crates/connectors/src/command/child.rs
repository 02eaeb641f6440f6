//! One process of a command, which ends with all of its group.

use std::{io, process::ExitStatus, sync::Arc, time::Duration};

use bytes::BytesMut;
use futures::future::OptionFuture;
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;
use tokio::{
    io::AsyncWriteExt,
    process::{self, ChildStdin, ChildStdout, Command},
    task::JoinHandle,
    time::{Instant, sleep_until, timeout},
};

use super::{
    lines::Lines,
    log::{Log, Tail},
};

const LINE_BYTES_MAX: usize = 32 << 20;
/// How long a process has to end by itself once its input is closed.
pub(super) const GRACE: Duration = Duration::from_secs(1);

/// Dropping it kills it, so a task that is cancelled leaves nothing half read.
pub(super) struct Child {
    pub output: Lines<ChildStdout>,
    /// The rows that it has been sent, which number them.
    pub sent: u64,
    /// How many rows to send before it must have answered them all.
    pub burst: usize,
    input: Option<ChildStdin>,
    process: process::Child,
    /// `None` once it has been killed, since its number may then be given to another.
    group: Option<Pid>,
    killed_at: Option<Instant>,
    logging: JoinHandle<()>,
    log: Arc<Log>,
    tail: Tail,
    _hook: Option<TempDir>,
}

impl Child {
    pub fn spawn(mut command: Command, hook: Option<TempDir>, log: Arc<Log>) -> io::Result<Child> {
        let (mut process, tail) = (command.spawn()?, Tail::default());
        let (output, errors) =
            process.stdout.take().zip(process.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Child {
            output: Lines::new(output, LINE_BYTES_MAX),
            sent: 0,
            burst: 1,
            input: process.stdin.take(),
            group: process.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)),
            killed_at: None,
            process,
            logging: tokio::spawn(log.clone().follow(errors, tail.clone())),
            log,
            tail,
            _hook: hook,
        })
    }

    /// Writes from the front of `unsent`, or reads, whichever can be done first. Gives `false` at the end of
    /// the output.
    pub async fn advance(&mut self, unsent: &mut BytesMut) -> bool {
        let write = async {
            match self.input.as_mut().filter(|_| !unsent.is_empty()) {
                Some(input) => input.write_buf(unsent).await,
                None => std::future::pending().await,
            }
        };
        let given_up = OptionFuture::from(self.killed_at.map(|at| sleep_until(at + GRACE)));
        tokio::select! {
            biased;
            written = write => if written.is_err() {
                self.close_input();
            },
            more = self.output.fill() => return more,
            // What it started may hold the pipe open.
            _ = self.process.wait(), if self.group.is_some() => self.kill(),
            // And may have left its group.
            Some(()) = given_up => return self.output.end(),
        }
        true
    }

    pub fn close_input(&mut self) {
        self.input = None;
    }

    pub fn has_ended(&mut self) -> bool {
        let has_ended = !matches!(self.process.try_wait(), Ok(None));
        if has_ended {
            self.kill();
        }
        has_ended
    }

    /// Closes its input and gives it `patience` to end. Gives how it did, or `None` if it had to be killed.
    pub async fn end(&mut self, patience: Duration) -> Option<ExitStatus> {
        self.close_input();
        let status = timeout(patience, self.process.wait()).await.ok().and_then(Result::ok);
        self.kill();
        if !self.logging.is_finished() {
            let _ = timeout(GRACE, &mut self.logging).await;
        }
        status
    }

    /// A clause with the end of its standard error, which is whole after [`Child::end`].
    pub fn last_words(&self) -> String {
        self.tail.clause(&self.log)
    }

    fn kill(&mut self) {
        if let Some(group) = self.group.take() {
            self.killed_at = Some(Instant::now());
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
        self.logging.abort();
    }
}

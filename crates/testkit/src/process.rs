use std::{
    borrow::BorrowMut,
    fs::{self, File},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    sync::Mutex,
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid};

use crate::{
    eventually,
    wait::within,
    watchdog::{Folder, Watchdog},
};

const TAIL_LINES: usize = 40;

/// A child process with its output captured. It and its process group are killed when this is dropped or the
/// test process dies.
pub struct Process {
    name: String,
    pid: Pid,
    child: Mutex<Child>,
    watchdog: Watchdog,
    output: Folder,
}

impl Process {
    /// Starts a `Command`, or a `&mut Command`, with no standard input and in a process group of its own.
    pub fn spawn(mut command: impl BorrowMut<Command>) -> Self {
        let command = command.borrow_mut();
        let name = format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>());
        let output = Folder::new();
        let file = |name| File::create(output.path().join(name)).expect("create an output file");
        command.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr")).process_group(0);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        let watchdog = Watchdog::new(r#"kill -s KILL -- "-$1""#, &[child.id().to_string().as_ref()]);
        Self { name, pid: Pid::from_child(&child), child: Mutex::new(child), watchdog, output }
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid().unsigned_abs()
    }

    /// Signals the process alone. Panics if it has ended.
    pub fn signal(&self, signal: Signal) {
        assert_eq!(self.exit_status(), None, "{} has ended", self.name);
        kill_process(self.pid, signal).expect("signal a child");
    }

    /// Sends SIGSTOP, and returns once every thread has stopped.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(self.pid), stopped).expect("wait for a child to stop");
    }

    /// Sends SIGKILL to the process alone, and returns once it is gone.
    pub fn kill(&self) {
        let mut child = self.child.lock().unwrap();
        child.kill().and_then(|()| child.wait()).expect("kill a child");
    }

    /// How it ended, or `None` while it runs.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().expect("poll a child")
    }

    /// Waits for it to end. Panics once `deadline` has passed.
    pub async fn wait(&self, deadline: Duration) -> ExitStatus {
        within(deadline, &format!("{} to end", self.name), async || self.exit_status()).await
    }

    /// Waits for `text` on standard error or output. Panics if the process ends without it.
    pub async fn wait_for_log(&self, text: &str) {
        eventually(&format!("{} to log {text:?}", self.name), async || {
            let ended = self.exit_status();
            let found = self.stderr().contains(text) || self.stdout().contains(text);
            assert!(found || ended.is_none(), "{} ended with {ended:?} before it logged {text:?}", self.name);
            found.then_some(())
        })
        .await;
    }

    /// All its standard output so far.
    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    /// All its standard error so far.
    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    fn read(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(stream)).expect("read output")).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = kill_process_group(self.pid, Signal::KILL);
        self.watchdog.disarm();
        self.kill();
        if thread::panicking() {
            for stream in ["stdout", "stderr"] {
                let text = self.read(stream);
                let lines: Vec<_> = text.lines().collect();
                let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
                eprintln!("---- {stream} of {} ----\n{tail}", self.name);
            }
        }
    }
}

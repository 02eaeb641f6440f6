//! Cleaning up after tests, however their process ends. These panic when they cannot be set up.

use std::{
    ffi::OsStr,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

/// The fifth line of that file names the folder of the server's socket, if it has one.
const KILL_POSTGRES: &str = r#"pid="$1/data/postmaster.pid"; sockets="$(sed -n 5p "$pid")"
    kill -s QUIT "$(head -n 1 "$pid")" && for _ in $(seq 500); do [ -e "$pid" ] || break; sleep 0.02; done
    rmdir "$sockets""#;

/// Runs a shell script when dropped, or when this process dies: either closes the pipe that it waits on.
pub struct Watchdog(Child);

impl Watchdog {
    pub fn new(script: &str, arguments: &[&OsStr]) -> Self {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", &format!("read -r _; {script}"), "watchdog"]).args(arguments);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        Self(shell.spawn().expect("start a watchdog"))
    }

    pub fn disarm(&mut self) {
        self.0.kill().expect("end a watchdog");
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.0.wait();
    }
}

/// A temporary folder that is removed even if it sits in a static or the process is killed.
pub struct Folder {
    path: PathBuf,
    _remover: Watchdog,
}

impl Default for Folder {
    fn default() -> Self {
        Self::new()
    }
}

impl Folder {
    pub fn new() -> Self {
        Self::with_last_act(":")
    }

    /// For a [`crate::Cluster`], whose server is killed first.
    pub fn for_postgres() -> Self {
        Self::with_last_act(KILL_POSTGRES)
    }

    /// `script` runs just before the removal, with the folder as `$1`.
    pub fn with_last_act(script: &str) -> Self {
        let path = tempfile::Builder::new().prefix("batchline-test-").tempdir().expect("a folder").keep();
        // A server that is still dying may add a file during the first try.
        let script = format!(r#"{script}; for _ in 1 2 3 4 5; do rm -rf "$1" && break; sleep 1; done"#);
        Self { _remover: Watchdog::new(&script, &[path.as_os_str()]), path }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

//! A data folder and the server that runs on it.
//!
//! Every process of a server inherits one locked descriptor of the data folder. So the lock tells exactly whether
//! any of them lives, which a process id cannot, and the descriptor lets the server reach a folder whose parents
//! are closed to its user.

use std::{
    env,
    fs::{self, File, TryLockError},
    net::{Ipv4Addr, TcpStream},
    os::unix::{fs::MetadataExt, net::UnixStream, process::CommandExt},
    path::{self, Path, PathBuf},
    process::{self, Command},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::{
    account::Account,
    binaries,
    error::{Context, Error},
};

const POLL: Duration = Duration::from_millis(2);
/// Long enough to replay, or to checkpoint, a large load.
const PATIENCE: Duration = Duration::from_secs(600);
const LOCALE: &str = if cfg!(target_os = "linux") { "C.UTF-8" } else { "en_US.UTF-8" };
/// Tells a server of ours from one started by hand on the same data.
const MARK: &str = "--cluster_name=batchline";
/// With no TCP listener, the port only names the socket file.
const SOCKET_PORT: u16 = 5432;
/// Moves the data folder from standard input to descriptor 9, and closes what the caller inherited.
const LAUNCH: &str = r#"exec "$0" "$@" 9<&0 </dev/null 3<&- 4<&- 5<&- 6<&- 7<&- 8<&-"#;

/// Where a server takes connections. Whoever can connect is trusted as the superuser.
#[derive(Clone, Copy, Debug)]
pub enum Listen {
    /// A Unix socket in a folder that only the server's user can enter.
    Socket,
    /// A TCP port on 127.0.0.1.
    Loopback(u16),
}

/// Whether the data must survive the loss of power.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Durable,
    Throwaway,
}

/// A data folder. Its server keeps running when this is dropped. Callers take turns to init, start and stop it.
#[derive(Debug)]
pub struct Cluster {
    data: PathBuf,
    log: PathBuf,
    bin: PathBuf,
    sockets: PathBuf,
    account: Account,
    listen: Listen,
    durability: Durability,
}

impl Cluster {
    /// Whether `folder` holds a finished data folder.
    pub fn exists(folder: &Path) -> bool {
        folder.join("data").is_dir()
    }

    /// Opens `folder/data`, making it first if need be. The server's log is `folder/postgres.log`.
    pub fn init(folder: &Path, listen: Listen, durability: Durability) -> Result<Self, Error> {
        let folder = path::absolute(folder).cannot("find", folder)?;
        let (data, log) = (folder.join("data"), folder.join("postgres.log"));
        if !Self::exists(&folder) {
            let (bin, account) = (binaries::find(None)?, Account::for_new_data()?);
            let (data, sockets) = (fresh_draft(&folder)?, PathBuf::new());
            Self { data, log: log.clone(), bin, sockets, account, listen, durability }.initdb()?;
        }
        let version = data.join("PG_VERSION");
        let bin = binaries::find(Some(fs::read_to_string(&version).cannot("read", &version)?.trim()))?;
        let account = Account::for_existing(&data)?;
        // A socket's path holds 107 bytes at most, so it cannot lie beside the data.
        let found = fs::metadata(&data).cannot("read", &data)?;
        let sockets = format!("/tmp/batchline-{}-{:x}-{:x}", account.uid, found.dev(), found.ino()).into();
        Ok(Self { data, log, bin, sockets, account, listen, durability })
    }

    /// Fills a draft folder, which becomes `data` only once it is whole.
    fn initdb(self) -> Result<(), Error> {
        self.account.private_folder(&self.data)?;
        let mut initdb = self.command("initdb", self.handle()?)?;
        initdb.args(["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale", LOCALE]);
        if self.durability == Durability::Throwaway {
            initdb.arg("--no-sync");
        }
        if !initdb.env("TZ", "UTC").status().cannot("run initdb from", &self.bin)?.success() {
            return Err(self.failure("could not be set up"));
        }
        fs::rename(&self.data, self.data.with_file_name("data")).cannot("rename", &self.data)
    }

    /// Returns once a server takes connections: the one already running, or a new one with these `name=value`
    /// settings.
    pub fn start(&self, settings: &[&str]) -> Result<(), Error> {
        if let Listen::Socket = self.listen {
            self.account.private_folder(&self.sockets)?;
        }
        let mut launched = false;
        self.wait_until("start", || {
            match self.lock_if_idle()? {
                None => return Ok(self.is_ready()),
                Some(_) if launched => return Err(self.failure("did not start")),
                Some(lock) => self.launch(lock, settings)?,
            }
            launched = true;
            Ok(false)
        })
    }

    /// Stops the server cleanly, ending its sessions.
    pub fn stop(&self) -> Result<(), Error> {
        self.end(Signal::INT)
    }

    /// Crashes the server: nothing is saved, and the next start recovers from the write-ahead log.
    pub fn kill(&self) -> Result<(), Error> {
        self.end(Signal::QUIT)
    }

    /// The URL of one of its databases, for sqlx and libpq alike.
    pub fn url(&self, database: &str) -> String {
        match self.listen {
            Listen::Loopback(port) => format!("postgres://postgres@127.0.0.1:{port}/{database}"),
            Listen::Socket => format!(
                "postgres://postgres@localhost:{SOCKET_PORT}/{database}?host={}&sslmode=disable",
                self.sockets.display()
            ),
        }
    }

    /// `psql`, pointed at one of its databases.
    pub fn psql(&self, database: &str) -> Command {
        let mut psql = Command::new(self.bin.join("psql"));
        // Either variable would send it to another server in spite of the URL.
        psql.env_remove("PGHOSTADDR").env_remove("PGSERVICE").arg("--dbname").arg(self.url(database));
        psql
    }

    /// The file whose first line is the running server's process id.
    pub fn pid_file(&self) -> PathBuf {
        self.data.join("postmaster.pid")
    }

    fn launch(&self, lock: File, settings: &[&str]) -> Result<(), Error> {
        // Postgres would believe leftover lock files if their process id were in use again.
        if fs::read_to_string(self.data.join("postmaster.opts")).is_ok_and(|options| options.contains(MARK)) {
            let _ = fs::remove_file(self.pid_file());
            let _ = fs::remove_file(self.sockets.join(format!(".s.PGSQL.{SOCKET_PORT}.lock")));
        }
        let (address, port, sockets) = match self.listen {
            Listen::Socket => ("", SOCKET_PORT, self.sockets.as_path()),
            Listen::Loopback(port) => ("127.0.0.1", port, Path::new("")),
        };
        let mut postgres = self.command("postgres", lock)?;
        postgres.args([MARK, "-h", address, "-p", &port.to_string(), "-k"]).arg(sockets);
        postgres.arg(format!("--fsync={}", self.durability == Durability::Durable));
        postgres.args(settings.iter().map(|setting| format!("--{setting}")));
        let mut server = postgres.process_group(0).spawn().cannot("run postgres from", &self.bin)?;
        thread::spawn(move || server.wait());
        Ok(())
    }

    fn command(&self, program: &str, data: File) -> Result<Command, Error> {
        let log = File::create(&self.log).cannot("create", &self.log)?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", LAUNCH]).arg(self.bin.join(program)).current_dir("/");
        command.stdin(data).stdout(log.try_clone().cannot("open", &self.log)?).stderr(log);
        for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
            command.env_remove(name);
        }
        if self.account.is_caller() {
            command.arg("-D").arg(&self.data);
        } else {
            command.args(["-D", "/proc/self/fd/9"]).uid(self.account.uid).gid(self.account.gid);
        }
        Ok(command)
    }

    fn end(&self, signal: Signal) -> Result<(), Error> {
        let mut signalled = false;
        self.wait_until("stop", || {
            if self.lock_if_idle()?.is_some() {
                return Ok(true);
            }
            if !signalled && let Some(pid) = self.pid() {
                signalled = kill_process(pid, signal).is_ok();
            }
            Ok(false)
        })?;
        let _ = fs::remove_dir(&self.sockets);
        Ok(())
    }

    fn handle(&self) -> Result<File, Error> {
        File::open(&self.data).cannot("open", &self.data)
    }

    fn lock_if_idle(&self) -> Result<Option<File>, Error> {
        let handle = self.handle()?;
        match handle.try_lock() {
            Ok(()) => Ok(Some(handle)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(cause).cannot("lock", &self.data),
        }
    }

    fn pid_file_line(&self, index: usize) -> Option<String> {
        let bytes = fs::read(self.pid_file()).ok()?;
        Some(String::from_utf8_lossy(&bytes).lines().nth(index)?.trim().to_owned())
    }

    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.pid_file_line(0)?.parse().ok().filter(|pid| *pid > 0)?)
    }

    /// A server that was killed leaves "ready" behind, so it must answer too.
    fn is_ready(&self) -> bool {
        self.pid_file_line(7).as_deref() == Some("ready")
            && match self.listen {
                Listen::Socket => {
                    UnixStream::connect(self.sockets.join(format!(".s.PGSQL.{SOCKET_PORT}"))).is_ok()
                }
                Listen::Loopback(port) => TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok(),
            }
    }

    fn wait_until(&self, action: &str, mut done: impl FnMut() -> Result<bool, Error>) -> Result<(), Error> {
        let began = Instant::now();
        while !done()? {
            if began.elapsed() > PATIENCE {
                return Err(self.failure(&format!("did not {action} within {} s", PATIENCE.as_secs())));
            }
            thread::sleep(POLL);
        }
        Ok(())
    }

    fn failure(&self, what: &str) -> Error {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(8)..].join("\n");
        Error(format!("the private Postgres {what}; {} ends:\n{tail}", self.log.display()))
    }
}

/// Clears unfinished data folders and names a new one, since an orphaned `initdb` may still write to an old one.
fn fresh_draft(folder: &Path) -> Result<PathBuf, Error> {
    for entry in fs::read_dir(folder).cannot("read", folder)?.flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(b"initdb-") {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    Ok(folder.join(format!("initdb-{}", process::id())))
}

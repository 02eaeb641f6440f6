use std::{
    fs::{self, File},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    Cluster, Durability, Listen,
    error::{Context, Error},
};

const DATABASE: &str = "postgres";
const SETTINGS: &[&str] = &[
    "shared_buffers=512MB",
    "max_wal_size=8GB",
    "checkpoint_timeout=30min",
    "max_connections=200",
    "jit=off",
];

/// A share in the server of one folder. The first to open the folder starts it, and the last to drop stops it.
#[derive(Debug)]
pub struct LocalPostgres {
    cluster: Cluster,
    folder: PathBuf,
    /// Held alone while the server is started or stopped.
    control: File,
    /// Held shared by every user. The kernel releases it when one is killed.
    users: File,
}

impl LocalPostgres {
    /// Joins the server of `folder`, first making the folder and starting the server if need be.
    pub fn open(folder: &Path) -> Result<Self, Error> {
        fs::create_dir_all(folder).cannot("create", folder)?;
        let (control, users) =
            (lock_file(&folder.join("control.lock"))?, lock_file(&folder.join("users.lock"))?);
        control.lock().cannot("lock", folder)?;
        let ignore = folder.join(".gitignore");
        if !ignore.exists() {
            fs::write(&ignore, "*\n").cannot("write", &ignore)?;
        }
        let cluster = Cluster::init(folder, Listen::Socket, Durability::Durable)?;
        cluster.start(SETTINGS)?;
        users.lock_shared().cannot("lock", folder)?;
        control.unlock().cannot("unlock", folder)?;
        Ok(Self { cluster, folder: folder.to_owned(), control, users })
    }

    /// Whether `folder` already holds a database.
    pub fn exists(folder: &Path) -> bool {
        Cluster::exists(folder)
    }

    /// The database's URL, for sqlx and psql alike.
    pub fn url(&self) -> String {
        self.cluster.url(DATABASE)
    }

    /// `psql`, pointed at the database.
    pub fn psql(&self) -> Command {
        self.cluster.psql(DATABASE)
    }

    fn leave(&self) -> Result<(), Error> {
        self.control.lock().cannot("lock", &self.folder)?;
        self.users.unlock().cannot("unlock", &self.folder)?;
        if self.users.try_lock().is_ok() {
            self.users.unlock().cannot("unlock", &self.folder)?;
            self.cluster.stop()?;
        }
        Ok(())
    }
}

impl Drop for LocalPostgres {
    fn drop(&mut self) {
        // A server that could not be stopped does no harm: the next `open` takes it over.
        let _ = self.leave();
    }
}

fn lock_file(path: &Path) -> Result<File, Error> {
    File::options().append(true).create(true).mode(0o600).open(path).cannot("open", path)
}

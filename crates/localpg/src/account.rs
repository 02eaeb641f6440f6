//! The OS user that a server runs as. Postgres refuses to run as root.

use std::{
    fs::{self, DirBuilder},
    io::ErrorKind,
    os::unix::fs::{DirBuilderExt, MetadataExt, lchown},
    path::Path,
    process::Command,
};

use rustix::process::{getegid, geteuid};

use crate::error::{Context, Error};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Account {
    pub uid: u32,
    pub gid: u32,
}

impl Account {
    /// The caller, or in root's place `postgres` or `nobody`.
    pub fn for_new_data() -> Result<Self, Error> {
        if !geteuid().is_root() {
            return Ok(Self { uid: geteuid().as_raw(), gid: getegid().as_raw() });
        }
        ["postgres", "nobody"].into_iter().find_map(Self::named).ok_or_else(|| {
            Error("Postgres cannot run as root: add a user named `postgres`, or run as another user".into())
        })
    }

    /// The owner of a data folder. One that belongs to root, as a copy made by root does, is handed over first.
    pub fn for_existing(data: &Path) -> Result<Self, Error> {
        let found = fs::metadata(data).cannot("read", data)?;
        if found.uid() != 0 {
            return Ok(Self { uid: found.uid(), gid: found.gid() });
        }
        let account = Self::for_new_data()?;
        account.adopt(data)?;
        Ok(account)
    }

    fn named(name: &str) -> Option<Self> {
        let id = |flag| {
            let output = Command::new("/usr/bin/id").args([flag, name]).output().ok()?;
            String::from_utf8_lossy(&output.stdout).trim().parse().ok()
        };
        Some(Self { uid: id("-u")?, gid: id("-g")? })
    }

    /// Children go first, so that an interrupted handover is taken up again.
    fn adopt(self, path: &Path) -> Result<(), Error> {
        if fs::symlink_metadata(path).cannot("read", path)?.is_dir() {
            for entry in fs::read_dir(path).cannot("read", path)? {
                self.adopt(&entry.cannot("read", path)?.path())?;
            }
        }
        lchown(path, Some(self.uid), Some(self.gid)).cannot("change the owner of", path)
    }

    pub fn is_caller(self) -> bool {
        self.uid == geteuid().as_raw()
    }

    /// Makes a folder that only this account can enter, or checks that the one already there is such a folder.
    pub fn private_folder(self, path: &Path) -> Result<(), Error> {
        match DirBuilder::new().mode(0o700).create(path) {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {}
            made => made.cannot("create", path)?,
        }
        let found = fs::symlink_metadata(path).cannot("read", path)?;
        let ours = found.uid() == self.uid || found.uid() == geteuid().as_raw();
        if !(ours && found.is_dir() && found.mode() & 0o077 == 0) {
            return Err(Error(format!(
                "{} is not a folder private to user {}: remove it and try again",
                path.display(),
                self.uid
            )));
        }
        lchown(path, Some(self.uid), None).cannot("change the owner of", path)
    }
}

//! Moves one file, so that it is whole in at least one of its two places at every moment.

use std::{
    fs::{self, File, Metadata},
    io::{self, ErrorKind, Read},
    os::unix::fs::{MetadataExt, symlink},
    path::Path,
};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use tempfile::{Builder, TempPath};
use tokio::task::yield_now;

use crate::files::folder::unless_missing;

/// Between blocks the task can be cancelled.
const BLOCK_BYTES: u64 = 4 << 20;

pub struct Transfer<'a> {
    pub source: &'a Path,
    pub target: &'a Path,
    pub overwrite: bool,
    /// Begins the name of a copy that is not yet whole.
    pub draft_prefix: &'a str,
}

pub enum Outcome {
    Moved,
    /// A different file is in the way.
    Occupied,
    OntoItself,
}

/// Removes the drafts that killed attempts left.
pub fn sweep(dir: &Path, draft_prefix: &str) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(draft_prefix) {
            unless_missing(fs::remove_file(entry.path()))?;
        }
    }
    Ok(())
}

impl Transfer<'_> {
    pub async fn run(&self) -> io::Result<Outcome> {
        let here = fs::symlink_metadata(self.source)?;
        if let Some(there) = unless_missing(fs::symlink_metadata(self.target))? {
            let one_inode = (here.dev(), here.ino()) == (there.dev(), there.ino());
            // One entry can go by two paths, where case is ignored or a folder is mounted twice.
            let one_entry = self.source == self.target || one_inode && here.nlink() == 1;
            if one_entry || self.source.canonicalize().is_ok_and(|real| real == self.target) {
                return Ok(Outcome::OntoItself);
            }
            // As an attempt leaves things if it dies between copying and removing.
            if one_inode || !self.overwrite && self.is_copied(&here, &there).await? {
                if there.is_file() {
                    File::open(self.target)?.sync_all()?;
                }
                return self.remove_source();
            }
            if !self.overwrite {
                return Ok(Outcome::Occupied);
            }
        }
        let flags = if self.overwrite { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
        match renameat_with(CWD, self.source, CWD, self.target, flags).map_err(io::Error::from) {
            // NFS cannot rename without replacing, and calls the request invalid.
            Err(error) if matches!(error.kind(), ErrorKind::CrossesDevices | ErrorKind::InvalidInput) => {
                let draft = self.draft(&here).await?;
                if self.overwrite {
                    draft.persist(self.target)
                } else {
                    draft.persist_noclobber(self.target)
                }?;
                self.remove_source()
            }
            renamed => renamed.map(|()| Outcome::Moved),
        }
    }

    fn dir(&self) -> &Path {
        self.target.parent().unwrap_or(self.target)
    }

    fn remove_source(&self) -> io::Result<Outcome> {
        File::open(self.dir())?.sync_all()?;
        unless_missing(fs::remove_file(self.source)).map(|_| Outcome::Moved)
    }

    async fn is_copied(&self, here: &Metadata, there: &Metadata) -> io::Result<bool> {
        if here.is_symlink() && there.is_symlink() {
            return Ok(fs::read_link(self.source)? == fs::read_link(self.target)?);
        }
        if !here.is_file() || !there.is_file() || here.len() != there.len() {
            return Ok(false);
        }
        let block = |file: &File| {
            let mut bytes = Vec::new();
            file.take(BLOCK_BYTES).read_to_end(&mut bytes).map(|_| bytes)
        };
        let (source, target) = (File::open(self.source)?, File::open(self.target)?);
        loop {
            let (ours, theirs) = (block(&source)?, block(&target)?);
            if ours != theirs || ours.is_empty() {
                return Ok(ours == theirs);
            }
            yield_now().await;
        }
    }

    /// A copy on disk beside the target, which goes away unless it is persisted.
    async fn draft(&self, here: &Metadata) -> io::Result<TempPath> {
        let mut builder = Builder::new();
        builder.prefix(self.draft_prefix);
        if here.is_symlink() {
            let leads_to = fs::read_link(self.source)?;
            return Ok(builder.make_in(self.dir(), |path| symlink(&leads_to, path))?.into_temp_path());
        }
        if !here.is_file() {
            return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file"));
        }
        let source = File::open(self.source)?;
        let (mut copy, draft) = builder.tempfile_in(self.dir())?.into_parts();
        while io::copy(&mut (&source).take(BLOCK_BYTES), &mut copy)? > 0 {
            yield_now().await;
        }
        let after = fs::symlink_metadata(self.source)?;
        if (after.len(), after.modified()?) != (here.len(), here.modified()?) {
            return Err(io::Error::other("it changed while it was being copied"));
        }
        // The copy is the worker's own file, so it must not take over a set-user-ID bit.
        copy.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(here.mode() & 0o777))?;
        copy.set_modified(here.modified()?)?;
        copy.sync_all()?;
        Ok(draft)
    }
}

//! Output in a folder, where a rename publishes it.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use batchline_api::{Failure, Result};
use rustix::fs::{CWD, RenameFlags, XattrFlags, fsetxattr, lgetxattr, renameat_with};
use tempfile::{Builder, NamedTempFile};

use super::place::{COLUMNS, Fill, Names, Place, Standing, part_name};
use crate::files::{Folder, change_failure, read_failure, unless_missing};

/// The extended attribute that names the step run which published an output.
const MARK: &str = "user.batchline.run";
/// Ends the name of a work folder that is being deleted.
const GONE: &str = ".gone";

pub struct Local {
    pub folder: Arc<Folder>,
    pub names: Arc<Names>,
}

impl Local {
    fn failure(&self, error: io::Error) -> Failure {
        change_failure(&format!("write `{}`", self.names.path), &error)
    }

    fn work(&self) -> Result<PathBuf> {
        self.folder.locate(&self.names.work())?.ok_or_else(|| self.names.unseen("the parts"))
    }

    fn target(&self) -> Result<PathBuf> {
        let parent = self.folder.locate(&self.names.parent)?;
        Ok(parent.ok_or_else(|| self.names.unseen("the folder"))?.join(&self.names.name))
    }

    /// Readies a file or folder to take the place of `target`, whose permissions it keeps.
    fn seal(&self, file: &File, target: &Path) -> io::Result<()> {
        match fsetxattr(file, MARK, self.names.run.as_bytes(), XattrFlags::empty()) {
            // Without the mark, a repeated `finish` fails where it would have had nothing to do.
            Ok(()) | Err(rustix::io::Errno::NOTSUP) => {}
            Err(error) => return Err(error.into()),
        }
        if let Some(old) = unless_missing(target.metadata())? {
            file.set_permissions(old.permissions())?;
        }
        file.sync_all()
    }
}

fn draft(work: &Path) -> io::Result<NamedTempFile> {
    Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(work)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

fn store(work: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let mut draft = draft(work)?;
    draft.write_all(bytes)?;
    draft.as_file().sync_data()?;
    draft.persist(work.join(name))?;
    File::open(work)?.sync_all()
}

impl Place for Local {
    fn standing(&self) -> Result<Standing> {
        let Names { path, parent, name, run } = &*self.names;
        let Some(real) = self.folder.locate_entry(&format!("{parent}{name}"))? else {
            return Ok(Standing::Free);
        };
        let mut mark = [0; 64];
        if lgetxattr(&real, MARK, &mut mark).is_ok_and(|length| mark[..length] == *run.as_bytes()) {
            return Ok(Standing::Own);
        }
        let kind = real.symlink_metadata().map_err(|error| read_failure(path, &error))?.file_type();
        match self.names.is_folder() {
            true if kind.is_dir() => {
                let entries = self.folder.list(path)?;
                for entry in &entries {
                    let slash = if real.join(entry).is_dir() { "/" } else { "" };
                    self.names.check_is_part(&format!("{entry}{slash}"))?;
                }
                Ok(if entries.is_empty() { Standing::Free } else { Standing::Taken })
            }
            false if kind.is_file() => Ok(Standing::Taken),
            _ => Err(Failure::fatal(format!("`{path}` cannot replace what has its name"))
                .advise("end the path of a folder with `/`, and of a file without; name no link or device")),
        }
    }

    fn prepare(&self, columns: &[u8]) -> Result<()> {
        // Another step run's `remove` takes the hidden folder away if it finds it still empty.
        let make = || self.folder.make(&self.names.work());
        let work = make().or_else(|_| make()).or_else(|_| make())?;
        store(&work, COLUMNS, columns).map_err(|error| self.failure(error))
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        store(&self.work()?, name, bytes).map_err(|error| self.failure(error))
    }

    fn get(&self, name: &str) -> Result<Option<File>> {
        let path = self.names.work() + name;
        let file = self.folder.locate(&path)?.map(File::open).transpose();
        file.map_err(|error| read_failure(&path, &error))
    }

    fn runs(&self) -> Result<Vec<String>> {
        let names = self.folder.list(&self.names.hidden())?;
        Ok(names.iter().map(|name| name.trim_end_matches(GONE).to_owned()).collect())
    }

    fn remove(&self, run: &str) -> Result<()> {
        let Some(hidden) = self.folder.locate(&self.names.hidden())? else { return Ok(()) };
        let gone = hidden.join(format!("{run}{GONE}"));
        let delete = || unless_missing(fs::remove_dir_all(&gone));
        // The rename shuts out every late attempt at once.
        let removed = delete().and_then(|_| unless_missing(fs::rename(hidden.join(run), &gone)));
        removed.and_then(|_| delete()).map_err(|error| self.failure(error))?;
        // It stays while another step run has work in it.
        let _ = fs::remove_dir(hidden);
        Ok(())
    }

    fn publish_file(&self, overwrite: bool, fill: Fill<'_>) -> Result<()> {
        let (target, failure) = (self.target()?, |error| self.failure(error));
        let mut draft = draft(&self.work()?).map_err(failure)?;
        fill(0, draft.as_file_mut())?;
        self.seal(draft.as_file(), &target).map_err(failure)?;
        match if overwrite { draft.persist(&target) } else { draft.persist_noclobber(&target) } {
            Err(it) if it.error.kind() == ErrorKind::AlreadyExists => Err(self.names.taken()),
            moved => moved.map_err(io::Error::from).and_then(|_| sync_parent(&target)).map_err(failure),
        }
    }

    fn publish_folder(&self, files: usize, ending: &str, fill: Fill<'_>) -> Result<()> {
        let (target, failure) = (self.target()?, |error| self.failure(error));
        let replaces = self.standing()? == Standing::Taken;
        let draft = Builder::new().permissions(Permissions::from_mode(0o777)).tempdir_in(self.work()?);
        let draft = draft.map_err(failure)?;
        for index in 0..files {
            let path = draft.path().join(format!("{}.{ending}", part_name(index)));
            let mut file = File::create(path).map_err(failure)?;
            fill(index, &mut file)?;
            file.sync_data().map_err(failure)?;
        }
        File::open(draft.path()).and_then(|dir| self.seal(&dir, &target)).map_err(failure)?;
        let flags = if replaces { RenameFlags::EXCHANGE } else { RenameFlags::empty() };
        renameat_with(CWD, draft.path(), CWD, &target, flags).map_err(|error| failure(error.into()))?;
        sync_parent(&target).map_err(failure)
    }
}

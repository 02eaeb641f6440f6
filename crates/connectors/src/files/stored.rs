//! A file that is open for reading, on a disk or in a bucket.

use std::{
    fs::{File, Metadata},
    io::ErrorKind,
    os::unix::fs::{FileExt, MetadataExt},
    sync::Arc,
};

use batchline_api::{Failure, Result};

use super::{object::Object, read_failure};

/// A file as it was when it was opened. Its calls block, and a clone shares the open file.
#[derive(Clone)]
pub struct Stored(Arc<Opened>);

struct Opened {
    path: String,
    length: u64,
    version: String,
    bytes: Place,
}

enum Place {
    Disk(File),
    Bucket(Object),
}

fn version_of(file: &Metadata) -> String {
    format!("{}-{}.{:09}", file.len(), file.mtime(), file.mtime_nsec())
}

impl Stored {
    /// `path` is what errors call it.
    pub fn on_disk(file: File, path: &str) -> Result<Stored> {
        let found = file.metadata().map_err(|error| read_failure(path, &error))?;
        let (length, version) = (found.len(), version_of(&found));
        Ok(Stored(Arc::new(Opened { path: path.to_owned(), length, version, bytes: Place::Disk(file) })))
    }

    pub(super) fn in_bucket(object: Object, path: &str) -> Stored {
        let (length, version) = (object.length(), object.version());
        Stored(Arc::new(Opened { path: path.to_owned(), length, version, bytes: Place::Bucket(object) }))
    }

    pub fn path(&self) -> &str {
        &self.0.path
    }

    pub fn len(&self) -> u64 {
        self.0.length
    }

    pub fn is_empty(&self) -> bool {
        self.0.length == 0
    }

    /// Changes when the file does, and is the same on every worker that sees the same file.
    pub fn version(&self) -> &str {
        &self.0.version
    }

    /// Fills `buffer` from bytes that the file is known to have had, so that an early end is a change.
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        let path = self.path();
        match &self.0.bytes {
            Place::Disk(file) => file.read_exact_at(buffer, offset).map_err(|error| match error.kind() {
                ErrorKind::UnexpectedEof => changed_in_mid_run(path),
                _ => read_failure(path, &error),
            }),
            Place::Bucket(object) => object.read_at(path, buffer, offset),
        }
    }

    /// Fails if the file has been written to since it was opened. In a bucket each read sees to that.
    pub fn check_unchanged(&self) -> Result<()> {
        let Place::Disk(file) = &self.0.bytes else { return Ok(()) };
        let now = file.metadata().map_err(|error| read_failure(self.path(), &error))?;
        if version_of(&now) == self.version() { Ok(()) } else { Err(changed_in_mid_run(self.path())) }
    }

    /// Fails unless this is the file whose [`Stored::version`] the step noted, perhaps on another worker.
    pub fn check_version(&self, noted: &str) -> Result<()> {
        if self.version() == noted { Ok(()) } else { Err(changed_in_mid_run(self.path())) }
    }
}

pub fn changed_in_mid_run(path: &str) -> Failure {
    Failure::fatal(format!(
        "`{path}` has changed since the step began, or this worker sees another copy of it"
    ))
    .advise("restart once nothing is writing to it and every worker sees the same file")
}

//! The files that a step will act on, fixed in a call of its own so that a repeat acts on the same ones.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use batchline_api::{Cx, Failure, Json, Progress, Receipt, Result, Tally, from_json, to_json};
use serde::{Deserialize, Serialize};

use super::change_failure;
use crate::files::{folder::unless_missing, read_failure};

/// The list is stored whole, as the step's state.
const FILES_MAX: usize = 100_000;

/// Tells a file from a later one of the same name. It is the same on every worker, and after a move.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp(u64, i64, i64);

impl Stamp {
    /// Of the link itself, if `real` is one. `None` if nothing is there.
    pub fn of(real: &Path, path: &str) -> Result<Option<Stamp>> {
        match unless_missing(fs::symlink_metadata(real)).map_err(|error| read_failure(path, &error))? {
            Some(it) if it.is_dir() => Err(Failure::fatal(format!("`{path}` is a folder"))
                .advise("name a file, or the files in it with a pattern such as `folder/*`")),
            found => Ok(found.map(|it| Stamp(it.len(), it.mtime(), it.mtime_nsec()))),
        }
    }
}

pub type Listed = Vec<(String, Stamp)>;

/// Passes over a file that has gone since it was found.
pub fn stamp_all(paths: Vec<String>, locate: impl Fn(&str) -> Result<Option<PathBuf>>) -> Result<Listed> {
    let mut files = Vec::new();
    for path in paths {
        let stamp = locate(&path)?.map(|real| Stamp::of(&real, &path)).transpose()?;
        files.extend(stamp.flatten().map(|stamp| (path, stamp)));
    }
    Ok(files)
}

/// The list that [`save`] stored, unless a corrected job has changed what it is a list `of`.
pub fn saved(state: Option<&Json>, of: &str) -> Result<Option<Listed>> {
    state.filter(|state| state["of"] == of).map(|state| from_json(&state["files"])).transpose()
}

pub fn save(cx: &Cx, of: &str, files: &Listed) -> Result<Receipt> {
    if files.len() > FILES_MAX {
        return Err(Failure::fatal(format!("{} files match, and a step takes {FILES_MAX}", files.len()))
            .advise("divide them among steps with narrower patterns"));
    }
    let state = serde_json::json!({ "of": of, "files": to_json(files) });
    let again = Progress::Again { state, after: Duration::ZERO, waiting: None };
    let progress = if files.is_empty() { Progress::Done } else { again };
    Ok(Receipt { claim: cx.claim, tally: Tally::default(), progress })
}

/// Reports the end, once the folders that changed are on disk.
pub fn done(cx: &Cx, folders: &BTreeSet<PathBuf>, written: u64, filtered: u64) -> Result<Receipt> {
    for folder in folders {
        let synced = File::open(folder).and_then(|folder| folder.sync_all());
        synced.map_err(|error| change_failure("flush a folder to disk", &error))?;
    }
    let tally = Tally { read: written + filtered, written, filtered, ..Tally::default() };
    Ok(Receipt { claim: cx.claim, tally, progress: Progress::Done })
}

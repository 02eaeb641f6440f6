//! The files that a step will act on, fixed in a call of its own so that a repeat acts on the same ones.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use batchline_api::{Cx, Failure, Json, Progress, Receipt, Result, Tally, from_json, to_json};
use batchline_model::Job;
use object_store::ObjectMeta;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::change_failure;
use crate::files::{
    Folder, Input,
    folder::{is_a_folder, unless_missing},
    input::Locate,
    read_failure,
};

/// The list is stored whole, as the step's state.
const FILES_MAX: usize = 100_000;

/// Tells a file from a later one of the same name. It is the same on every worker, and on a disk after a move.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Stamp(u64, i64, i64);

impl Stamp {
    /// Of the link itself, if `real` is one. `None` if nothing is there.
    pub fn of(real: &Path, path: &str) -> Result<Option<Stamp>> {
        match unless_missing(fs::symlink_metadata(real)).map_err(|error| read_failure(path, &error))? {
            Some(it) if it.is_dir() => Err(is_a_folder(path)),
            found => Ok(found.map(|it| Stamp(it.len(), it.mtime(), it.mtime_nsec()))),
        }
    }

    /// In whole seconds and with no quotes, so that a listing and a look at one object agree.
    pub fn of_object(meta: &ObjectMeta) -> Stamp {
        let tag = meta.e_tag.as_deref().unwrap_or_default().trim_matches('"');
        Stamp(meta.size, meta.last_modified.timestamp(), xxh3_64(tag.as_bytes()).cast_signed())
    }
}

pub type Listed = Vec<(String, Stamp)>;

/// What is there now. It passes over a file that has gone since it was found.
pub fn present(input: &Input, cx: &Cx, locate: Locate) -> Result<Listed> {
    if let Some(bucket) = input.folder.bucket() {
        let objects = input.objects(bucket, &cx.scope)?.into_iter();
        return Ok(objects.map(|(path, meta)| (path, Stamp::of_object(&meta))).collect());
    }
    let mut files = Vec::new();
    for path in input.present(&cx.scope, locate)? {
        let stamp = locate(&input.folder, &path)?.map(|real| Stamp::of(&real, &path)).transpose()?;
        files.extend(stamp.flatten().map(|stamp| (path, stamp)));
    }
    Ok(files)
}

/// What a step may move or delete. A file that came too late for a restarted step is left for the next instance.
pub fn removable(input: &Input, cx: &Cx) -> Result<Listed> {
    let unread = cx.scope.values.get(Job::UNREAD).and_then(|list| list.text.as_deref()).unwrap_or("[]");
    let unread: BTreeSet<String> = serde_json::from_str(unread)
        .map_err(|error| Failure::fatal(format!("the list of unread files is damaged: {error}")))?;
    let mut files = present(input, cx, Folder::locate_entry)?;
    files.retain(|(path, _)| !unread.contains(path));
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

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Component, Path, PathBuf},
};

use batchline_api::{Failure, Node, Resource, Result, expand_variables, suggest};

use super::{Bucket, Stored, change_failure, object::Object, options::Options};

const NO_ROOT: &str = "the resource's `root` does not exist on this worker";

/// Where a job's files are. Every path that it takes or gives is relative to its root.
#[derive(Debug)]
pub struct Folder {
    root: PathBuf,
    confined: bool,
    bucket: Option<Bucket>,
}

impl Resource for Folder {
    const KIND: &str = "files";

    type Options = Options;

    fn build(_name: &str, options: &Node, folder: &Path) -> Result<Folder> {
        let options: Options = options.read()?;
        let root = &options.root;
        let expanded = expand_variables(root)?;
        if let Some(place) = expanded.strip_prefix("s3://") {
            return Ok(Folder { root: PathBuf::new(), confined: true, bucket: Some(options.bucket(place)?) });
        }
        if expanded.is_empty() || expanded.contains("://") {
            return Err(Failure::fatal("`root` is not the path of a folder").on_line(root.line).advise(
                "name a local or mounted folder, `.` for the one that holds this file, or s3://bucket/prefix",
            ));
        }
        options.check_is_for_a_disk()?;
        Ok(Folder { root: Path::new(".").join(folder).join(expanded), confined: true, bucket: None })
    }
}

impl Folder {
    /// For a job that its author runs: paths start from `dir`, and may lead anywhere.
    pub fn unconfined(dir: impl AsRef<Path>) -> Folder {
        Folder { root: Path::new(".").join(dir), confined: false, bucket: None }
    }

    /// `None` for a folder on a disk, where [`Folder::make`] and the `locate` calls give real paths.
    pub fn bucket(&self) -> Option<&Bucket> {
        self.bucket.as_ref()
    }

    pub(crate) fn is_confined(&self) -> bool {
        self.confined
    }

    /// Refuses a path whose very text leaves the root.
    pub(crate) fn check(&self, path: &str) -> Result<()> {
        if self.confined { check_stays(path) } else { Ok(()) }
    }

    /// The same for one file, by whatever resource or link it is reached.
    pub(crate) fn address(&self, path: &str) -> Result<Option<String>> {
        Ok(match &self.bucket {
            Some(bucket) => Some(format!("{}/{}", bucket.s3, bucket.key(path)?)),
            None => self.locate(path)?.map(|real| real.to_string_lossy().into_owned()),
        })
    }

    /// What `check` calls a path or a pattern, whether or not anything is there.
    pub(crate) fn label(&self, path: &str) -> String {
        let whole = match &self.bucket {
            Some(bucket) => format!("{}/{}", bucket.s3, self.root.join(path).display()).into(),
            None => std::path::absolute(self.root.join(path)).unwrap_or_default(),
        };
        whole.display().to_string()
    }

    /// What is lacking where a file is in the way.
    pub(crate) fn room_for(&self, path: &str) -> String {
        format!("room for {}", self.label(path))
    }

    /// Where something stands on this machine, or `None` if it does not exist.
    pub(crate) fn locate(&self, path: &str) -> Result<Option<PathBuf>> {
        self.check(path)?;
        if self.bucket.is_some() {
            return Err(Failure::fatal(
                "this needs a local folder, and the resource's `root` is in a bucket",
            ));
        }
        let real = unless_missing(self.root.join(path).canonicalize());
        let Some(real) = real.map_err(|error| unreachable(path, &error))? else { return Ok(None) };
        let root = || self.root.canonicalize().map_err(|error| read_failure(".", &error));
        if self.confined && !real.starts_with(root()?) {
            return Err(Failure::fatal(format!("`{path}` leaves its folder by a symbolic link"))
                .advise("put the file itself under the resource's `root`"));
        }
        Ok(Some(real))
    }

    /// Where a name stands if its folder exists, with no link followed in the name itself.
    pub(crate) fn locate_name(&self, path: &str) -> Result<Option<PathBuf>> {
        match split_name(path) {
            (_, "" | "." | "..") => self.locate(path),
            (dir, name) => Ok(self.locate(dir)?.filter(|dir| dir.is_dir()).map(|dir| dir.join(name))),
        }
    }

    /// As [`Folder::locate`], but a link stands for itself, wherever it leads.
    pub(crate) fn locate_entry(&self, path: &str) -> Result<Option<PathBuf>> {
        let Some(real) = self.locate_name(path)? else { return Ok(None) };
        let entry = unless_missing(real.symlink_metadata()).map_err(|error| unreachable(path, &error))?;
        Ok(entry.map(|_| real))
    }

    /// A root that is not mounted must not pass for an empty one.
    pub(crate) fn check_root(&self) -> Result<PathBuf> {
        self.locate("")?.ok_or_else(|| Failure::fatal(NO_ROOT).advise("create it, or mount it"))
    }

    /// Makes a folder durably, a level at a time, so that none is made outside the root.
    pub(crate) fn make(&self, dir: &str) -> Result<PathBuf> {
        self.check(dir)?;
        let (mut real, mut path) = (self.check_root()?, String::new());
        for part in dir.split_inclusive('/') {
            path.push_str(part);
            if self.locate(&path)?.is_none() {
                let made = fs::create_dir(real.join(part)).and_then(|()| File::open(&real)?.sync_all());
                if let Some(error) = made.err().filter(|error| error.kind() != ErrorKind::AlreadyExists) {
                    return Err(change_failure(&format!("make the folder `{path}`"), &error));
                }
            }
            real = self.locate(&path)?.filter(|real| real.is_dir()).ok_or_else(|| {
                Failure::fatal(format!("`{path}` is not a folder")).advise("move away what has its name")
            })?;
        }
        Ok(real)
    }

    /// Opens a file that the step has already found.
    pub fn open(&self, path: &str) -> Result<Stored> {
        let unseen = || {
            Failure::fatal(format!("this worker cannot see the file `{path}`")).advise(
                "put it back if it was moved, and give every worker the same folder as the resource's `root`",
            )
        };
        if let Some(bucket) = &self.bucket {
            let (_, meta) = bucket.named(path)?.pop().ok_or_else(unseen)?;
            return Ok(Stored::in_bucket(Object::new(bucket.clone(), meta), path));
        }
        let real = self.locate(path)?.ok_or_else(unseen)?;
        // Asked first, since opening a pipe waits for its other end.
        if !real.is_file() {
            return Err(Failure::fatal(format!("`{path}` is not a regular file"))
                .advise("name a file, or the files in a folder with a pattern such as `folder/*.csv`"));
        }
        Stored::on_disk(File::open(real).map_err(|error| read_failure(path, &error))?, path)
    }

    /// The names in a folder, in order. There are none in what is not a folder.
    pub(crate) fn list(&self, dir: &str) -> Result<Vec<String>> {
        let Some(real) = self.locate(dir)?.filter(|real| real.is_dir()) else { return Ok(Vec::new()) };
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        let names = fs::read_dir(real).and_then(|entries| entries.map(name).collect::<io::Result<Vec<_>>>());
        let mut names = names.map_err(|error| read_failure(dir, &error))?;
        names.sort();
        Ok(names)
    }

    /// Advice for a path that does not exist, about the first part of it that is missing.
    pub(crate) fn advice_on_missing(&self, path: &str) -> Result<String> {
        if let Some(bucket) = &self.bucket {
            return bucket.advice_on_missing(path);
        }
        let mut dir = String::new();
        if self.locate(&dir)?.is_none() {
            return Ok(NO_ROOT.to_owned());
        }
        for part in path.split_inclusive('/') {
            if self.locate(&format!("{dir}{part}"))?.is_none() {
                let near: Vec<_> = self.list(&dir)?.iter().map(|name| format!("{dir}{name}")).collect();
                if near.is_empty() {
                    break;
                }
                return Ok(suggest(&format!("{dir}{}", part.trim_end_matches('/')), near));
            }
            dir.push_str(part);
        }
        Ok("its folder holds no file".to_owned())
    }
}

pub(crate) fn check_stays(path: &str) -> Result<()> {
    if Path::new(path).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Ok(());
    }
    Err(Failure::invalid(format!("the path `{path}` leaves its folder"))
        .advise("write it relative to the resource's `root`, with no `..`"))
}

/// A path's folder, with its last `/`, and the name within it.
pub(crate) fn split_name(path: &str) -> (&str, &str) {
    path.split_at(path.rfind('/').map_or(0, |slash| slash + 1))
}

pub(crate) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn is_a_folder(path: &str) -> Failure {
    Failure::fatal(format!("`{path}` is a folder"))
        .advise("name a file, or the files in it with a pattern such as `folder/*`")
}

fn unreachable(path: &str, error: &io::Error) -> Failure {
    Failure::fatal(format!("cannot reach `{path}`: {error}"))
}

pub fn read_failure(path: &str, error: &io::Error) -> Failure {
    let message = format!("cannot read `{path}`: {error}");
    match error.kind() {
        ErrorKind::PermissionDenied => Failure::fatal(message).advise("let the worker's user read it"),
        ErrorKind::NotFound => Failure::fatal(message),
        _ => Failure::transient(message),
    }
}

//! Output in a bucket. Every file is published by a multipart upload whose id is noted in the work folder, so
//! that whoever removes the folder can abort it. That stands in for the condition which such an upload lacks.

use std::{
    fs::File,
    io::{self, Seek, Write},
    sync::Arc,
};

use batchline_api::{Failure, Result};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{
    Attribute, Attributes, Error, GetOptions, ObjectStore, ObjectStoreExt, multipart::MultipartStore,
    path::Path,
};
use uuid::Uuid;

use super::{
    Out,
    blocks::Blocks,
    place::{COLUMNS, Fill, Names, Place, Standing, part_name},
};
use crate::files::{Bucket, change_failure};

/// S3 takes 10,000 of them, and none but the last under 5 MiB.
const BLOCK_BYTES: usize = 16 << 20;
const BLOCKS_MAX: usize = 10_000;
/// Written last in a folder, and lists its files.
const SUCCESS: &str = "_SUCCESS";
const UPLOAD: &str = "upload-";

pub struct S3 {
    pub bucket: Bucket,
    pub names: Arc<Names>,
}

/// The metadata that names the step run which published an object.
fn mark() -> Attribute {
    Attribute::Metadata("batchline".into())
}

async fn unless_missing<T>(request: impl Future<Output = Result<T, Error>>) -> Result<Option<T>, Error> {
    match request.await {
        Err(Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}

impl S3 {
    fn ask<T: Send>(&self, request: impl Future<Output = Result<T, Error>> + Send) -> Result<T> {
        let failure = |error| self.bucket.failure(&format!("write `{}`", self.names.path), &error);
        self.bucket.wait(request).map_err(failure)
    }

    fn in_work(&self, name: &str) -> Result<Path> {
        self.bucket.key(&(self.names.work() + name))
    }

    fn head(&self, key: &Path) -> Result<Option<Attributes>> {
        let head = self.bucket.s3().get_opts(key, GetOptions { head: true, ..GetOptions::default() });
        Ok(self.ask(unless_missing(head))?.map(|found| found.attributes))
    }

    /// The paths within a folder, at any depth.
    fn list(&self, dir: &str) -> Result<Vec<String>> {
        let prefix = self.bucket.key(dir)?;
        let start = prefix.as_ref().len() + 1;
        let keys = self.bucket.s3().list(Some(&prefix));
        self.ask(
            keys.try_filter_map(async |it| Ok(it.location.as_ref().get(start..).map(str::to_owned)))
                .try_collect(),
        )
    }

    fn delete(&self, dir: &str, names: &[impl AsRef<str>]) -> Result<()> {
        let keys = names.iter().map(|name| self.bucket.key(&format!("{dir}{}", name.as_ref())));
        let keys = stream::iter(keys.collect::<Result<Vec<_>>>()?).map(Ok).boxed();
        self.ask(self.bucket.s3().delete_stream(keys).try_for_each(async |_| Ok(())))
    }

    fn check_is_open(&self) -> Result<()> {
        self.head(&self.in_work(COLUMNS)?)?.map(drop).ok_or_else(|| self.names.unseen("the parts"))
    }

    /// Tells this step run's files in a folder from those of any other.
    fn tag(&self) -> &str {
        &self.names.run[self.names.run.len() - 8..]
    }

    /// What the output's folder holds, but for this step run's own files.
    fn earlier_files(&self) -> Result<Vec<String>> {
        let mut files = self.list(&self.names.path)?;
        files.iter().filter(|it| *it != SUCCESS).try_for_each(|it| self.names.check_is_part(it))?;
        files.retain(|file| !file.contains(self.tag()));
        Ok(files)
    }

    fn upload(&self, path: &str, fill: &dyn Fn(&mut dyn Out) -> Result<()>) -> Result<()> {
        let (s3, key, note) =
            (self.bucket.s3(), self.bucket.key(path)?, format!("{UPLOAD}{}", Uuid::new_v4()));
        let attributes = Attributes::from_iter([(mark(), self.names.run.clone())]);
        let id = self.ask(s3.create_multipart_opts(&key, attributes.into()))?;
        let noted = self.put(&note, format!("{id}\n{path}").as_bytes());
        if let Err(failure) = noted.and_then(|()| self.send(&key, &id, fill)) {
            // Should this fail too, the note remains for whoever removes the work folder.
            let _ = self.ask(s3.abort_multipart(&key, &id));
            return Err(failure);
        }
        self.delete(&self.names.work(), &[note])
    }

    fn send(&self, key: &Path, id: &String, fill: &dyn Fn(&mut dyn Out) -> Result<()>) -> Result<()> {
        let (s3, mut sent, mut refusal) = (self.bucket.s3(), Vec::new(), None);
        let mut out = Blocks::new(BLOCK_BYTES, |block| {
            let part = match sent.len() {
                BLOCKS_MAX => {
                    Err(Failure::fatal(format!("`{}` is too large for one object", self.names.path))
                        .advise("end `path` with `/` for a folder of parts"))
                }
                index => self.ask(s3.put_part(key, id, index, block.into())),
            };
            part.map(|part| sent.push(part)).map_err(|failure| {
                refusal = Some(failure);
                io::ErrorKind::Other.into()
            })
        });
        let filled = fill(&mut out).map(move |()| drop(out.finish()));
        refusal.map_or(filled, Err)?;
        self.ask(s3.complete_multipart(key, id, sent)).map(drop)
    }

    fn abort_noted(&self, note: &str) -> Result<()> {
        let (s3, key) = (self.bucket.s3(), self.bucket.key(note)?);
        let note = self.ask(unless_missing(async { s3.get(&key).await?.bytes().await }))?.unwrap_or_default();
        let note = String::from_utf8_lossy(&note);
        let Some((id, path)) = note.split_once('\n') else { return Ok(()) };
        self.ask(unless_missing(s3.abort_multipart(&self.bucket.key(path)?, &id.to_owned()))).map(drop)
    }
}

impl Place for S3 {
    fn standing(&self) -> Result<Standing> {
        let Names { path, run, .. } = &*self.names;
        let last = if self.names.is_folder() { SUCCESS } else { "" };
        let found = self.head(&self.bucket.key(&format!("{path}{last}"))?)?;
        if found.as_ref().and_then(|it| it.get(&mark())).is_some_and(|it| it.as_ref() == run) {
            return Ok(Standing::Own);
        }
        let is_taken =
            if self.names.is_folder() { !self.earlier_files()?.is_empty() } else { found.is_some() };
        Ok(if is_taken { Standing::Taken } else { Standing::Free })
    }

    fn prepare(&self, columns: &[u8]) -> Result<()> {
        self.ask(self.bucket.s3().put(&self.in_work(COLUMNS)?, columns.to_vec().into())).map(drop)
    }

    /// `remove` deletes the columns before it lists, so either it sees this object or this sees them gone.
    fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.ask(self.bucket.s3().put(&self.in_work(name)?, bytes.to_vec().into()))?;
        if self.head(&self.in_work(COLUMNS)?)?.is_none() {
            self.delete(&self.names.work(), &[name])?;
            return Err(self.names.unseen("the parts"));
        }
        Ok(())
    }

    fn get(&self, name: &str) -> Result<Option<File>> {
        let (s3, key) = (self.bucket.s3(), self.in_work(name)?);
        let Some(bytes) = self.ask(unless_missing(async { s3.get(&key).await?.bytes().await }))? else {
            return Ok(None);
        };
        let spooled = tempfile::tempfile().and_then(|mut file| {
            file.write_all(&bytes)?;
            file.rewind().map(|()| Some(file))
        });
        spooled.map_err(|error| change_failure("keep a part in the worker's temporary folder", &error))
    }

    fn runs(&self) -> Result<Vec<String>> {
        let hidden = self.bucket.key(&self.names.hidden())?;
        let folders = self.ask(self.bucket.s3().list_with_delimiter(Some(&hidden)))?.common_prefixes;
        Ok(folders.iter().filter_map(Path::filename).map(str::to_owned).collect())
    }

    fn remove(&self, run: &str) -> Result<()> {
        let work = format!("{}{run}/", self.names.hidden());
        self.delete(&work, &[COLUMNS])?;
        let names = self.list(&work)?;
        for note in names.iter().filter(|name| name.starts_with(UPLOAD)) {
            self.abort_noted(&format!("{work}{note}"))?;
        }
        self.delete(&work, &names)
    }

    fn publish_file(&self, _overwrite: bool, fill: Fill<'_>) -> Result<()> {
        self.upload(&self.names.path, &|out| fill(0, out))
    }

    fn publish_folder(&self, files: usize, ending: &str, fill: Fill<'_>) -> Result<()> {
        let (path, earlier) = (&self.names.path, self.earlier_files()?);
        // A newer step run would have removed the work folder first, so none of these files is its own.
        self.check_is_open()?;
        if self.standing()? == Standing::Own {
            return Ok(());
        }
        let (success, parts): (Vec<_>, Vec<_>) = earlier.into_iter().partition(|file| file == SUCCESS);
        self.delete(path, &success)?;
        self.delete(path, &parts)?;
        let mut listing = String::new();
        for index in 0..files {
            let name = format!("{}-{}.{ending}", part_name(index), self.tag());
            self.upload(&format!("{path}{name}"), &|out| fill(index, out))?;
            listing.extend([&name, "\n"]);
        }
        let list = |out: &mut dyn Out| out.write_all(listing.as_bytes()).map_err(super::join_failure);
        self.upload(&format!("{path}{SUCCESS}"), &list)
    }
}

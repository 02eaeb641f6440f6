//! Moves and deletes in a bucket, which has no rename: a move is a whole copy and then a delete.

use std::ops::Range;

use batchline_api::{Failure, Result, to_json};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{
    Attribute, Attributes, Error, MultipartUpload, ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions,
};
use xxhash_rust::xxh3::xxh3_128;

use super::{
    listing::{Listed, Stamp},
    moving::{destination, gone, occupied, onto_itself},
};
use crate::files::{Bucket, object::Object};

const AT_ONCE: usize = 8;
const BLOCK_BYTES: u64 = 8 << 20;
const PARTS_MAX: u64 = 10_000;

/// A copy has a time and perhaps a tag of its own, so it carries its source's stamp under this name.
const MOVED: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("batchline-moved"));

fn blocks(length: u64) -> impl Iterator<Item = Range<u64>> + Send {
    let size = BLOCK_BYTES.max(length.div_ceil(PARTS_MAX));
    (0..length.div_ceil(size)).map(move |index| index * size..length.min((index + 1) * size))
}

/// Whether the object is gone. One that is no longer as `stamp` says is left.
async fn delete_unchanged(bucket: &Bucket, path: &str, stamp: Stamp) -> Result<bool> {
    let Some(now) = bucket.head(path).await? else { return Ok(true) };
    if Stamp::of_object(&now.meta) != stamp {
        return Ok(false);
    }
    match bucket.store().delete(&now.meta.location).await {
        Ok(()) | Err(Error::NotFound { .. }) => Ok(true),
        Err(error) => Err(bucket.failure(&format!("delete `{path}`"), &error)),
    }
}

/// Gives the number of objects that were left, for having changed.
pub async fn delete_all(bucket: &Bucket, files: &Listed) -> Result<u64> {
    let deletes = stream::iter(0..files.len()).map(|at| delete_unchanged(bucket, &files[at].0, files[at].1));
    deletes
        .buffer_unordered(AT_ONCE)
        .try_fold(0, |left, is_gone| async move { Ok(left + u64::from(!is_gone)) })
        .await
}

pub async fn move_all(bucket: &Bucket, files: &Listed, to: &str, overwrite: bool) -> Result<()> {
    let moves = stream::iter(0..files.len()).map(|at| async move {
        let (from, listed) = &files[at];
        Transfer { bucket, from, to: &destination(from, to), overwrite }.run(*listed).await
    });
    moves.buffer_unordered(AT_ONCE).try_collect().await
}

struct Transfer<'a> {
    bucket: &'a Bucket,
    from: &'a str,
    to: &'a str,
    overwrite: bool,
}

impl Transfer<'_> {
    async fn run(&self, listed: Stamp) -> Result<()> {
        let Transfer { bucket, from, to, overwrite } = *self;
        if bucket.key(from)? == bucket.key(to)? {
            return Err(onto_itself(from, to));
        }
        // In this order, a rival attempt cannot make the object seem to be in neither place.
        let (here, there) = (bucket.head(from).await?, bucket.head(to).await?);
        let Some(here) = here else { return there.map(drop).ok_or_else(|| gone(from, to)) };
        let stamp = Stamp::of_object(&here.meta);
        let mark = |stamp: Stamp| format!("{:x}", xxh3_128(to_json(&(from, stamp)).to_string().as_bytes()));
        let copy_of = there.as_ref().and_then(|there| there.attributes.get(&MOVED)).map(|it| it.to_string());
        if stamp != listed && copy_of == Some(mark(listed)) {
            // An earlier attempt moved the listed object, and another has taken its place.
            return Ok(());
        }
        let (source, mut attributes) = (Object::new(bucket.clone(), here.meta), here.attributes);
        attributes.insert(MOVED, mark(stamp).into());
        match there.map(|there| Object::new(bucket.clone(), there.meta)) {
            Some(_) if copy_of == Some(mark(stamp)) => {}
            Some(target) if !overwrite => self.check_same(&source, &target).await?,
            _ => self.copy(&source, attributes).await?,
        }
        delete_unchanged(bucket, from, stamp).await.map(drop)
    }

    /// A change is no fault here: the next attempt looks at both places again.
    fn changed(&self) -> Failure {
        Failure::transient(format!("`{}` or `{}` changed during the move", self.from, self.to))
    }

    async fn read(&self, object: &Object, block: Range<u64>) -> Result<bytes::Bytes> {
        object.fetch(self.from, block).await?.ok_or_else(|| self.changed())
    }

    async fn check_same(&self, source: &Object, target: &Object) -> Result<()> {
        if source.length() != target.length() {
            return Err(occupied(self.from, self.to));
        }
        for block in blocks(source.length()) {
            if self.read(source, block.clone()).await? != self.read(target, block).await? {
                return Err(occupied(self.from, self.to));
            }
        }
        Ok(())
    }

    fn failure(&self, error: Error) -> Failure {
        match error {
            Error::AlreadyExists { .. } | Error::Precondition { .. } => self.changed(),
            error => self.bucket.failure(&format!("move `{}` to `{}`", self.from, self.to), &error),
        }
    }

    /// By way of the worker, since the client's copy within the store can neither pin its source nor mark its result.
    async fn copy(&self, source: &Object, attributes: Attributes) -> Result<()> {
        let (store, key) = (self.bucket.store(), self.bucket.key(self.to)?);
        if source.length() <= BLOCK_BYTES {
            let bytes = self.read(source, 0..source.length()).await?;
            let mode = if self.overwrite { PutMode::Overwrite } else { PutMode::Create };
            let options = PutOptions { mode, attributes, ..PutOptions::default() };
            return store
                .put_opts(&key, bytes.into(), options)
                .await
                .map(drop)
                .map_err(|it| self.failure(it));
        }
        let options = PutMultipartOptions { attributes, ..PutMultipartOptions::default() };
        let mut upload = store.put_multipart_opts(&key, options).await.map_err(|it| self.failure(it))?;
        let sent = self.send_parts(source, &mut *upload).await;
        if sent.is_err() {
            // The failure to report is the first one.
            let _ = upload.abort().await;
        }
        sent
    }

    async fn send_parts(&self, source: &Object, upload: &mut dyn MultipartUpload) -> Result<()> {
        for block in blocks(source.length()) {
            let bytes = self.read(source, block).await?;
            upload.put_part(bytes.into()).await.map_err(|it| self.failure(it))?;
        }
        // An upload in parts takes no condition.
        if !self.overwrite && self.bucket.head(self.to).await?.is_some() {
            return Err(self.changed());
        }
        upload.complete().await.map(drop).map_err(|it| self.failure(it))
    }
}

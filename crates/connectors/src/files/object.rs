//! Reads one version of an object, in few requests.

use std::{
    ops::Range,
    sync::{Mutex, PoisonError},
};

use batchline_api::{Failure, Result};
use bytes::Bytes;
use object_store::{Error, GetOptions, ObjectMeta};

use super::{Bucket, changed_in_mid_run};

const AHEAD_MIN: u64 = 64 << 10;
/// Also the most that one request asks for, so that its time limit suits any read.
const AHEAD_MAX: u64 = 8 << 20;

pub struct Object {
    bucket: Bucket,
    meta: ObjectMeta,
    /// The last reply, and where it starts.
    held: Mutex<(u64, Bytes)>,
}

/// What to ask for when `wanted` is not `held`. It doubles for as long as each read follows the last.
fn next_request(held: &Range<u64>, wanted: &Range<u64>, length: u64) -> Range<u64> {
    let ahead = if wanted.start == held.end { 2 * (held.end - held.start) } else { 0 };
    let size = (wanted.end - wanted.start).max(ahead).clamp(AHEAD_MIN, AHEAD_MAX);
    wanted.start..length.min(wanted.start + size)
}

impl Object {
    pub fn new(bucket: Bucket, meta: ObjectMeta) -> Object {
        Object { bucket, meta, held: Mutex::default() }
    }

    pub fn length(&self) -> u64 {
        self.meta.size
    }

    pub fn version(&self) -> String {
        self.meta.e_tag.clone().unwrap_or_else(|| self.meta.last_modified.to_rfc3339())
    }

    pub fn read_at(&self, path: &str, mut buffer: &mut [u8], mut offset: u64) -> Result<()> {
        let end = offset.checked_add(buffer.len() as u64).filter(|end| *end <= self.length());
        let end = end.ok_or_else(|| changed_in_mid_run(path))?;
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        while offset < end {
            let span = held.0..held.0 + held.1.len() as u64;
            if !span.contains(&offset) {
                let reply =
                    self.bucket.wait(self.fetch(path, next_request(&span, &(offset..end), self.length())));
                *held = (offset, reply?.ok_or_else(|| changed_in_mid_run(path))?);
            }
            let bytes = &held.1[(offset - held.0) as usize..];
            let (filled, rest) = buffer.split_at_mut(bytes.len().min((end - offset) as usize));
            filled.copy_from_slice(&bytes[..filled.len()]);
            (buffer, offset) = (rest, offset + filled.len() as u64);
        }
        Ok(())
    }

    /// `None` if the object has changed or gone.
    pub async fn fetch(&self, path: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        if range.is_empty() {
            return Ok(Some(Bytes::new()));
        }
        let (size, if_match) = (range.end - range.start, self.meta.e_tag.clone());
        let options = GetOptions { if_match, range: Some(range.into()), ..GetOptions::default() };
        let reply = async {
            let reply = self.bucket.store().get_opts(&self.meta.location, options).await?;
            Ok((reply.meta.e_tag.clone(), reply.bytes().await?))
        };
        match reply.await {
            // Not every store heeds `If-Match`.
            Ok((tag, _)) if tag != self.meta.e_tag => Ok(None),
            Ok((_, bytes)) if bytes.len() as u64 == size => Ok(Some(bytes)),
            Ok(_) => Err(Failure::transient(format!("cannot read `{path}`: the reply was cut short"))),
            Err(Error::Precondition { .. } | Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.bucket.failure(&format!("read `{path}`"), &error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_grow_only_while_reads_follow_each_other() {
        let length = 1 << 30;
        assert_eq!(next_request(&(0..0), &(0..10), length), 0..AHEAD_MIN);
        assert_eq!(next_request(&(0..AHEAD_MIN), &(AHEAD_MIN..AHEAD_MIN + 1), length).end, 3 * AHEAD_MIN);
        assert_eq!(next_request(&(0..AHEAD_MAX), &(AHEAD_MAX..length), length).end, 2 * AHEAD_MAX);
        assert_eq!(next_request(&(9..AHEAD_MAX), &(0..1), length), 0..AHEAD_MIN);
        assert_eq!(next_request(&(0..0), &(3..4), 5), 3..5);
    }
}

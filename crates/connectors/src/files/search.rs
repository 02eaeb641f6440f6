//! Finds objects in a bucket by name or by pattern.

use std::ops::ControlFlow;

use batchline_api::{Failure, Result, suggest};
use object_store::{
    Error, GetOptions, GetResult, ObjectMeta,
    list::{PaginatedListOptions, PaginatedListStore},
};

use super::{
    Bucket,
    folder::{is_a_folder, split_name},
    pattern::{self, Level},
    template::Filled,
};

/// Objects, by their paths from the root.
pub type Found = Vec<(String, ObjectMeta)>;

/// The most that S3 gives in one reply.
const PAGE_KEYS: usize = 1000;

impl Bucket {
    /// What is known of an object, without its bytes. `None` if there is none, or no bucket.
    pub(super) async fn head(&self, path: &str) -> Result<Option<GetResult>> {
        let (key, options) = (self.key(path)?, GetOptions { head: true, ..GetOptions::default() });
        if matches!(split_name(path).1, "" | ".") {
            return Ok(None);
        }
        match self.store().get_opts(&key, options).await {
            Ok(reply) => Ok(Some(reply)),
            Err(Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(self.failure(&format!("read `{path}`"), &error)),
        }
    }

    /// Gives `take` each page of the objects in `dir` whose names begin with `start`, with paths from `dir`.
    fn list(
        &self,
        (dir, start): (&str, &str),
        mut options: PaginatedListOptions,
        mut take: impl FnMut(Found) -> ControlFlow<()>,
    ) -> Result<()> {
        let key = self.key(dir)?;
        let within = if key.as_ref().is_empty() { String::new() } else { format!("{key}/") };
        let prefix = format!("{within}{start}");
        loop {
            let page = self.wait(self.s3.list_paginated(Some(&prefix), options.clone()));
            let page = page.map_err(|error| self.failure(&format!("list `./{dir}`"), &error))?;
            let named = |it: ObjectMeta| Some((it.location.as_ref().strip_prefix(&within)?.to_owned(), it));
            let flow = take(page.result.objects.into_iter().filter_map(named).collect());
            options.page_token = page.page_token.filter(|token| !token.is_empty());
            if flow.is_break() || options.page_token.is_none() {
                return Ok(());
            }
        }
    }

    fn first_page(&self, dir: &str, options: PaginatedListOptions) -> Result<Found> {
        let mut first = Vec::new();
        self.list((dir, ""), options, |page| {
            first = page;
            ControlFlow::Break(())
        })?;
        Ok(first)
    }

    /// Only a listing tells a missing bucket from a missing object, so this fails for the first.
    pub(super) fn holds_any(&self, dir: &str) -> Result<bool> {
        // The first may be the mark that a console leaves for a folder.
        let options = PaginatedListOptions { max_keys: Some(2), ..PaginatedListOptions::default() };
        Ok(!self.first_page(dir, options)?.is_empty())
    }

    pub(super) fn named(&self, path: &str) -> Result<Found> {
        match self.wait(self.head(path))? {
            Some(reply) => Ok(vec![(path.to_owned(), reply.meta)]),
            None if self.holds_any(path)? => Err(is_a_folder(path)),
            None => Ok(Vec::new()),
        }
    }

    /// Lists only the keys that begin as the pattern does, and keeps only those that match.
    pub(super) fn matching(&self, path: &Filled) -> Result<Found> {
        super::folder::check_stays(&path.text)?;
        let mut levels = pattern::levels(path)?;
        if matches!(split_name(&path.text).1, "" | ".") {
            return Ok(Vec::new());
        }
        levels.retain(|level| !matches!(level, Level::Name(name) if name.is_empty() || name == "."));
        let plain = path.text.find(['*', '?', '[']).map_or(&*path.text, |at| &path.text[..at]);
        let (dir, start) = split_name(plain);
        let depth = dir.split('/').filter(|name| !matches!(*name, "" | ".")).count();
        let levels = levels.get(depth..).unwrap_or_default();
        let mut found = Vec::new();
        self.list((dir, start), listing(levels.len() == 1), |page| {
            let matches = page.into_iter().filter(|(below, _)| pattern::matches(levels, below));
            found.extend(matches.map(|(below, meta)| (format!("{dir}{below}"), meta)));
            ControlFlow::Continue(())
        })?;
        if levels.len() > 1 {
            found = self.without_folder_marks(found)?;
        }
        found.sort_by(|left, right| pattern::name_order(&left.0, &right.0));
        found.dedup_by(|left, right| left.0 == right.0);
        Ok(found)
    }

    /// A console marks a folder with an empty object named `a/`, which the client lists as `a`.
    fn without_folder_marks(&self, found: Found) -> Result<Found> {
        let keep = |(path, meta): (String, ObjectMeta)| match meta.size {
            0 => Ok::<_, Failure>(self.wait(self.head(&path))?.map(|reply| (path, reply.meta))),
            _ => Ok(Some((path, meta))),
        };
        found.into_iter().filter_map(|it| keep(it).transpose()).collect()
    }

    pub(super) fn advice_on_missing(&self, path: &str) -> Result<String> {
        let dir = split_name(path).0;
        let near = self.first_page(dir, listing(true))?;
        if near.is_empty() {
            return Ok("check the path and the resource's `root`".to_owned());
        }
        Ok(suggest(path, near.iter().map(|(name, _)| format!("{dir}{name}"))))
    }
}

fn listing(one_level: bool) -> PaginatedListOptions {
    let delimiter = one_level.then(|| "/".into());
    PaginatedListOptions { delimiter, max_keys: Some(PAGE_KEYS), ..PaginatedListOptions::default() }
}

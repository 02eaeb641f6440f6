//! The layouts of many files in little room, and the partitions that they make.

use batchline_api::{Failure, Json, Partition, Result, Survey, from_json, to_json};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::plan::Layout;

/// Up to this many files, each is a partition.
const UNBUNDLED_FILES_MAX: usize = 100;
/// A bad file holds back its bundle.
const BUNDLE_FILES_MAX: usize = 64;
/// A larger text is worth a transaction of its own.
pub const SMALL_BYTES_MAX: u64 = 256 << 10;

/// It serves as a bundle's spec.
#[derive(Serialize, Deserialize)]
pub struct Listing<S> {
    /// What neighbours have in common: a layout with no path, length or version.
    pub kinds: Vec<Layout<S>>,
    files: Vec<Entry>,
}

/// A file's kind, path, length and version.
#[derive(Serialize, Deserialize)]
struct Entry(usize, String, u64, Option<String>);

pub fn is_bundle(spec: &Json) -> bool {
    spec.get("files").is_some()
}

pub fn span(first: &str, last: &str) -> String {
    format!("{first} to {last}")
}

impl<S: Clone + PartialEq + Serialize + DeserializeOwned> Listing<S> {
    pub fn of(layouts: impl IntoIterator<Item = Layout<S>>) -> Listing<S> {
        let mut listing = Listing { kinds: Vec::new(), files: Vec::new() };
        layouts.into_iter().for_each(|layout| listing.push(layout));
        listing
    }

    pub fn push(&mut self, layout: Layout<S>) {
        let Layout { path, length, version, .. } = layout;
        let kind = Layout { path: String::new(), length: 0, version: None, ..layout };
        if self.kinds.last() != Some(&kind) {
            self.kinds.push(kind);
        }
        self.files.push(Entry(self.kinds.len() - 1, path, length, version));
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.iter().map(|entry| entry.1.as_str())
    }

    fn layout(&self, Entry(kind, path, length, version): &Entry) -> Result<Layout<S>> {
        let kind = self.kinds.get(*kind).ok_or_else(damaged)?.clone();
        Ok(Layout { path: path.clone(), length: *length, version: version.clone(), ..kind })
    }

    pub fn layouts(spec: &Json) -> Result<Vec<Layout<S>>> {
        let listing: Listing<S> = from_json(spec)?;
        listing.files.iter().map(|entry| listing.layout(entry)).collect()
    }

    /// `schemas` numbers the schema of each kind, and `small` says which files may be bundled.
    pub fn partition(&self, schemas: &[usize], small: &[bool], survey: &mut Survey) -> Result<()> {
        let files: Vec<_> = self.files.iter().zip(small).collect();
        let most = if files.len() > UNBUNDLED_FILES_MAX { BUNDLE_FILES_MAX } else { 1 };
        let runs = files.chunk_by(|(a, a_is_small), (b, b_is_small)| {
            **a_is_small && **b_is_small && schemas[a.0] == schemas[b.0]
        });
        for bundle in runs.flat_map(|run| run.chunks(most)) {
            let layouts = bundle.iter().map(|(entry, _)| self.layout(entry)).collect::<Result<Vec<_>>>()?;
            let partition = if let [first, .., last] = &layouts[..] {
                let (label, listing) = (span(&first.path, &last.path), Listing::of(layouts));
                survey.members.insert(survey.partitions.len(), listing.paths().map(String::from).collect());
                Partition { label, spec: to_json(&listing) }
            } else {
                Partition { label: layouts[0].path.clone(), spec: to_json(&layouts[0]) }
            };
            survey.partitions.push(partition);
        }
        Ok(())
    }
}

pub fn damaged() -> Failure {
    Failure::fatal("the stored plan cannot be read: it names a file that it does not list")
}

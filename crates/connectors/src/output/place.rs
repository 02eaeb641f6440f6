use std::{fs::File, sync::LazyLock};

use batchline_api::{Failure, Result};
use glob::Pattern;

use super::Out;

/// The file in a step run's work folder that holds its columns. Once it is gone, the step run cannot publish.
pub const COLUMNS: &str = "columns";

/// Of every format's files in a folder of parts.
const ENDINGS: [&str; 5] = ["csv", "jsonl", "json", "txt", "parquet"];

static PART_NAMES: LazyLock<Vec<Pattern>> = LazyLock::new(|| {
    let (number, tags) = ("[0-9]".repeat(7), [String::new(), format!("-{}", "[0-9a-f]".repeat(8))]);
    let names =
        ENDINGS.iter().flat_map(|ending| tags.each_ref().map(|tag| format!("part-{number}{tag}.{ending}")));
    names.filter_map(|name| Pattern::new(&name).ok()).collect()
});

/// Writes one file of the output.
pub type Fill<'a> = &'a dyn Fn(usize, &mut dyn Out) -> Result<()>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Free,
    /// This step run has published it.
    Own,
    Taken,
}

/// One step run's view of its output, and of the hidden folder beside it, which holds a work folder for each
/// step run that has yet to publish. Every method blocks.
pub trait Place: Send + Sync {
    /// Fails if what is there could never be replaced.
    fn standing(&self) -> Result<Standing>;

    /// Makes the work folder, with [`COLUMNS`] in it.
    fn prepare(&self, columns: &[u8]) -> Result<()>;

    /// Stores a file in the work folder durably. If that is gone, it fails and leaves nothing.
    fn put(&self, name: &str, bytes: &[u8]) -> Result<()>;

    fn get(&self, name: &str) -> Result<Option<File>>;

    /// The step runs that have a work folder.
    fn runs(&self) -> Result<Vec<String>>;

    /// Removes a work folder, so that not even a publication under way from it can take effect.
    fn remove(&self, run: &str) -> Result<()>;

    fn publish_file(&self, overwrite: bool, fill: Fill<'_>) -> Result<()>;

    fn publish_folder(&self, files: usize, ending: &str, fill: Fill<'_>) -> Result<()>;
}

pub struct Names {
    /// As the job gives it, with its values filled in.
    pub path: String,
    /// The folder that holds the output, with its last `/`.
    pub parent: String,
    pub name: String,
    pub run: String,
}

impl Names {
    pub fn new(path: &str, run: String) -> Result<Names> {
        let bare = path.trim_end_matches('/');
        let (parent, name) = bare.split_at(bare.rfind('/').map_or(0, |slash| slash + 1));
        if matches!(name, "" | "." | "..") || name.contains('*') {
            return Err(Failure::invalid(format!("the path `{path}` does not name an output"))
                .advise("name one file, or a folder of its own such as `parts/`"));
        }
        Ok(Names { path: path.to_owned(), parent: parent.to_owned(), name: name.to_owned(), run })
    }

    pub fn is_folder(&self) -> bool {
        self.path.ends_with('/')
    }

    pub fn hidden(&self) -> String {
        format!("{}.{}.batchline/", self.parent, self.name)
    }

    pub fn work(&self) -> String {
        format!("{}{}/", self.hidden(), self.run)
    }

    pub fn taken(&self) -> Failure {
        Failure::fatal(format!("`{}` already exists", self.path))
            .advise("move it away, write to another path, or add `overwrite: true`")
    }

    pub fn unseen(&self, what: &str) -> Failure {
        Failure::fatal(format!("this worker cannot see {what} of `{}`, in `{}`", self.path, self.work())).advise(
            "give every worker the same folder as the resource's `root`; if the parts were deleted, or another \
             run has since written this path, do the step afresh with `batchline restart ID --from STEP`",
        )
    }

    /// Replacing a folder deletes what it holds, which must therefore be nothing but an earlier output.
    pub fn check_is_part(&self, entry: &str) -> Result<()> {
        if PART_NAMES.iter().any(|part| part.matches(entry)) {
            return Ok(());
        }
        Err(Failure::fatal(format!("`{}` holds `{entry}`, which is not a part of an output", self.path))
            .advise("give the output a folder of its own"))
    }
}

/// Name order is input order.
pub fn part_name(index: usize) -> String {
    format!("part-{:07}", index + 1)
}

//! Folders, the paths by which jobs name files in them, and the `files` tasklet.

mod bucket;
mod folder;
mod input;
mod object;
mod options;
mod pattern;
mod search;
mod stored;
mod tasklet;
pub(crate) mod template;

pub use bucket::Bucket;
pub(crate) use folder::unless_missing;
pub use folder::{Folder, read_failure};
pub use input::Input;
pub use pattern::may_meet;
pub use stored::{Stored, changed_in_mid_run};
pub(crate) use tasklet::Options as TaskletOptions;
pub use tasklet::{change_failure, tasklet};

//! Folders, the paths by which jobs name files in them, and the `files` tasklet.

mod folder;
mod input;
mod tasklet;
pub(crate) mod template;

pub use folder::{Folder, read_failure};
pub use input::Input;
pub use tasklet::tasklet;

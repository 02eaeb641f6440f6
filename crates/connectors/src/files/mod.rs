//! Folders, and the paths by which jobs name files in them.

mod folder;
mod input;
mod template;

pub use folder::{Folder, read_failure};
pub use input::Input;

//! The `mongodb` resource, reader and writer.

mod cells;
mod error;
mod json;
mod lag;
mod reader;
mod store;
mod writer;

use batchline_api::{Failure, Located, Result, quote};
pub(crate) use reader::Options as ReaderOptions;
pub use reader::reader;
pub use store::Store;
pub(crate) use writer::Options as WriterOptions;
pub use writer::writer;

/// The server takes no deeper document.
const DEPTH_MAX: usize = 100;

fn check_collection(name: &Located<String>) -> Result<()> {
    if name.is_empty() || name.contains(['$', '\0']) {
        let failure = Failure::invalid(format!("{} is not the name of a collection", quote(name)));
        return Err(failure.on_line(name.line).advise("give a name that is not empty and has no `$`"));
    }
    Ok(())
}

/// The steps of a path such as `address.city`.
fn steps(path: &str) -> Result<Vec<&str>> {
    let steps: Vec<_> = path.split('.').collect();
    let is_wrong = |step: &&str| step.is_empty() || step.starts_with('$') || step.contains('\0');
    if steps.len() > DEPTH_MAX || steps.iter().any(is_wrong) {
        return Err(Failure::invalid(format!("{} is not the path of a field", quote(path)))
            .advise("use names joined by dots, none of them empty or beginning with `$`"));
    }
    Ok(steps)
}

//! The `stage` writer and reader, which pass rows between steps through the repository.

mod piece;
mod reader;
mod split;
mod writer;

use batchline_api::{Failure, Node, Result};
pub use reader::reader;
pub use writer::writer;

fn name(options: &Node) -> Result<String> {
    let name = options.text().filter(|name| !name.is_empty() && !options.is_null());
    name.map(str::to_owned).ok_or_else(|| {
        Failure::invalid("`stage` takes just a name").on_line(options.line).advise("write `stage: orders`")
    })
}

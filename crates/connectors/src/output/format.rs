use std::{
    fs::File,
    io::{self, Write},
    sync::Arc,
};

use batchline_api::{BadRow, Cx, Result, Rows};

/// How rows become the bytes of a file. Each chunk is encoded as a part, and parts are joined at the end.
pub trait Format: Send + Sync + 'static {
    /// Ends the name of each file in a folder of parts, as `csv` does.
    fn ending(&self) -> String;

    /// The format for a file of this name, if the name has a say.
    fn named(&self, _name: &str) -> Option<Arc<dyn Format>> {
        None
    }

    /// Whether every chunk must have the same columns. The sink then lines them up by name before `encode`.
    fn is_tabular(&self) -> bool {
        true
    }

    /// Makes a part, which only `join` need understand, of all the rows but the bad ones that it gives.
    /// Before any row moves it is called with none, and should then fail if the columns do not suit it.
    fn encode(&self, cx: &Cx, rows: &Rows) -> Result<(Vec<u8>, Vec<BadRow>)>;

    /// Writes one whole file. There is at least one part, and any may hold no rows. It may block.
    /// It fails if parts do not go together, as when the job was changed between them.
    fn join(&self, parts: &mut dyn Iterator<Item = Result<File>>, out: &mut dyn Out) -> Result<()>;
}

/// The file being made. It has no buffer.
pub trait Out: Write + Send {
    /// Copies the rest of `part`, within the kernel where both are files.
    fn append(&mut self, part: &mut File) -> io::Result<u64> {
        io::copy(part, self)
    }
}

impl Out for File {
    fn append(&mut self, part: &mut File) -> io::Result<u64> {
        io::copy(part, self)
    }
}

impl Out for Vec<u8> {}

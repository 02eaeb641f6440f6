use std::{fmt, io, path::Path};

/// Why the private server cannot be used, in words for the person at the terminal.
#[derive(Debug)]
pub struct Error(pub(crate) String);

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

pub(crate) trait Context<T> {
    /// Words a failure as "cannot ACTION PATH: cause".
    fn cannot(self, action: &str, path: &Path) -> Result<T, Error>;
}

impl<T> Context<T> for io::Result<T> {
    fn cannot(self, action: &str, path: &Path) -> Result<T, Error> {
        self.map_err(|cause| Error(format!("cannot {action} {}: {cause}", path.display())))
    }
}

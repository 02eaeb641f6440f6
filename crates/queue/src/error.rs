use std::fmt;

/// A failure to use the broker. Its text never holds the password.
#[derive(Clone, Debug)]
pub struct Error {
    pub(crate) message: String,
    pub(crate) refusal: bool,
}

impl Error {
    /// Whether the URL or its credentials are wrong, so that waiting will not help.
    pub fn is_refusal(&self) -> bool {
        self.refusal
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

//! How users' code fails.

use std::{
    any::Any,
    error::Error as StdError,
    fmt::{self, Write},
    panic::{AssertUnwindSafe, catch_unwind},
};

use batchline_api::{Failure, Kind};
use futures::FutureExt;

/// What your components return.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An error from your code, marked with what the engine should do about it.
///
/// | Mark | Means | The engine |
/// | --- | --- | --- |
/// | [`row`](Error::row) | This row is at fault | Rejects the row, within the step's skip limit |
/// | [`transient`](Error::transient) | It may pass by itself | Tries the chunk again, with backoff |
/// | [`fatal`](Error::fatal) | It needs a person | Fails the step, which can be restarted |
///
/// `?` turns any standard error into a fatal one, which loses no row. [`Mark`] chooses otherwise.
/// An error from [`sqlx`] gets the mark that the built-in writer would give it: a broken constraint is a row's,
/// and a deadlock or a lost connection is transient. A panic counts as fatal.
// It cannot be a standard error itself, since it converts from all of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Failure>);

impl Error {
    /// The row in hand is at fault, and the others are not.
    pub fn row(message: impl fmt::Display) -> Error {
        Failure::row(message.to_string()).into()
    }

    /// The same call may work later, as after a timeout.
    pub fn transient(message: impl fmt::Display) -> Error {
        Failure::transient(message.to_string()).into()
    }

    /// Nothing will work until someone mends it.
    pub fn fatal(message: impl fmt::Display) -> Error {
        Failure::fatal(message.to_string()).into()
    }

    /// Adds what to do about it, which is printed after the message.
    #[must_use]
    pub fn advise(self, advice: impl Into<String>) -> Error {
        self.0.advise(advice).into()
    }

    fn marked(error: &(dyn StdError + 'static), kind: Kind) -> Error {
        Error(Box::new(match error.downcast_ref::<Failure>() {
            Some(failure) => Failure { kind, ..failure.clone() },
            None => Failure::new(kind, with_causes(error)),
        }))
    }
}

/// Many errors repeat their cause in their own message.
fn with_causes(error: &dyn StdError) -> String {
    let mut message = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string) {
        if !message.contains(&cause) {
            let _ = write!(message, ": {cause}");
        }
    }
    message
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl<E: StdError + 'static> From<E> for Error {
    fn from(error: E) -> Error {
        let error: &(dyn StdError + 'static) = &error;
        if let Some(error) = error.downcast_ref::<sqlx::Error>() {
            return Error(Box::new(batchline_connectors::postgres::classify(error)));
        }
        Error::marked(error, error.downcast_ref::<Failure>().map_or(Kind::Fatal, |failure| failure.kind))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        *error.0
    }
}

impl From<Error> for Box<dyn StdError + Send + Sync> {
    fn from(error: Error) -> Self {
        error.0
    }
}

/// Marks the error of a `Result`: a standard error, a boxed one, an `anyhow::Error`, a string or an [`Error`].
///
/// For an `Option`, write `.ok_or("no such store").or_row()?`.
pub trait Mark<T> {
    /// As [`Error::row`].
    fn or_row(self) -> Result<T>;
    /// As [`Error::transient`].
    fn or_transient(self) -> Result<T>;
    /// As [`Error::fatal`].
    fn or_fatal(self) -> Result<T>;
}

impl<T, E: Into<Box<dyn StdError + Send + Sync>>> Mark<T> for Result<T, E> {
    fn or_row(self) -> Result<T> {
        self.map_err(|error| Error::marked(&*error.into(), Kind::Row))
    }

    fn or_transient(self) -> Result<T> {
        self.map_err(|error| Error::marked(&*error.into(), Kind::Transient))
    }

    fn or_fatal(self) -> Result<T> {
        self.map_err(|error| Error::marked(&*error.into(), Kind::Fatal))
    }
}

/// Runs users' code, and makes a panic in it a fatal error.
pub(crate) fn guarded<T>(code: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|payload| Err(panicked(&*payload)))
}

/// As [`guarded`]. Make the user's future within an `async` block, since making it may panic too.
pub(crate) async fn guarded_async<T>(code: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(code).catch_unwind().await.unwrap_or_else(|payload| Err(panicked(&*payload)))
}

fn panicked(payload: &(dyn Any + Send)) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::fatal(format!("the custom code panicked: {text}"))
}

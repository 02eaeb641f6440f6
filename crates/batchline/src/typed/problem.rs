//! The error of every serializer and deserializer here.

use std::fmt;

use batchline_api::Failure;
use serde::{de, ser};

/// The worker adds the chunk's place.
pub fn at_row(failure: Failure, origin: u32) -> Failure {
    Failure { message: format!("record {} of the chunk: {}", origin + 1, failure.message), ..failure }
}

#[derive(Debug)]
pub enum Problem {
    Missing(&'static str),
    Duplicate(&'static str),
    Unknown(&'static [&'static str]),
    /// The value is a list, a map or a struct where a plain one was tried.
    Nested,
    Other(String),
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Problem::Missing(field) => write!(f, "there is no column `{field}`"),
            Problem::Duplicate(field) => write!(f, "two columns give the field `{field}`"),
            Problem::Unknown(_) => f.write_str("a column has no field"),
            Problem::Nested => f.write_str("it is not a plain value"),
            Problem::Other(message) => f.write_str(message),
        }
    }
}

impl std::error::Error for Problem {}

impl de::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Problem {
        Problem::Other(message.to_string())
    }

    fn missing_field(field: &'static str) -> Problem {
        Problem::Missing(field)
    }

    fn duplicate_field(field: &'static str) -> Problem {
        Problem::Duplicate(field)
    }

    fn unknown_field(_: &str, expected: &'static [&'static str]) -> Problem {
        Problem::Unknown(expected)
    }
}

impl ser::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Problem {
        Problem::Other(message.to_string())
    }
}

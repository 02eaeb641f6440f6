use std::fmt;

use serde::{Deserialize, Serialize};

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// What kind of thing went wrong, which decides the response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The job file or the command is wrong. Fails the step at once.
    Invalid,
    /// One row is at fault. It is skipped within the limit, and otherwise fails its chunk.
    Row,
    /// May pass by itself. Retried with backoff.
    Transient,
    /// Needs a person: a missing table, no permission. Fails the step at once.
    Fatal,
    /// The attempt was cut off, or no longer owns its task. Run again elsewhere.
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: Kind,
    pub message: String,
    /// Where in the input, such as `payments.csv line 18204`.
    pub place: Option<String>,
    /// The line of the job file that is concerned.
    pub line: Option<u32>,
    /// What to do about it.
    pub advice: Option<String>,
    /// The table, file or the like for want of which it failed, and which an earlier step might yet make.
    #[serde(skip)]
    pub lacks: Option<Box<str>>,
}

pub(crate) const UNKNOWN_KEY: &str = "unknown key `";
const GUESS: &str = "did you mean `";

impl Failure {
    pub fn new(kind: Kind, message: impl Into<String>) -> Failure {
        Failure { kind, message: message.into(), place: None, line: None, advice: None, lacks: None }
    }

    pub fn invalid(message: impl Into<String>) -> Failure {
        Failure::new(Kind::Invalid, message)
    }

    pub fn row(message: impl Into<String>) -> Failure {
        Failure::new(Kind::Row, message)
    }

    pub fn transient(message: impl Into<String>) -> Failure {
        Failure::new(Kind::Transient, message)
    }

    pub fn fatal(message: impl Into<String>) -> Failure {
        Failure::new(Kind::Fatal, message)
    }

    pub fn lost(message: impl Into<String>) -> Failure {
        Failure::new(Kind::Lost, message)
    }

    /// Keeps a place that is already known, since the innermost is the most exact.
    #[must_use]
    pub fn at(mut self, place: impl Into<String>) -> Failure {
        self.place.get_or_insert_with(|| place.into());
        self
    }

    /// Keeps a line that is already known, since the innermost is the most exact.
    #[must_use]
    pub fn on_line(mut self, line: u32) -> Failure {
        self.line.get_or_insert(line);
        self
    }

    /// Makes the line part of the place, where the file is known, or is not the job's.
    #[must_use]
    pub fn in_file(mut self, file: &str) -> Failure {
        let line = self.line.take().map(|line| format!(" line {line}")).unwrap_or_default();
        self.at(format!("{file}{line}"))
    }

    #[must_use]
    pub fn advise(mut self, advice: impl Into<String>) -> Failure {
        self.advice = Some(advice.into());
        self
    }

    #[must_use]
    pub fn lacking(mut self, name: &str) -> Failure {
        self.lacks = Some(name.into());
        self
    }

    /// The names that the message quotes.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.message.split('`').skip(1).step_by(2)
    }

    /// The name that is refused, and the one that [`suggest`] took it for.
    pub fn correction(&self) -> Option<(&str, &str)> {
        let right = self.advice.as_ref()?.split_once(GUESS)?.1.split_once("`?")?.0;
        let others = self.names().filter(|name| *name != right);
        Some((others.min_by_key(|name| strsim::damerau_levenshtein(&cut(name), &cut(right)))?, right))
    }

    pub fn unknown_key(&self) -> Option<&str> {
        self.message.strip_prefix(UNKNOWN_KEY)?.strip_suffix('`')
    }

    /// One line of text, in which `job_file` is what the job's file is called.
    pub fn describe(&self, job_file: &str) -> String {
        let place = self.place.as_ref().map(|place| format!("{place}: "));
        let line = self.line.map(|line| format!("{job_file} line {line}"));
        let cause = match (place, line) {
            (Some(place), Some(line)) => format!("{place}{} (see {line})", self.message),
            (None, Some(line)) => format!("{line}: {}", self.message),
            (place, None) => format!("{}{}", place.unwrap_or_default(), self.message),
        };
        match &self.advice {
            Some(advice) => format!("{cause}; {advice}"),
            None => cause,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(file_name("")))
    }
}

impl std::error::Error for Failure {}

/// What messages call the job file with this path.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("job file")
}

/// Advice for a name that is not among `known`: the nearest one, or else the first few.
pub fn suggest<S: AsRef<str>>(name: &str, known: impl IntoIterator<Item = S>) -> String {
    const LISTED_MAX: usize = 24;
    let known: Vec<String> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
    let wanted = cut(name);
    let likeness = |other: &String| strsim::normalized_damerau_levenshtein(&wanted, &other.to_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        None => "there are none".to_owned(),
        Some(nearest) if likeness(nearest) >= 0.6 => format!("{GUESS}{nearest}`?"),
        Some(_) if known.len() > LISTED_MAX => format!("use one of {}, ...", known[..LISTED_MAX].join(", ")),
        Some(_) => format!("use one of {}", known.join(", ")),
    }
}

/// As much of a name as is worth comparing.
fn cut(name: &str) -> String {
    name.to_lowercase().chars().take(100).collect()
}

/// A user's value for a message: quoted, escaped and cut short.
pub fn quote(value: &str) -> String {
    const CHARS_MAX: usize = 80;
    match value.char_indices().nth(CHARS_MAX) {
        Some((end, _)) => format!("{:?}...", &value[..end]),
        None => format!("{value:?}"),
    }
}

//! JSON pointers, as in RFC 6901.

use std::fmt;

use batchline_api::{Failure, Node, Result, quote};
use serde::{Deserialize, Deserializer};

use super::scan::{DEPTH_MAX, Scanned, Scanner, unescaped};

/// The default is the whole document.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pointer {
    pub(super) steps: Vec<String>,
}

impl Pointer {
    pub fn parse(text: &str) -> Result<Pointer> {
        let refuse =
            |advice| Failure::invalid(format!("{} is not a JSON pointer", quote(text))).advise(advice);
        if !text.is_empty() && !text.starts_with('/') {
            return Err(refuse("put a slash before each key, as in /data/items".to_owned()));
        }
        if text.split('~').skip(1).any(|rest| !rest.starts_with(['0', '1'])) {
            return Err(refuse("within a key, write ~0 for ~ and ~1 for /".to_owned()));
        }
        let steps = text.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"));
        match steps.collect::<Vec<_>>() {
            steps if steps.len() > DEPTH_MAX => Err(refuse(format!("use at most {DEPTH_MAX} keys"))),
            steps => Ok(Pointer { steps }),
        }
    }

    pub fn to_key(key: &str) -> Pointer {
        Pointer { steps: vec![key.to_owned()] }
    }

    /// The JSON text of the value, if there is one. Fails unless all of `document` is JSON.
    pub fn find<'a>(&self, document: &'a str) -> Result<Option<&'a str>, String> {
        let mut scanner = Scanner::new(document);
        let found = find(&mut scanner, &self.steps).and_then(|found| scanner.end().map(|()| found));
        found.map_err(|reason| *reason)
    }
}

fn find<'a>(scanner: &mut Scanner<'a>, steps: &[String]) -> Scanned<Option<&'a str>> {
    let (Some((step, rest)), open @ (b'{' | b'[')) = (steps.split_first(), scanner.peek()) else {
        return Ok(steps.is_empty().then_some(scanner.value()?));
    };
    let (close, wanted_index, mut found, mut index) = (open + 2, index_of(step), None, 0);
    let mut more = scanner.open(close)?;
    while more {
        let is_wanted = match open {
            b'{' => unescaped(scanner.key()?).is_ok_and(|key| key == *step),
            _ => wanted_index == Some(index),
        };
        if !is_wanted {
            scanner.value()?;
        } else if found.replace(find(scanner, rest)?).is_some() {
            return Err(format!("ambiguous: the key {} is repeated", quote(step)).into());
        }
        (more, index) = (scanner.more(close)?, index + 1);
    }
    Ok(found.flatten())
}

/// The element that a step names within an array.
pub(super) fn index_of(step: &str) -> Option<usize> {
    step.parse().ok().filter(|index: &usize| index.to_string() == step)
}

impl fmt::Display for Pointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.steps.iter().try_for_each(|step| write!(f, "/{}", step.replace('~', "~0").replace('/', "~1")))
    }
}

impl<'de> Deserialize<'de> for Pointer {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Pointer, D::Error> {
        Node::read_with(deserializer, |node| Pointer::parse(&node.read::<String>()?))
    }
}

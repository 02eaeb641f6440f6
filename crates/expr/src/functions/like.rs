//! `like` and `ilike`.

use super::{Overload, form, letters};
use crate::{
    kernel::{Answer, Kernel::Boolean, Row},
    ty::{BOOLEAN, TEXT},
};

pub const FORMS: &[Overload] = &[
    form("like", &[TEXT; 2], BOOLEAN, Boolean(like)),
    form("like", &[TEXT; 3], BOOLEAN, Boolean(like)),
    form("ilike", &[TEXT; 2], BOOLEAN, Boolean(ilike)),
    form("ilike", &[TEXT; 3], BOOLEAN, Boolean(ilike)),
];

fn like(row: &Row) -> Answer<bool> {
    matches(row, |a, b| a == b)
}

fn ilike(row: &Row) -> Answer<bool> {
    matches(row, |a, b| a == b || letters::lower(a) == letters::lower(b))
}

pub fn escape_of(text: &str) -> Answer<Option<char>> {
    let mut characters = text.chars();
    let escape = characters.next();
    characters.next().map_or(Ok(escape), |_| Err("the escape is too long; give one character".into()))
}

/// Only the latest `%` is ever tried again, so the time is at most the product of the two lengths.
fn matches(row: &Row, same: impl Fn(char, char) -> bool) -> Answer<bool> {
    let escape = row.optional_text(2).map_or(Ok(Some('\\')), escape_of)?;
    let (mut text, mut pattern, mut retry) = (row.text(0).chars(), row.text(1).chars(), None);
    if pattern.clone().rev().take_while(|last| Some(*last) == escape).count() % 2 == 1 {
        return Err("a `like` pattern must not end with its escape character".into());
    }
    loop {
        let fits = match pattern.next() {
            None if text.as_str().is_empty() => return Ok(true),
            None => false,
            first if first == escape => text.next().zip(pattern.next()).is_some_and(|(a, b)| same(a, b)),
            Some('%') if pattern.as_str().is_empty() => return Ok(true),
            Some('%') => {
                retry = Some((text.clone(), pattern.clone()));
                true
            }
            Some('_') => text.next().is_some(),
            Some(wanted) => text.next().is_some_and(|found| same(found, wanted)),
        };
        if !fits {
            let Some((later, after_wildcard)) = &mut retry else { return Ok(false) };
            if later.next().is_none() {
                return Ok(false);
            }
            (text, pattern) = (later.clone(), after_wildcard.clone());
        }
    }
}

//! What a line of a command's output means for the row that it was sent.

use batchline_api::{Failure, Json, Kind, quote, suggest};

use crate::json::{Member, members, text_of};

pub(super) const ROW: &str = "_row";
pub(super) const VALUES: &str = "_values";
const FILTER: &str = "_filter";
const REFUSE: &str = "_refuse";
pub(super) const RETRY: &str = "_retry";
pub(super) const FAIL: &str = "_fail";
pub(super) const RESERVED: [&str; 6] = [ROW, VALUES, FILTER, REFUSE, RETRY, FAIL];

pub(super) enum Verdict {
    Keep,
    Filter,
    Refuse(String),
}

/// Each message is the rest of a sentence about the command.
pub(super) enum Fault {
    /// The process cannot be trusted any more, and the row in hand may be why.
    Broken(String),
    /// The chunk cannot go on.
    Stop(Failure),
}

/// Judges the answer to the line `sent`, which was numbered `number`. `wanted` are the keys that the job takes.
pub(super) fn judge(line: &str, sent: &str, number: u64, wanted: &[String]) -> Result<Verdict, Fault> {
    let garbage = |why: &str| Fault::Broken(format!("printed {}, {why}", quote(line)));
    let answer = members(line).map_err(|_| garbage(why_no_object(line)))?;
    let Some(answered) = find(&answer, ROW).and_then(|text| text.parse::<u64>().ok()) else {
        return Err(garbage("which lacks the `_row` that it was sent (copy that key into each answer)"));
    };
    if answered != number {
        let failure = Failure::fatal(format!("printed {} when `_row` {number} was due", quote(line)));
        let advice = "print one line for each line, in order, with `\"_filter\": true` to leave a row out";
        return Err(Fault::Stop(failure.advise(advice)));
    }
    if let Some(failure) = failure_in(&answer) {
        return Err(Fault::Stop(failure));
    }
    if let Some(reason) = said(&answer, REFUSE) {
        return Ok(Verdict::Refuse(format!("refused it: {reason}")));
    }
    match find(&answer, FILTER) {
        Some("true") => return Ok(Verdict::Filter),
        None | Some("false" | "null") => {}
        Some(other) => {
            let failure = Failure::fatal(format!("answered with {} for `_filter`", quote(other)));
            return Err(Fault::Stop(failure.advise("give true or false")));
        }
    }
    check_none_lost(&answer, sent, wanted).map_err(Fault::Stop)?;
    Ok(wanted.iter().find(|key| find(&answer, key).is_none()).map_or(Verdict::Keep, |key| {
        Verdict::Refuse(format!("answered with no key {} (give null for no value)", quote(key)))
    }))
}

/// Python prints numbers that JSON lacks, and pandas has one of them for every missing value.
fn why_no_object(line: &str) -> &'static str {
    let finite = line.replace("-Infinity", "0").replace("Infinity", "0").replace("NaN", "0");
    match members(&finite) {
        Ok(_) => "but JSON has no NaN or Infinity (print null for no value)",
        Err(_) => "which is no JSON object (log to standard error)",
    }
}

pub(super) fn find<'a>(members: &[Member<'a>], key: &str) -> Option<&'a str> {
    members.iter().find(|member| member.0 == key).map(|member| member.1)
}

/// The text under `key`, unless it is null or false.
pub(super) fn said(answer: &[Member<'_>], key: &str) -> Option<String> {
    const CHARS_MAX: usize = 1000;
    let value = find(answer, key).filter(|value| *value != "false")?;
    Some(text_of(value).unwrap_or(Some(value.into()))?.chars().take(CHARS_MAX).collect())
}

/// The failure that an answer reports, if any.
pub(super) fn failure_in(answer: &[Member<'_>]) -> Option<Failure> {
    [(FAIL, Kind::Fatal), (RETRY, Kind::Transient)]
        .into_iter()
        .find_map(|(key, kind)| Some(Failure::new(kind, format!("failed: {}", said(answer, key)?))))
}

pub(super) fn unwanted(key: &str, wanted: &[String], reserved: &[&str]) -> Failure {
    let known = wanted.iter().map(String::as_str).chain(reserved.iter().copied());
    let nearest = Some(suggest(key, known)).filter(|it| it.ends_with('?')).map(|it| format!(" ({it})"));
    Failure::fatal(format!("answered with the key {}, which the job does not take", quote(key)))
        .advise(format!("give it a type under `set`{}", nearest.unwrap_or_default()))
}

/// A key that the job does not take may only repeat what was sent.
fn check_none_lost(answer: &[Member<'_>], sent: &str, wanted: &[String]) -> Result<(), Failure> {
    let (sent, mut next) = (members(sent).map_err(Failure::fatal)?, 0);
    for (key, value) in answer {
        // Answers tend to keep the order of what was sent.
        let at = match sent.get(next) {
            Some((guess, _)) if guess == key => Some(next),
            _ => sent.iter().position(|member| member.0 == *key),
        };
        next = at.map_or(next, |at| at + 1);
        match at.map(|at| sent[at].1) {
            Some(before) if before == *value => {}
            _ if wanted.iter().any(|it| it == key) || RESERVED.contains(&&**key) => {}
            Some(before) if mean_the_same(before, value) => {}
            Some(before) => {
                let change = format!("from {} to {}", quote(before), quote(value));
                return Err(Failure::fatal(format!(
                    "changed {} {change}, which the job does not take",
                    quote(key)
                ))
                .advise("give it a type under `set`, or leave it as it was sent"));
            }
            None => return Err(unwanted(key, wanted, &RESERVED)),
        }
    }
    Ok(())
}

/// Most languages respell what they read, and hold numbers as floats.
fn mean_the_same(left: &str, right: &str) -> bool {
    match (serde_json::from_str(left), serde_json::from_str(right)) {
        (Ok(left), Ok(right)) => are_alike(&left, &right),
        // It is beyond a float, or holds half of a surrogate pair, so no script can be held to repeat it.
        (Err(_), _) => true,
        _ => false,
    }
}

fn are_alike(left: &Json, right: &Json) -> bool {
    match (left, right) {
        (Json::Number(left), Json::Number(right)) => (left.as_f64().zip(right.as_f64()))
            .is_some_and(|(left, right)| (left - right).abs() <= left.abs() * 4.0 * f64::EPSILON),
        (Json::Array(left), Json::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(left, right)| are_alike(left, right))
        }
        (Json::Object(left), Json::Object(right)) => {
            left.len() == right.len()
                && left.iter().all(|(key, left)| right.get(key).is_some_and(|right| are_alike(left, right)))
        }
        _ => left == right,
    }
}

//! What a check has found, for people and as JSON.

use std::{fmt::Write, path::Path};

use batchline_model::{Failure, Kind, Terms};
use serde::Serialize;
use serde_json::json;

use crate::author::trial::printable;

const LINE_CHARS_MAX: usize = 160;

struct File<'a> {
    name: String,
    text: &'a str,
}

#[derive(Serialize, PartialEq)]
struct Finding {
    file: String,
    line: Option<u32>,
    /// What stands on that line.
    text: Option<String>,
    step: Option<String>,
    message: String,
    advice: Option<String>,
}

pub struct Findings<'a> {
    job: File<'a>,
    config: Option<File<'a>>,
    /// The one that is being checked.
    pub step: Option<String>,
    errors: Vec<Finding>,
    unchecked: Vec<Finding>,
    terms: Vec<(String, Terms)>,
}

/// Undoes [`Failure::in_file`].
pub fn out_of_file(failure: &Failure, file: &str) -> Option<Failure> {
    let line = match failure.place.as_ref()?.strip_prefix(file)? {
        "" => None,
        rest => Some(rest.strip_prefix(" line ")?.parse().ok()?),
    };
    Some(Failure { place: None, line, ..failure.clone() })
}

/// A URL that has strayed into a job may hold a password.
fn without_secrets(text: &str) -> String {
    let mut parts = text.split("://");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |shown, part| {
        let rest = part.find([' ', '"', '\'', '`']).map_or("", |end| &part[end..]);
        let is_plain = !part[..part.len() - rest.len()].contains(['@', '?']) || part.starts_with("USER:");
        if is_plain { format!("{shown}://{part}") } else { format!("{shown}://(hidden){rest}") }
    })
}

impl<'a> Findings<'a> {
    pub fn new(job: (&Path, &'a str), config: Option<(&Path, &'a str)>) -> Findings<'a> {
        let file = |(path, text): (&Path, &'a str)| File { name: path.to_string_lossy().into_owned(), text };
        let (errors, unchecked, terms) = Default::default();
        Findings { job: file(job), config: config.map(file), step: None, errors, unchecked, terms }
    }

    fn finding(&self, failure: Failure) -> Finding {
        let of_config =
            self.config.as_ref().and_then(|file| Some((file, out_of_file(&failure, &file.name)?)));
        let is_of_job = of_config.is_none();
        let (file, Failure { message, place, line, advice, .. }) = of_config.unwrap_or((&self.job, failure));
        let text = line.and_then(|line| file.text.lines().nth((line as usize).checked_sub(1)?)).map(|text| {
            // Any value in the resources file may be a secret.
            let cut = text.find([':', '=']).filter(|&at| !is_of_job && !text[at + 1..].trim().is_empty());
            let text = cut.map_or_else(|| without_secrets(text), |at| format!("{} ...", &text[..=at]));
            text.chars().take(LINE_CHARS_MAX).collect()
        });
        let message = without_secrets(&place.map_or(message.clone(), |place| format!("{place}: {message}")));
        let step = self.step.clone().filter(|_| is_of_job);
        Finding {
            file: file.name.clone(),
            line,
            text,
            step,
            message,
            advice: advice.as_deref().map(without_secrets),
        }
    }

    /// What is wrong with a server is told once, however many components meet it.
    pub fn error(&mut self, failure: Failure) {
        let is_of_server = failure.kind != Kind::Invalid;
        let new = self.finding(failure);
        let is_told = |old: &Finding| old.message == new.message && (is_of_server || old.line == new.line);
        if !self.errors.iter().any(is_told) {
            self.errors.push(new);
        }
    }

    pub fn unchecked(&mut self, line: u32, what: String) {
        let new = self.finding(Failure::invalid(what).on_line(line));
        if !self.unchecked.iter().any(|old| (&old.message, &old.step) == (&new.message, &new.step)) {
            self.unchecked.push(new);
        }
    }

    pub fn agree(&mut self, step: &str, terms: Terms) {
        self.terms.push((step.to_owned(), terms));
    }

    pub fn has_errors(&self) -> bool {
        !self.errors.is_empty()
    }

    fn sorted(&self) -> Vec<&Finding> {
        let mut errors: Vec<_> = self.errors.iter().collect();
        errors.sort_by_key(|it| (it.file == self.job.name, it.line));
        errors
    }

    pub fn json(&self) -> String {
        let steps = self.terms.iter().filter(|_| !self.has_errors());
        let steps =
            steps.map(|(name, it)| json!({ "name": name, "target": it.target, "guarantee": it.guarantee() }));
        let (status, steps) = (if self.has_errors() { "refused" } else { "ok" }, Vec::from_iter(steps));
        let report =
            json!({ "status": status, "errors": self.sorted(), "unchecked": self.unchecked, "steps": steps });
        format!("{report}\n")
    }

    pub fn text(&self) -> String {
        let mut lines = Vec::new();
        for Finding { file, line, text, message, advice, .. } in self.sorted() {
            lines.push(format!("error: {message}"));
            lines.extend(line.map(|line| {
                format!("  {file}:{line} | {}", text.as_deref().unwrap_or_default().trim_matches(' '))
            }));
            lines.extend(advice.as_ref().map(|advice| format!("  help: {advice}")));
            lines.push(String::new());
        }
        let terms = self.terms.iter().filter(|_| !self.has_errors());
        lines.extend(terms.map(|(step, terms)| format!("{step}: {}, {}", terms.target, terms.guarantee())));
        for Finding { line, step, message, .. } in &self.unchecked {
            let step = step.as_ref().map(|step| format!("step {step}, ")).unwrap_or_default();
            lines.push(format!("not checked ({step}line {}): {message}", line.unwrap_or_default()));
        }
        lines.push(match self.errors.len() {
            0 if self.unchecked.is_empty() => format!("{}: no errors", self.job.name),
            0 => format!("{}: no errors in what could be checked", self.job.name),
            1 => format!("{}: 1 error", self.job.name),
            count => format!("{}: {count} errors", self.job.name),
        });
        lines.iter().fold(String::new(), |mut text, line| {
            let _ = writeln!(text, "{}", printable(line));
            text
        })
    }
}

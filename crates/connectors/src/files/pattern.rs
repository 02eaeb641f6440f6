//! Paths with `*`, `?`, `[a-c]` and `**` in them.

use batchline_api::{Failure, Result};
use glob::MatchOptions;

use super::template::Filled;

const AS_IN_A_SHELL: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// What stands between two slashes.
pub enum Level {
    Name(String),
    Like(glob::Pattern),
    /// Any number of folders, or none.
    Folders,
}

impl Level {
    pub fn admits(&self, name: &str) -> bool {
        match self {
            Level::Name(own) => own == name,
            Level::Like(pattern) => pattern.matches_with(name, AS_IN_A_SHELL),
            Level::Folders => !name.starts_with('.'),
        }
    }
}

/// Whether a step that makes `made`, a pattern or a folder, may make something that `wanted` names.
pub fn may_meet(made: &str, wanted: &str) -> bool {
    let made = if made.ends_with('/') { format!("{made}*") } else { made.to_owned() };
    let covers = |pattern: &str, path: &str| glob::Pattern::new(pattern).is_ok_and(|it| it.matches(path));
    made == wanted || covers(&made, wanted) || covers(wanted, &made)
}

pub fn check_stars(outline: &str) -> Result<()> {
    if outline.split('/').any(|level| level.contains("**") && level != "**") {
        return Err(Failure::invalid("`**` must stand alone between slashes")
            .advise("write `**/*.csv` for the files at every depth"));
    }
    Ok(())
}

/// The last is never [`Level::Folders`].
pub fn levels(path: &Filled) -> Result<Vec<Level>> {
    let last_star = path.pattern.rsplit('/').next().filter(|last| *last == "**").map(|_| ("*", "*"));
    let level = |(text, pattern): (&str, &str)| match pattern {
        _ if glob::Pattern::escape(text) == pattern => Ok(Level::Name(text.to_owned())),
        "**" => Ok(Level::Folders),
        _ => glob::Pattern::new(pattern)
            .map(Level::Like)
            .map_err(|error| Failure::invalid(format!("`{text}` is not a pattern: {}", error.msg))),
    };
    path.text.split('/').zip(path.pattern.split('/')).chain(last_star).map(level).collect()
}

/// Keeps every depth that the levels so far can reach, so that several `**` cost no backtracking.
pub fn matches(levels: &[Level], path: &str) -> bool {
    let names: Vec<_> = path.split('/').collect();
    let mut reached: Vec<_> = (0..=names.len()).map(|depth| depth == 0).collect();
    for level in levels {
        let repeats = matches!(level, Level::Folders);
        let mut next = vec![repeats && reached[0]];
        for (depth, name) in names.iter().enumerate() {
            let goes_on = if repeats { next[depth] } else { reached[depth] } && level.admits(name);
            next.push(goes_on || repeats && reached[depth + 1]);
        }
        reached = next;
    }
    reached[names.len()]
}

/// A level at a time, so that a folder's files stay together.
pub fn name_order(left: &str, right: &str) -> std::cmp::Ordering {
    left.split('/').cmp(right.split('/'))
}

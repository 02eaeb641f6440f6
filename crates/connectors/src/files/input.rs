use std::{path::PathBuf, sync::Arc};

use batchline_api::{Failure, Located, Result, Scope, Setup};
use glob::{MatchOptions, Pattern};

use super::{
    Folder,
    template::{Filled, Template},
};

const AS_IN_A_SHELL: MatchOptions =
    MatchOptions { case_sensitive: true, require_literal_separator: true, require_literal_leading_dot: true };

/// Decides whether a link stands for its file or for itself.
type Locate = fn(&Folder, &str) -> Result<Option<PathBuf>>;

/// The files that a reader's `use` and `path` name.
pub struct Input {
    pub folder: Arc<Folder>,
    /// The line of `path` in the job file.
    pub line: u32,
    template: Template,
    is_pattern: bool,
}

impl Input {
    pub fn new(
        resource: Option<&Located<String>>,
        path: &Located<String>,
        setup: &Setup<'_>,
    ) -> Result<Input> {
        let on_line = |failure: Failure| failure.on_line(path.line);
        let folder = setup.resources.get::<Folder>(resource)?;
        let template = Template::parse(path, setup).map_err(on_line)?;
        let outline = template.outline();
        folder.check(&outline).map_err(on_line)?;
        if outline.contains("**") {
            return Err(on_line(Failure::invalid("a path cannot hold `**`"))
                .advise("write `*` for each level of folders, as in `*/*.csv`"));
        }
        Ok(Input { folder, line: path.line, template, is_pattern: outline.contains(['*', '?', '[']) })
    }

    /// Paths relative to the root, in name order. With `allow_empty` a pattern may match nothing.
    pub fn find(&self, scope: &Scope, allow_empty: bool) -> Result<Vec<String>> {
        self.find_by(scope, allow_empty, Folder::locate)
    }

    pub(super) fn find_by(&self, scope: &Scope, allow_empty: bool, locate: Locate) -> Result<Vec<String>> {
        let found = self.fill(scope).and_then(|path| self.expand(path, allow_empty, locate));
        found.map_err(|failure| failure.on_line(self.line))
    }

    /// What is there now, which may be nothing.
    pub(super) fn present(&self, scope: &Scope, locate: Locate) -> Result<Vec<String>> {
        self.folder.check_root()?;
        self.existing(&self.fill(scope)?, locate)
    }

    /// The path with its values filled in.
    pub(super) fn text(&self, scope: &Scope) -> Result<String> {
        Ok(self.fill(scope)?.text)
    }

    fn fill(&self, scope: &Scope) -> Result<Filled> {
        self.template.fill(scope, !self.folder.is_confined())
    }

    fn existing(&self, path: &Filled, locate: Locate) -> Result<Vec<String>> {
        // A name such as `report [1].csv` stands for itself where it exists.
        if !(self.is_pattern && path.text.contains(['*', '?'])) && locate(&self.folder, &path.text)?.is_some()
        {
            return Ok(vec![path.text.clone()]);
        }
        if self.is_pattern { self.matches(path, locate) } else { Ok(Vec::new()) }
    }

    fn expand(&self, path: Filled, allow_empty: bool, locate: Locate) -> Result<Vec<String>> {
        let found = self.existing(&path, locate)?;
        if !found.is_empty() || (self.is_pattern && allow_empty && self.folder.locate("")?.is_some()) {
            return Ok(found);
        }
        let advice = self.folder.advice_on_missing(&path.text)?;
        Err(if self.is_pattern {
            Failure::fatal(format!("no file matches `{}`", path.text))
                .advise(format!("add `allow_empty: true` if there may be none; otherwise {advice}"))
        } else {
            Failure::fatal(format!("there is no file `{}`", path.text)).advise(advice)
        })
    }

    /// Goes a level at a time, so that no folder outside the root is ever listed.
    fn matches(&self, path: &Filled, locate: Locate) -> Result<Vec<String>> {
        let mut found = vec![String::new()];
        for (text, pattern) in path.text.split_inclusive('/').zip(path.pattern.split('/')) {
            let (name, slash) = text.split_at(text.trim_end_matches('/').len());
            if Pattern::escape(name) == pattern {
                found.iter_mut().for_each(|dir| dir.push_str(text));
                continue;
            }
            let pattern = Pattern::new(pattern)
                .map_err(|error| Failure::invalid(format!("`{name}` is not a pattern: {}", error.msg)))?;
            for dir in std::mem::take(&mut found) {
                for name in self.folder.list(&dir)? {
                    if pattern.matches_with(&name, AS_IN_A_SHELL) {
                        found.push(format!("{dir}{name}{slash}"));
                    }
                }
            }
        }
        let mut files = Vec::new();
        for path in found {
            match locate(&self.folder, &path)? {
                Some(real) if real.is_symlink() || !real.is_dir() => files.push(path),
                None if path.contains(char::REPLACEMENT_CHARACTER) => {
                    return Err(Failure::fatal(format!(
                        "the name of {:?} is not UTF-8",
                        path.escape_default().to_string()
                    ))
                    .advise("rename it"));
                }
                _ => {}
            }
        }
        Ok(files)
    }
}

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use batchline_api::{Failure, Located, Made, Result, Scope, Setup};

use super::{
    Bucket, Folder,
    pattern::{self, Level},
    search::Found,
    template::{Filled, Template},
};

/// Decides whether a link stands for its file or for itself.
pub(super) type Locate = fn(&Folder, &str) -> Result<Option<PathBuf>>;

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
        pattern::check_stars(&outline).map_err(on_line)?;
        Ok(Input { folder, line: path.line, template, is_pattern: outline.contains(['*', '?', '[']) })
    }

    /// Paths relative to the root, in name order. With `allow_empty` a pattern may match nothing.
    pub fn find(&self, scope: &Scope, allow_empty: bool) -> Result<Vec<String>> {
        let found = self.fill(scope).and_then(|path| match self.folder.bucket() {
            Some(bucket) => Ok(self.objects(bucket, scope)?.into_iter().map(|(path, _)| path).collect()),
            None => self.existing(&path, Folder::locate),
        });
        let checked = found.and_then(|found| {
            if found.is_empty() {
                self.check_may_be_absent(scope, allow_empty)?;
            }
            Ok(found)
        });
        checked.map_err(|failure| failure.on_line(self.line))
    }

    /// What is in the bucket now, which may be nothing.
    pub(super) fn objects(&self, bucket: &Bucket, scope: &Scope) -> Result<Found> {
        let path = self.fill(scope)?;
        let named = if self.may_be_a_name(&path) { bucket.named(&path.text)? } else { Vec::new() };
        if named.is_empty() && self.is_pattern { bucket.matching(&path) } else { Ok(named) }
    }

    /// What is on the disk now, which may be nothing.
    pub(super) fn present(&self, scope: &Scope, locate: Locate) -> Result<Vec<String>> {
        self.folder.check_root()?;
        self.existing(&self.fill(scope)?, locate)
    }

    /// For a step after which these files are there.
    pub(super) fn arrival(&self) -> Made {
        Made::Files(self.folder.label(&self.template.any()))
    }

    /// For a step after which they are gone.
    pub(super) fn removal(&self) -> Made {
        Made::Files(self.folder.room_for(&self.template.any()))
    }

    /// The path with its values filled in.
    pub(super) fn text(&self, scope: &Scope) -> Result<String> {
        Ok(self.fill(scope)?.text)
    }

    fn fill(&self, scope: &Scope) -> Result<Filled> {
        self.template.fill(scope, !self.folder.is_confined())
    }

    /// A name such as `report [1].csv` stands for itself where it exists.
    fn may_be_a_name(&self, path: &Filled) -> bool {
        !(self.is_pattern && path.text.contains(['*', '?']))
    }

    fn existing(&self, path: &Filled, locate: Locate) -> Result<Vec<String>> {
        if self.may_be_a_name(path) && locate(&self.folder, &path.text)?.is_some() {
            return Ok(vec![path.text.clone()]);
        }
        if self.is_pattern { self.matches(path, locate) } else { Ok(Vec::new()) }
    }

    /// For when nothing was found.
    pub(super) fn check_may_be_absent(&self, scope: &Scope, allow_empty: bool) -> Result<()> {
        if self.is_pattern
            && allow_empty
            && (self.folder.bucket().is_some() || self.folder.locate("")?.is_some())
        {
            return Ok(());
        }
        let path = self.fill(scope)?;
        let advice = match scope.values.keys().find(|name| path.text.contains(&format!(":{name}"))) {
            Some(name) => format!("in a path, write `{{{name}}}` and not `:{name}`"),
            None => self.folder.advice_on_missing(&path.text)?,
        };
        let failure = if self.is_pattern {
            Failure::fatal(format!("no file matches `{}`", path.text))
                .advise(format!("add `allow_empty: true` if there may be none; otherwise {advice}"))
        } else {
            Failure::fatal(format!("there is no file `{}`", path.text)).advise(advice)
        };
        Err(failure.lacking(&self.folder.label(&path.text)))
    }

    /// Goes a level at a time, so that no folder outside the root is ever listed.
    fn matches(&self, path: &Filled, locate: Locate) -> Result<Vec<String>> {
        let (levels, mut found) = (pattern::levels(path)?, BTreeSet::from([String::new()]));
        for (index, level) in levels.iter().enumerate() {
            let slash = if index + 1 < levels.len() { "/" } else { "" };
            let mut dirs: Vec<_> = std::mem::take(&mut found).into_iter().collect();
            while let Some(dir) = dirs.pop() {
                match level {
                    Level::Name(name) => found.extend([format!("{dir}{name}{slash}")]),
                    Level::Like(_) => {
                        found.extend(self.admitted(&dir, level)?.into_iter().map(|it| it + slash))
                    }
                    Level::Folders if found.insert(dir.clone()) => dirs.extend(self.folders_in(&dir)?),
                    Level::Folders => {}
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
        files.sort_by(|left, right| pattern::name_order(left, right));
        Ok(files)
    }

    fn admitted(&self, dir: &str, level: &Level) -> Result<Vec<String>> {
        let names = self.folder.list(dir)?.into_iter().filter(|name| level.admits(name));
        Ok(names.map(|name| format!("{dir}{name}")).collect())
    }

    /// Links are not followed, since they may lead in a circle.
    fn folders_in(&self, dir: &str) -> Result<Vec<String>> {
        let mut folders = Vec::new();
        for path in self.admitted(dir, &Level::Folders)? {
            match self.folder.locate_entry(&path)? {
                Some(real) if real.is_dir() && !real.is_symlink() => folders.push(path + "/"),
                _ => {}
            }
        }
        Ok(folders)
    }
}

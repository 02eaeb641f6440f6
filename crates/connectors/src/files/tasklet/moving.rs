use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
};

use batchline_api::{
    Cx, Failure, Json, Key, Located, Made, Receipt, Result, Setup, Target, Tasklet, Terms, async_trait,
};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    change_failure,
    listing::{self, Listed, Stamp},
    objects,
    transfer::{self, Outcome, Transfer},
};
use crate::files::{
    Folder, Input,
    folder::{is_a_folder, split_name},
    template::Template,
};

const FILE_OR_FOLDER: &str = "`to` must be a file, or a folder with a `/` at its end";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// A file or a pattern.
    from: Located<String>,
    /// A file, or a folder if it ends in `/`.
    to: Located<String>,
    /// Replace a different file at the destination.
    #[serde(default)]
    overwrite: bool,
    /// Accept a pattern that matches nothing.
    #[serde(default)]
    allow_empty: bool,
}

pub struct Move {
    input: Input,
    to: Template,
    options: Options,
}

pub fn destination(from: &str, to: &str) -> String {
    if to.ends_with('/') { format!("{to}{}", split_name(from).1) } else { to.to_owned() }
}

pub fn onto_itself(from: &str, to: &str) -> Failure {
    Failure::fatal(format!("`{from}` and `{to}` are the same file"))
        .advise("let `to` name a place that `from` does not match")
}

pub fn gone(from: &str, to: &str) -> Failure {
    Failure::fatal(format!("`{from}` is gone, and is not at `{to}` either"))
        .advise("put it back, or restart --from this step to list the files afresh")
}

pub fn occupied(from: &str, to: &str) -> Failure {
    Failure::fatal(format!("`{to}` exists, and differs from `{from}`"))
        .advise("move it away, or add `overwrite: true` under `move`")
}

fn is_one_place(folder: &Folder, from: &str, to: &str) -> Result<bool> {
    Ok(match folder.bucket() {
        Some(bucket) => bucket.key(from)? == bucket.key(to)?,
        None => folder.locate_entry(to)?.is_some_and(|real| Ok(Some(real)) == folder.locate_entry(from)),
    })
}

impl Move {
    pub fn new(resource: Option<&Located<String>>, options: Options, setup: &Setup<'_>) -> Result<Move> {
        let input = Input::new(resource, &options.from, setup)?;
        let checked = Template::parse(&options.to, setup).and_then(|to| {
            let outline = to.outline();
            if outline.is_empty() || outline.contains(['*', '?']) {
                return Err(Failure::invalid("`to` cannot be empty or a pattern")
                    .advise("name a file, or a folder with a `/` at its end"));
            }
            input.folder.check(&outline).map(|()| to)
        });
        Ok(Move { to: checked.map_err(|failure| failure.on_line(options.to.line))?, input, options })
    }

    /// Refuses what it can before any file has moved.
    fn list(&self, cx: &Cx, to: &str) -> Result<Listed> {
        let folder = &self.input.folder;
        let files = listing::removable(&self.input, cx)?;
        if files.is_empty() {
            self.input.check_may_be_absent(&cx.scope, self.options.allow_empty)?;
        }
        let mut taken = HashMap::new();
        for (from, _) in &files {
            let to = destination(from, to);
            if is_one_place(folder, from, &to)? {
                return Err(onto_itself(from, &to));
            }
            if let Some(other) = taken.insert(to.clone(), from) {
                return Err(Failure::fatal(format!("`{other}` and `{from}` would both become `{to}`"))
                    .advise("end `to` with `/` if it is a folder, and move files of one name to different folders"));
            }
        }
        Ok(files)
    }

    async fn move_all(&self, cx: &Cx, files: &Listed, to: &str) -> Result<Receipt> {
        let (folder, dir) = (&self.input.folder, split_name(to).0);
        if let Some(bucket) = folder.bucket() {
            if split_name(to).1 == "." || !to.ends_with('/') && bucket.holds_any(to)? {
                return Err(is_a_folder(to).advise(FILE_OR_FOLDER));
            }
            objects::move_all(bucket, files, to, self.options.overwrite).await?;
            return listing::done(cx, &BTreeSet::new(), files.len() as u64, 0);
        }
        let real_dir = folder.make(dir)?;
        let draft_prefix = format!(".batchline-{}-", cx.step_run);
        transfer::sweep(&real_dir, &draft_prefix)
            .map_err(|it| change_failure(&format!("tidy `{dir}`"), &it))?;
        let mut folders = BTreeSet::from([real_dir.clone()]);
        for (from, listed) in files {
            let to = destination(from, to);
            let (source, target) = (folder.locate_name(from)?, real_dir.join(split_name(&to).1));
            folders.extend(source.as_deref().and_then(Path::parent).map(Path::to_owned));
            let here = source.as_ref().map(|source| Stamp::of(source, from)).transpose()?.flatten();
            let there = Stamp::of(&target, &to).map_err(|failure| failure.advise(FILE_OR_FOLDER))?;
            match (source.zip(here), there) {
                (None, Some(_)) => {}
                // An earlier attempt moved the listed file, and another has taken its place.
                (Some((_, here)), Some(there)) if here != *listed && there == *listed => {}
                (Some((source, _)), _) => {
                    let overwrite = self.options.overwrite;
                    let transfer =
                        Transfer { source: &source, target: &target, overwrite, draft_prefix: &draft_prefix };
                    move_one(&transfer, from, &to).await?;
                }
                (None, None) => return Err(gone(from, &to)),
            }
            tokio::task::yield_now().await;
        }
        listing::done(cx, &folders, files.len() as u64, 0)
    }

    async fn advance(&self, cx: &Cx, state: Option<&Json>) -> Result<Receipt> {
        let folder = &self.input.folder;
        let to = self.to.fill(&cx.scope, !folder.is_confined()).map(|filled| filled.text);
        let to = to
            .and_then(|to| folder.check(&to).map(|()| to))
            .map_err(|it| it.on_line(self.options.to.line))?;
        if to.is_empty() {
            return Err(Failure::fatal("`to` is empty").on_line(self.options.to.line));
        }
        let of = format!("moving {}", self.options.from.value);
        match listing::saved(state, &of)? {
            Some(files) => self.move_all(cx, &files, &to).await,
            None => listing::save(cx, &of, &self.list(cx, &to)?),
        }
    }
}

async fn move_one(transfer: &Transfer<'_>, from: &str, to: &str) -> Result<()> {
    match transfer.run().await.map_err(|error| change_failure(&format!("move `{from}` to `{to}`"), &error))? {
        Outcome::Moved => Ok(()),
        Outcome::OntoItself => Err(onto_itself(from, to)),
        Outcome::Occupied => Err(occupied(from, to)),
    }
}

#[async_trait]
impl Target for Move {
    async fn rehearse(&self, cx: &Cx) -> Vec<Failure> {
        Vec::from_iter(self.input.find(&cx.scope, self.options.allow_empty).err())
    }

    fn makes(&self) -> Vec<Made> {
        vec![self.input.removal(), Made::Files(self.input.folder.label(&self.to.any()))]
    }

    fn terms(&self) -> Terms {
        let target = format!("moving {} to {}", self.options.from.value, self.options.to.value);
        Terms { once: false, appends: false, ..Terms::once(target) }
    }
}

#[async_trait]
impl Tasklet for Move {
    async fn call(&self, cx: &Cx, _key: Key, state: Option<Json>) -> Result<Receipt> {
        self.advance(cx, state.as_ref()).await.map_err(|failure| failure.on_line(self.input.line))
    }
}

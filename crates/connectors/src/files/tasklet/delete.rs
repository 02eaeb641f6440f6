use std::{collections::BTreeSet, fs, path::Path};

use batchline_api::{
    Cx, Json, Key, Located, Made, Receipt, Result, Setup, Target, Tasklet, Terms, async_trait,
};

use super::{
    change_failure,
    listing::{self, Listed, Stamp},
    objects,
};
use crate::files::{Input, folder::unless_missing};

pub struct Delete {
    input: Input,
    action: String,
}

impl Delete {
    pub fn new(
        resource: Option<&Located<String>>,
        path: Located<String>,
        setup: &Setup<'_>,
    ) -> Result<Delete> {
        Ok(Delete { input: Input::new(resource, &path, setup)?, action: format!("deleting {}", path.value) })
    }

    fn list(&self, cx: &Cx) -> Result<Receipt> {
        listing::save(cx, &self.action, &listing::removable(&self.input, cx)?)
    }

    async fn delete(&self, cx: &Cx, files: Listed) -> Result<Receipt> {
        let (mut folders, mut left) = (BTreeSet::new(), 0);
        if let Some(bucket) = self.input.folder.bucket() {
            // A bucket that is gone must not pass for an empty one.
            bucket.holds_any("")?;
            let left = objects::delete_all(bucket, &files).await?;
            return listing::done(cx, &folders, files.len() as u64 - left, left);
        }
        self.input.folder.check_root()?;
        for (path, listed) in &files {
            let Some(real) = self.input.folder.locate_name(path)? else { continue };
            folders.extend(real.parent().map(Path::to_owned));
            // It may have arrived after an earlier attempt deleted the one that was listed.
            if Stamp::of(&real, path)?.is_some_and(|stamp| stamp != *listed) {
                left += 1;
                continue;
            }
            unless_missing(fs::remove_file(&real))
                .map_err(|error| change_failure(&format!("delete `{path}`"), &error))?;
            tokio::task::yield_now().await;
        }
        listing::done(cx, &folders, files.len() as u64 - left, left)
    }
}

impl Target for Delete {
    fn makes(&self) -> Vec<Made> {
        vec![self.input.removal()]
    }

    fn terms(&self) -> Terms {
        Terms { once: false, appends: false, ..Terms::once(&self.action) }
    }
}

#[async_trait]
impl Tasklet for Delete {
    async fn call(&self, cx: &Cx, _key: Key, state: Option<Json>) -> Result<Receipt> {
        let receipt = match listing::saved(state.as_ref(), &self.action)? {
            Some(files) => self.delete(cx, files).await,
            None => self.list(cx),
        };
        receipt.map_err(|failure| failure.on_line(self.input.line))
    }
}

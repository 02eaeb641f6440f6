//! The keys that a file's records have, and the columns that follow from them.

use batchline_api::{Failure, Result, quote};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{
    COLUMNS_MAX, Columns, Declared, Pointer,
    scan::{Scanned, Scanner, unescaped},
};
use crate::text::columns::loosely;

const NAME_THEM: &str = "name the keys that are wanted under `columns`, and add `other_keys: ignore`";

/// In the order in which they first show, each with whether its value is ever a string.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(String, bool)>", into = "Vec<(String, bool)>")]
pub struct Keys(IndexMap<String, bool>);

impl From<Vec<(String, bool)>> for Keys {
    fn from(keys: Vec<(String, bool)>) -> Keys {
        Keys(keys.into_iter().collect())
    }
}

impl From<Keys> for Vec<(String, bool)> {
    fn from(keys: Keys) -> Self {
        keys.0.into_iter().collect()
    }
}

impl Keys {
    /// A record that is not a JSON object adds no key, since it becomes a bad row.
    #[inline]
    pub fn learn(&mut self, record: &str) -> Result<()> {
        let known = self.0.len();
        if self.walk(record).is_err() {
            self.0.truncate(known);
        }
        if self.is_overfull() {
            return Err(Failure::fatal(format!("the records have over {COLUMNS_MAX} keys")).advise(NAME_THEM));
        }
        match self.0[known..].keys().find(|key| key.is_empty() || key.contains('\0')) {
            Some(key) => {
                Err(Failure::fatal(format!("the key {key:?} cannot name a column")).advise(NAME_THEM))
            }
            None => Ok(()),
        }
    }

    #[inline]
    fn walk(&mut self, record: &str) -> Scanned<()> {
        let (mut scanner, mut next) = (Scanner::new(record), 0);
        let mut more = scanner.peek() == b'{' && scanner.open(b'}')?;
        while more && self.0.len() <= COLUMNS_MAX {
            let key = scanner.key()?;
            // Records tend to keep to one order.
            if scanner.escaped || self.0.get_index(next).is_none_or(|(guess, _)| guess != key) {
                let key = unescaped(key)?;
                next = self.0.get_index_of(&*key).unwrap_or_else(|| self.0.insert_full(key.into(), false).0);
            }
            self.0[next] |= scanner.value()?.starts_with('"');
            (more, next) = (scanner.more(b'}')?, next + 1);
        }
        if more { Ok(()) } else { scanner.end() }
    }

    /// Takes on the keys of `other`, ahead of its own.
    pub fn follow(&mut self, other: &Keys) {
        for (key, has_strings) in std::mem::replace(&mut self.0, other.0.clone()) {
            *self.0.entry(key).or_default() |= has_strings;
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_overfull(&self) -> bool {
        self.0.len() > COLUMNS_MAX
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// The declared columns and, with `keeps_others`, one for each key that none of them takes whole.
    pub fn columns(&self, given: &Columns, keeps_others: bool) -> Columns {
        let mut declared = given.declared.clone();
        for (name, column) in &mut declared {
            if column.at.steps == [name.as_str()]
                && let [key] = self.spellings(name, given)[..]
            {
                column.at = Pointer::to_key(key);
            }
        }
        let mut all = IndexMap::new();
        if keeps_others && declared.values().all(|column| !column.at.steps.is_empty()) {
            for (key, has_strings) in &self.0 {
                let taker = declared.iter().find(|(_, column)| column.at.steps == [key.as_str()]);
                let other = || (key.clone(), Declared { is_json: !has_strings, ..Declared::text(key) });
                all.extend([taker.map_or_else(other, |(name, column)| (name.clone(), column.clone()))]);
            }
        }
        all.extend(declared);
        Columns { declared: all, closed: true }
    }

    /// `name` itself if a record has it, and else the keys that differ from it in case or spacing alone.
    fn spellings(&self, name: &str, given: &Columns) -> Vec<&String> {
        if let Some((exact, _)) = self.0.get_key_value(name) {
            return vec![exact];
        }
        let wanted = loosely(name);
        self.0.keys().filter(|key| loosely(key) == wanted && !given.declared.contains_key(*key)).collect()
    }

    /// Fails if a column would be null in some records only because they spell its key another way.
    pub fn check_one_spelling(&self, earlier: &Keys, given: &Columns) -> Result<()> {
        for (name, _) in given.declared.iter().filter(|(name, column)| column.at.steps == [name.as_str()]) {
            let mut all = [earlier.spellings(name, given), self.spellings(name, given)].concat();
            all.dedup();
            if let [one, other, ..] = all[..] {
                let message = format!("column `{name}` could be the key {} or {}", quote(one), quote(other));
                return Err(Failure::fatal(message).advise("declare a column for each, by its exact name"));
            }
        }
        Ok(())
    }

    /// Fails if a key would be lost because a column of its name is taken from elsewhere.
    pub fn check_none_hidden(&self, given: &Columns) -> Result<()> {
        let is_taken =
            |key: &str| given.declared.values().any(|it| it.at.steps.is_empty() || it.at.steps == [key]);
        given.declared.keys().find(|name| self.has(name) && !is_taken(name)).map_or(Ok(()), |name| {
            Err(Failure::fatal(format!(
                "the key {} has the name of a column that is taken from elsewhere",
                quote(name)
            ))
            .advise("give the column another name, or add `other_keys: ignore`"))
        })
    }
}

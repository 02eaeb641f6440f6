//! Changed copies of a tree, so that a check can go past one mistake and find the next.

use super::{Content, Node};
use crate::Failure;

/// Where `word` stands in `text` with no letter, digit or `_` beside it.
pub fn find_word(text: &str, word: &str) -> Option<usize> {
    let is_letter = |it: char| it.is_alphanumeric() || it == '_';
    let mut starts = text.match_indices(word).map(|(at, _)| at).filter(|_| !word.is_empty());
    starts.find(|&at| !text[..at].ends_with(is_letter) && !text[at + word.len()..].starts_with(is_letter))
}

impl Node {
    /// One item may stand for a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.content {
            Content::List(items) => items,
            _ => std::slice::from_ref(self),
        }
    }

    #[must_use]
    pub fn with_text(&self, text: &str) -> Node {
        self.holding(Content::Scalar { text: text.into(), plain: false })
    }

    #[must_use]
    pub fn with_items(&self, items: Vec<Node>) -> Node {
        self.holding(Content::List(items.into()))
    }

    #[must_use]
    pub fn with_entries(&self, entries: impl IntoIterator<Item = (Node, Node)>) -> Node {
        self.holding(Content::Map(entries.into_iter().collect()))
    }

    /// Gives `key` a value, or with `None` removes it.
    #[must_use]
    pub fn with(&self, key: &str, value: Option<Node>) -> Node {
        let mut entries = self.entries().to_vec();
        match (entries.iter().position(|(name, _)| name.text() == Some(key)), value) {
            (Some(at), Some(value)) => entries[at].1 = value,
            (Some(at), None) => drop(entries.remove(at)),
            (None, value) => entries.extend(value.map(|value| (self.with_text(key), value))),
        }
        self.with_entries(entries)
    }

    /// Whether any key or value holds this word, in any case.
    pub fn mentions(&self, word: &str) -> bool {
        match &self.content {
            Content::Scalar { text, .. } => find_word(&text.to_lowercase(), &word.to_lowercase()).is_some(),
            Content::List(items) => items.iter().any(|item| item.mentions(word)),
            Content::Map(entries) => entries.iter().any(|(key, it)| key.mentions(word) || it.mentions(word)),
        }
    }

    /// With the name that `failure` suggests in place of the one that it refuses.
    pub fn respelled(&self, failure: &Failure) -> Option<Node> {
        let ((wrong, right), line) = (failure.correction()?, failure.line?);
        let whole = |node: &Node| (node.line == line && node.text()? == wrong).then(|| node.with_text(right));
        let within = |node: &Node| {
            let is_bare = right.chars().all(|it| it.is_alphanumeric() || "_.".contains(it));
            let text = node.text().filter(|_| is_bare)?;
            let is_here = (node.line..=node.line + text.matches('\n').count() as u32).contains(&line);
            let at = find_word(text, wrong).filter(|_| is_here)?;
            Some(node.with_text(&[&text[..at], right, &text[at + wrong.len()..]].concat()))
        };
        self.changed(&whole).or_else(|| self.changed(&within))
    }

    /// Without the key that `failure` refuses as unknown.
    pub fn without_unknown(&self, failure: &Failure) -> Option<Node> {
        let key = failure.unknown_key()?;
        let is_it = |(name, _): &(Node, Node)| Some(name.line) == failure.line && name.text() == Some(key);
        self.changed(&|node| node.entries().iter().any(is_it).then(|| node.with(key, None)))
    }

    /// Replaces the first node that `change` takes, unless a mapping would then have a key twice.
    fn changed(&self, change: &dyn Fn(&Node) -> Option<Node>) -> Option<Node> {
        change(self).or_else(|| match &self.content {
            Content::Scalar { .. } => None,
            Content::List(items) => items.iter().enumerate().find_map(|(at, item)| {
                let (item, mut items) = (item.changed(change)?, items.to_vec());
                items[at] = item;
                Some(self.with_items(items))
            }),
            Content::Map(entries) => entries.iter().enumerate().find_map(|(at, (key, value))| {
                let entry = match change(key).filter(|new| new.text().and_then(|it| self.get(it)).is_none()) {
                    Some(key) => (key, value.clone()),
                    None => (key.clone(), value.changed(change)?),
                };
                let mut entries = entries.to_vec();
                entries[at] = entry;
                Some(self.with_entries(entries))
            }),
        })
    }

    fn holding(&self, content: Content) -> Node {
        Node { content, ..*self }
    }
}

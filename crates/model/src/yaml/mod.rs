//! A YAML document as a tree that remembers its lines and keeps every scalar as it was written.
//!
//! Each component reads its own part of the tree into its own type, long after the file was parsed, and
//! still names the line of a mistake. `0.10` stays `0.10`, and `no` stays a word.

mod de;
mod mend;
mod slips;

use std::{collections::HashMap, collections::HashSet, ops::Deref, sync::Arc};

use saphyr_parser::{Event, Parser, ScalarStyle};
use serde::de::DeserializeOwned;

pub use self::mend::find_word;
use crate::{Failure, Result};

pub const TEXT_BYTES_MAX: usize = 1 << 20;
const DEPTH_MAX: usize = 32;
/// Aliases count at their full size, so that a small file cannot stand for a huge tree.
const EXPANDED_BYTES_MAX: usize = 8 * TEXT_BYTES_MAX;

#[derive(Clone, Debug)]
pub struct Node {
    pub line: u32,
    content: Content,
    weight: usize,
    depth: usize,
}

#[derive(Clone, Debug)]
enum Content {
    Scalar { text: Arc<str>, plain: bool },
    List(Arc<[Node]>),
    Map(Arc<[(Node, Node)]>),
}

/// A value from a job file, with its line.
#[derive(Clone, Debug, PartialEq)]
pub struct Located<T> {
    pub value: T,
    pub line: u32,
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl Node {
    pub fn parse(text: &str) -> Result<Node> {
        if text.len() > TEXT_BYTES_MAX {
            return Err(Failure::invalid(format!("the file is larger than {TEXT_BYTES_MAX} bytes")));
        }
        if text.contains('\0') {
            return Err(Failure::invalid("the file holds a NUL character").advise("save it as UTF-8 text"));
        }
        let mut builder = Builder::default();
        for event in Parser::new_from_str(text.trim_start_matches('\u{feff}')) {
            let (event, span) =
                event.map_err(|error| slips::syntax(text, error.marker().line(), error.info()))?;
            let line = span.start.line() as u32;
            builder.take(event, line).map_err(|failure| failure.on_line(line))?;
        }
        builder.root.ok_or_else(|| Failure::invalid("the file is empty"))
    }

    pub fn null(line: u32) -> Node {
        Node { line, content: Content::Scalar { text: "".into(), plain: true }, weight: 1, depth: 0 }
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        self.locate(T::deserialize(self))
    }

    pub fn text(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar { text, .. } => Some(text),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.content, Content::Scalar { text, plain: true } if matches!(&**text, "" | "~" | "null"))
    }

    /// A scalar with no quotes, which tells the number `1` from the text `"1"`.
    pub fn is_plain(&self) -> bool {
        matches!(self.content, Content::Scalar { plain: true, .. })
    }

    pub fn is_list(&self) -> bool {
        matches!(self.content, Content::List(_))
    }

    /// The keys and values of a mapping, and nothing for any other node.
    pub fn entries(&self) -> &[(Node, Node)] {
        match &self.content {
            Content::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|(name, _)| name.text() == Some(key)).map(|(_, value)| value)
    }

    /// The same for two nodes that differ only in layout, quoting and comments.
    pub fn canonical(&self) -> serde_json::Value {
        match &self.content {
            Content::Scalar { text, .. } => (**text).into(),
            Content::List(items) => items.iter().map(Node::canonical).collect(),
            Content::Map(entries) => entries
                .iter()
                .map(|(key, value)| (key.text().unwrap_or_default(), value.canonical()))
                .collect(),
        }
    }
}

struct Open {
    line: u32,
    anchor: usize,
    children: Vec<Node>,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    root: Option<Node>,
}

impl Builder {
    fn take(&mut self, event: Event<'_>, line: u32) -> Result<()> {
        match event {
            Event::Scalar(_, _, _, Some(tag)) => {
                Err(Failure::invalid(format!("YAML reads `{tag}` as a tag"))
                    .advise("put quotes around a value that begins with `!`"))
            }
            Event::Scalar(text, style, anchor, None) => {
                let weight = text.len() + 1;
                let content = Content::Scalar { text: text.into(), plain: style == ScalarStyle::Plain };
                self.add(Node { line, content, weight, depth: 0 }, anchor)
            }
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).cloned();
                self.add(
                    node.ok_or_else(|| Failure::invalid("an alias refers to the value it stands in"))?,
                    0,
                )
            }
            Event::SequenceStart(anchor, _) | Event::MappingStart(anchor, _) => {
                self.open.push(Open { line, anchor, children: Vec::new() });
                check_depth(self.open.len())
            }
            Event::SequenceEnd => self.close(|items| Ok(Content::List(items.into()))),
            Event::MappingEnd => self.close(pair_up),
            _ => Ok(()),
        }
    }

    fn close(&mut self, wrap: fn(Vec<Node>) -> Result<Content>) -> Result<()> {
        let Some(Open { line, anchor, children }) = self.open.pop() else { return Ok(()) };
        let weight = 1 + children.iter().map(|child| child.weight).sum::<usize>();
        let depth = 1 + children.iter().map(|child| child.depth).max().unwrap_or(0);
        check_depth(depth)?;
        if weight > EXPANDED_BYTES_MAX {
            return Err(Failure::invalid(format!("aliases expand the file past {EXPANDED_BYTES_MAX} bytes")));
        }
        self.add(Node { line, content: wrap(children)?, weight, depth }, anchor)
    }

    fn add(&mut self, node: Node, anchor: usize) -> Result<()> {
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(node),
            None if self.root.is_none() => self.root = Some(node),
            None if node.is_null() => {}
            None => {
                return Err(Failure::invalid("a second YAML document begins").advise("keep one to a file"));
            }
        }
        Ok(())
    }
}

fn check_depth(depth: usize) -> Result<()> {
    if depth > DEPTH_MAX {
        return Err(Failure::invalid(format!("the file nests deeper than {DEPTH_MAX} levels")));
    }
    Ok(())
}

fn pair_up(children: Vec<Node>) -> Result<Content> {
    let mut seen = HashSet::new();
    for key in children.iter().step_by(2) {
        let name = key.text().ok_or_else(|| Failure::invalid("a key must be a word").on_line(key.line))?;
        if !seen.insert(name) {
            return Err(Failure::invalid(format!("`{name}` is given twice"))
                .on_line(key.line)
                .advise("keep one"));
        }
    }
    Ok(Content::Map(children.as_chunks().0.iter().map(|[key, value]| (key.clone(), value.clone())).collect()))
}

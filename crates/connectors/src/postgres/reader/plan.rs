//! What the survey settles for all of a step's tasks, and the SQL that follows from it.

use std::sync::Arc;

use arrow_schema::{Field, Schema, SchemaRef};
use batchline_api::{quote, with_key_part};
use serde::{Deserialize, Serialize};

use super::columns::{Selected, printed, probe, quoted};
use crate::postgres::syntax::{list, literal};

/// With any other plan, each chunk would cost as much as the whole table.
pub const BY_INDEX: &str = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_sort = off; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;
    SET LOCAL max_parallel_workers_per_gather = 0;";

/// The parts of a key, as the server prints them. Only the server compares them.
pub type Key = Vec<String>;

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub label: String,
    /// What SQL calls the table or the query.
    pub relation: String,
    /// Those that the job gets, then those that are read only to order and name the rows.
    pub columns: Vec<Selected>,
    pub wanted: usize,
    /// Indexes of `columns`, as is `unique`.
    pub key: Vec<usize>,
    /// Columns that are never null, and that no two rows share. Empty if none are known.
    pub unique: Vec<usize>,
    /// `None` if the input is carried whole.
    pub ranges: Option<Ranges>,
}

#[derive(Serialize, Deserialize)]
pub struct Ranges {
    /// How many of the key's leading columns make a bound.
    pub parts: usize,
    /// The least and the greatest key at the survey, if there was any.
    pub span: Option<(Key, Key)>,
    /// Then there is one part.
    pub nullable: bool,
    /// The bytes of the widest row in a sample, or `None` if a sample says nothing of the rest.
    pub row_bytes: Option<u64>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Bounds {
    Keys(Range),
    /// With how many rows its statement gave before it.
    Carried {
        before: u64,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Range {
    pub from: Key,
    /// Not included. `None` goes through the greatest key.
    pub until: Option<Key>,
}

impl Plan {
    /// Adds the mark of the unique key to a column that is part of it.
    pub fn marked(&self, index: usize, field: Field) -> Field {
        match self.unique.iter().position(|part| *part == index) {
            Some(part) => with_key_part(field, part, self.unique.len()),
            None => field,
        }
    }

    pub fn schema(&self) -> SchemaRef {
        let wanted = self.columns[..self.wanted].iter().enumerate();
        Arc::new(Schema::new(wanted.map(|(at, column)| self.marked(at, column.field())).collect::<Vec<_>>()))
    }

    pub fn probe(&self, from: &str) -> String {
        probe(&quoted(self.columns.iter().map(|column| &column.name)), from)
    }

    /// The first `parts` columns of the key.
    pub fn key_columns(&self, parts: usize) -> impl Iterator<Item = &Selected> {
        self.key.iter().take(parts).map(|&index| &self.columns[index])
    }

    pub fn is_unique(&self, parts: usize) -> bool {
        !self.unique.is_empty() && self.unique.iter().all(|index| self.key[..parts].contains(index))
    }

    /// The key's first columns in `relation`, each followed by `suffix`.
    pub fn key_list(&self, relation: &str, parts: usize, suffix: &str) -> String {
        list(self.key_columns(parts).map(|column| column.of(relation) + suffix))
    }

    /// A select list for a [`Key`].
    pub fn key_texts(&self, relation: &str, parts: usize) -> String {
        list(self.key_columns(parts).map(|column| printed(&column.of(relation))))
    }

    /// Whether the key's first column has a value. `IS NULL` would look inside a composite one.
    pub fn has_key(&self, has: bool) -> String {
        let (column, not) = (self.key_list(&self.relation, 1, ""), if has { "" } else { "NOT" });
        format!("{column} IS {not} DISTINCT FROM NULL")
    }

    pub fn weight(&self) -> String {
        self.columns.iter().map(|column| column.weight(&self.relation)).collect::<Vec<_>>().join(" + ")
    }

    pub fn select(&self, from: &str, condition: &str) -> String {
        let items = list(self.columns.iter().map(|column| column.item(&self.relation)));
        match self.key.len() {
            0 => format!("SELECT {items} {from} AND {condition}"),
            all => format!(
                "SELECT {items} {from} AND {condition} ORDER BY {}",
                self.key_list(&self.relation, all, "")
            ),
        }
    }

    /// Compares the parts of `key` from number `first` on, as one row.
    pub fn compare(&self, operator: &str, key: &[String], first: usize) -> String {
        let parts = || self.key_columns(key.len()).zip(key).skip(first);
        let columns = list(parts().map(|(column, _)| column.operand(&self.relation)));
        let values = list(parts().map(|(column, text)| format!("{}::{}", literal(text), column.sql_type)));
        format!("({columns}) {operator} ({values})")
    }

    pub fn within(&self, ranges: &Ranges, Range { from, until }: &Range) -> String {
        let (operator, end) = match (until, &ranges.span) {
            (Some(until), _) => ("<", until),
            (None, Some((_, greatest))) => ("<=", greatest),
            (None, None) => return "false".to_owned(),
        };
        // An index scan ends only by the first column of a row comparison, so that one must differ.
        let shared =
            from.iter().zip(end).take(from.len() - 1).take_while(|(one, other)| one == other).count();
        let range =
            format!("{} AND {}", self.compare(">=", from, shared), self.compare(operator, end, shared));
        if shared == 0 { range } else { format!("{} AND {range}", self.compare("=", &from[..shared], 0)) }
    }
}

/// Names a row by some of its columns: `tenant "a b", id 42`.
pub fn describe_key<'a>(parts: impl Iterator<Item = (&'a str, Option<&'a str>)>) -> String {
    const BARE_BYTES_MAX: usize = 40;
    let is_bare = |text: &str| {
        (1..=BARE_BYTES_MAX).contains(&text.len())
            && text != "null"
            && text.chars().all(|char| char.is_alphanumeric() || "-+._:@/".contains(char))
    };
    list(parts.map(|(name, text)| match text {
        None => format!("{name} null"),
        Some(text) if is_bare(text) => format!("{name} {text}"),
        Some(text) => format!("{name} {}", quote(text)),
    }))
}

//! The named resources of a step, by the moment at which each is charged.

use std::collections::{BTreeMap, BTreeSet};

use batchline_api::Resources;
use batchline_model::{Step, Terms, Uses};

type Names = BTreeSet<String>;

pub struct Used {
    pub all: Names,
    pub reader: Names,
    pub processors: Names,
    /// Those whose limits count each call.
    pub called: Names,
    /// The writers', or the tasklet's.
    pub at_write: Names,
    pub writers_of: BTreeMap<String, u64>,
    /// One that is also written is charged then, so that a row counts once.
    pub at_read: Names,
    /// Those of `at_read` that a carried chunk still uses.
    pub at_unpack: Names,
    /// The rows that are filtered out have passed through one of `at_write` too.
    pub reads_where_it_writes: bool,
}

impl Used {
    pub fn new(resources: &Resources, reader: Names, processors: &Names, writers: Vec<Names>) -> Used {
        let mut writers_of = BTreeMap::new();
        writers.into_iter().flatten().for_each(|name| *writers_of.entry(name).or_default() += 1);
        let (read, at_write): (_, Names) = (&reader | processors, writers_of.keys().cloned().collect());
        Used {
            all: &read | &at_write,
            called: &(&read | &at_write) & resources.counting_calls(),
            processors: processors.clone(),
            at_read: &read - &at_write,
            at_unpack: processors - &at_write,
            reads_where_it_writes: !read.is_disjoint(&at_write),
            reader,
            at_write,
            writers_of,
        }
    }

    pub fn agreed(&self, terms: Terms, step: &Step) -> Terms {
        Terms {
            uses: Uses { reader: self.reader.clone(), all: self.all.clone(), called: self.called.clone() },
            ..step.overrule(terms)
        }
    }
}

//! A reply, taken apart into its items.

use std::borrow::Cow;

use batchline_api::{Failure, Result};

use crate::{
    http::{Caller, Reply},
    json::{self, Pointer},
};

pub struct Page<'a> {
    pub reply: &'a Reply,
    document: &'a str,
    pub array: &'a str,
    pub items: Vec<&'a str>,
}

impl<'a> Page<'a> {
    pub fn parse(reply: &'a Reply, items: &Pointer, caller: &Caller) -> Result<Page<'a>> {
        let refuse = |what: &str| Failure::row(format!("the reply {what}: {}", caller.excerpt(reply)));
        let document = simdutf8::basic::from_utf8(&reply.body).map_err(|_| refuse("is not JSON in UTF-8"))?;
        let document = document.trim_start_matches('\u{feff}');
        let found = items.find(document).map_err(|reason| refuse(&format!("is {reason}")))?;
        let array = found.filter(|found| found.starts_with('[')).ok_or_else(|| {
            let is_whole = *items == Pointer::default();
            refuse(&if is_whole { "is not an array".to_owned() } else { format!("has no array at {items}") })
                .advise("point `items` at the array of records, as in /data")
        })?;
        Ok(Page { reply, document, array, items: json::elements(array).map_err(Failure::row)? })
    }

    /// The string or number at a pointer, unless it is null or absent.
    pub fn scalar(&self, pointer: &Pointer) -> Result<Option<Cow<'a, str>>> {
        let refuse = |reason: String| Failure::row(format!("the reply at {pointer} is {reason}"));
        match pointer.find(self.document).map_err(refuse)? {
            Some(value) if value.starts_with(['{', '[', 't', 'f']) => {
                Err(refuse("not a string, a number or null".to_owned()))
            }
            Some(value) => json::text_of(value).map_err(|_| refuse("not valid Unicode".to_owned())),
            None => Ok(None),
        }
    }
}

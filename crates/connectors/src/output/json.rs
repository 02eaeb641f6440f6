//! The `jsonl` and `json` writers.

use batchline_api::{Cx, Located, Node, Result, Rows, Setup, Sink};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Destination,
    charset::Charset,
    text::{self, Frame, Layout, Record},
};
use crate::json::Encoder;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The `files` resource. May be left out where there is only one.
    #[serde(rename = "use")]
    resource: Option<Located<String>>,
    /// One file, or a folder of parts if it ends in `/`.
    path: Located<String>,
    /// Replace an output that exists.
    #[serde(default)]
    overwrite: bool,
    /// Such as `cp1252` or `shift_jis`. Default: UTF-8.
    #[serde(default)]
    encoding: Charset,
}

enum Objects {
    Lines,
    Array,
}

pub fn lines_writer(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Sink>> {
    writer(Objects::Lines, options, setup)
}

pub fn array_writer(options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Sink>> {
    writer(Objects::Array, options, setup)
}

fn writer(layout: Objects, options: &Node, setup: &Setup<'_>) -> Result<Box<dyn Sink>> {
    let Options { resource, path, overwrite, encoding } = options.read()?;
    text::sink(Destination { resource, path, overwrite }, layout, encoding, setup)
}

impl Layout for Objects {
    fn ending(&self) -> &'static str {
        match self {
            Objects::Lines => "jsonl",
            Objects::Array => "json",
        }
    }

    fn is_tabular(&self) -> bool {
        false
    }

    fn records<'a>(&'a self, cx: &'a Cx, rows: &Rows) -> Result<(Frame, Record<'a>)> {
        let encoder = Encoder::new(rows, &cx.scope.zone, &[])?;
        let (frame, before, after) = match self {
            Objects::Lines => (Frame::default(), "", "\n"),
            Objects::Array => {
                let [head, separator, tail] = ["[", ",", "\n]\n"].map(String::from);
                (Frame { head, separator, tail, ..Frame::default() }, ",\n", "")
            }
        };
        let record = move |out: &mut String, row| {
            out.push_str(before);
            encoder.write(out, row).map(|()| out.push_str(after))
        };
        Ok((frame, Box::new(record)))
    }
}

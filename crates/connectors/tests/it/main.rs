mod command;
mod csv;
mod files;
mod http;
mod json;
mod mongodb;
mod output;
mod parquet;
mod postgres;
mod range;
mod records;
mod stage;
mod terms;

use batchline_api::{Build, Node, Resources, Result, Setup};

#[track_caller]
fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} should mention {parts:?}");
}

fn build<T: ?Sized>(component: Build<T>, resources: &Resources, options: &str) -> Result<Box<T>> {
    component(&Node::parse(options)?, &Setup { resources, known: None })
}

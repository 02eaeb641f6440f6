//! The files in `deploy/`, held true as far as is possible without a container engine.

mod chart;
mod compose;
mod container;
mod image;
mod kube;
mod pod;

use std::{fs, path::Path, process::Command};

use batchline_testkit::Process;
use serde_json::Value;

use crate::{
    manual::deployment_examples,
    support::{Output, project_file},
};

/// A program with nothing of this environment but PATH, so that it finds no cluster or engine of the user's.
fn tool(home: &Path, program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home).current_dir(home);
    command
}

async fn run(command: &mut Command) -> Output {
    Output::of(&Process::spawn(command)).await
}

/// The one example in docs/kubernetes.md that holds these words.
fn example(words: &str) -> String {
    let found: Vec<_> = deployment_examples().into_iter().filter(|it| it.contains(words)).collect();
    let [example] = found.try_into().unwrap();
    example
}

fn read(path: &str) -> String {
    fs::read_to_string(project_file(path)).unwrap()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// An absent list is an empty one.
fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
fn named<'a>(items: &'a Value, name: &Value) -> &'a Value {
    let found = list(items).iter().find(|item| item["name"] == *name);
    found.unwrap_or_else(|| panic!("no {name} in {items}"))
}

#[test]
fn the_page_has_no_example_that_these_tests_do_not_know() {
    let run = ["noclobber", "create secret", "pools:", "helm upgrade", "batchline-tls"].map(example);
    let mut others = deployment_examples();
    others.retain(|it| !run.contains(it));
    assert_eq!(others, ["docker build", "docker compose"].map(example));
}

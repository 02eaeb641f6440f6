//! `schema` and `completions`.

use std::{fs, path::Path, process::Command};

use batchline_model::Node;
use batchline_testkit::Process;
use jsonschema_valid::{Config, schemas::Draft};
use serde_json::Value;

use crate::support::{Output, Site, project_file};

/// As an editor reads it, with numbers and booleans where they have no quotes.
fn as_json(node: &Node) -> Value {
    match node.text() {
        _ if node.is_null() => Value::Null,
        Some(text) => {
            serde_json::from_str(text).ok().filter(|_| node.is_plain()).unwrap_or_else(|| text.into())
        }
        None if node.is_list() => node.read::<Vec<Node>>().unwrap().iter().map(as_json).collect(),
        None => node.entries().iter().map(|(key, value)| (key.text().unwrap(), as_json(value))).collect(),
    }
}

fn faults(schema: &Value, yaml: &str) -> Vec<String> {
    let config = Config::from_schema(schema, Some(Draft::Draft7)).unwrap();
    assert!(config.validate_schema().is_ok());
    let document = as_json(&Node::parse(yaml).unwrap());
    config.validate(&document).err().into_iter().flatten().map(|fault| fault.to_string()).collect()
}

fn yaml_files(folder: &Path) -> Vec<String> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let texts = paths.flat_map(|path| match path.extension() {
        Some(ending) if ending == "yaml" => vec![fs::read_to_string(path).unwrap()],
        _ if path.is_dir() && !path.ends_with("target") && !path.ends_with(".batchline") => yaml_files(&path),
        _ => Vec::new(),
    });
    texts.collect()
}

async fn schemas() -> [Value; 2] {
    let site = Site::new().await;
    [site.cli("schema").await.exits(0).json(), site.cli("schema resources").await.exits(0).json()]
}

#[tokio::test]
async fn every_job_and_resources_file_of_the_project_is_valid() {
    let texts = ["examples", "bench/jobs", "deploy"].map(|folder| yaml_files(&project_file(folder))).concat();
    for (key, schema) in ["job:", "resources:"].into_iter().zip(schemas().await) {
        let ours: Vec<_> =
            texts.iter().filter(|text| text.lines().any(|line| line.starts_with(key))).collect();
        assert!(ours.len() >= 3);
        for text in ours {
            assert_eq!(faults(&schema, text), [""; 0], "{text}");
        }
    }
}

#[tokio::test]
async fn each_mistake_is_found() {
    const JOB: &str = "job: a
params: { day: { type: date } }
steps:
  - name: load
    read: { csv: { path: in.csv, columns: { n: integer, d: { type: date, format: '%d' } } } }
    process: [{ drop: n }, { lookup: { table: t, match: { a: b }, take: c, not_found: keep } }]
    write: { postgres: { table: t, upsert: id } }
    skip: { limit: unlimited }
  - { name: tidy, sql: { run: x }, after: load }";
    const RESOURCES: &str = "resources:
  shop: { postgres: { url: x }, limit: { rows: 5/s }, slow_down_when: [{ replica_lag: 5s }] }";
    let in_job =
        "params type: date read csv path integer format drop lookup take keep upsert unlimited run after";
    let in_resources = "resources postgres url limit rows 5/s replica_lag";
    for (schema, (text, words)) in schemas().await.iter().zip([(JOB, in_job), (RESOURCES, in_resources)]) {
        assert_eq!(faults(schema, text), [""; 0]);
        for word in words.split(' ') {
            assert!(!faults(schema, &text.replacen(word, &format!("x{word}"), 1)).is_empty(), "{word}");
        }
    }
}

#[tokio::test]
async fn every_option_has_a_description_and_every_reference_a_definition() {
    fn visit(root: &Value, schema: &Value) {
        if let Some(target) = schema["$ref"].as_str() {
            assert!(root.pointer(&target[1..]).is_some(), "{target}");
        }
        let is_choice_of_kind = schema.get("maxProperties").or(schema.get("oneOf")).is_some();
        for (key, option) in
            schema["properties"].as_object().filter(|_| !is_choice_of_kind).into_iter().flatten()
        {
            assert!(option["description"].is_string(), "{key}: {option}");
        }
        let values = schema.as_object().into_iter().flat_map(|it| it.values());
        values.chain(schema.as_array().into_iter().flatten()).for_each(|inner| visit(root, inner));
    }
    schemas().await.iter().for_each(|schema| visit(schema, schema));
}

#[tokio::test]
async fn completions_and_examples_use_the_name_of_the_program() {
    let site = Site::new().await;
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_batchline"), site.path("shop-jobs")).unwrap();
    let mut bash = Command::new("bash");
    let script = r#"./shop-jobs run --help; source <(./shop-jobs completions bash)
        function=$(complete -p shop-jobs | grep -o ' _[a-z_]*')
        COMP_WORDS=(shop-jobs init --cre) COMP_CWORD=2; $function shop-jobs --cre init; echo "offers ${COMPREPLY[*]}""#;
    bash.args(["-c", script]).current_dir(site.path(""));
    Output::of(&Process::spawn(bash))
        .await
        .exits(0)
        .says("  shop-jobs run settle.yaml")
        .says("offers --create");
}

//! `schema`: JSON Schema for editors, from the options of the components on offer.

use batchline_api::{Registry, Result, schema::one_of_kinds};
use clap::{Args, ValueEnum};
use schemars::{
    Schema, SchemaGenerator, generate::SchemaSettings, json_schema, transform::transform_subschemas,
};
use serde_json::{Map, Value, json};

use crate::{client::print, engine, exit::Exit};

#[derive(Args)]
pub struct SchemaArgs {
    /// Which file to describe
    #[arg(default_value = "job")]
    file: File,
}

#[derive(Clone, Copy, ValueEnum)]
enum File {
    /// A job file
    Job,
    /// batchline.yaml
    Resources,
}

pub fn run(arguments: &SchemaArgs, registry: &Registry) -> Result<Exit> {
    // Editors know draft 7 best. There, a description beside a reference would not be shown.
    let settings = SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
    let meta_schema = json!(settings.meta_schema);
    let generator = &mut settings.into_generator();
    let (title, mut schema) = match arguments.file {
        File::Job => ("Batchline job", job(registry, generator)),
        File::Resources => (
            "Batchline resources",
            engine::resources(None)?.schema::<batchline_connectors::schema::Probe>(generator),
        ),
    };
    allow_short_forms(&mut schema);
    schema.insert("$schema".to_owned(), meta_schema);
    schema.insert("title".to_owned(), title.into());
    print(&format!("{:#}\n", json!(schema))).map(|()| Exit::Success)
}

fn job(registry: &Registry, generator: &mut SchemaGenerator) -> Schema {
    let mut definitions = Map::new();
    let mut define = |name: String, schema: Schema| definitions.insert(name, schema.into());
    define("reader".to_owned(), one_of_kinds(registry.readers.schemas(generator)));
    define("processor".to_owned(), one_of_kinds(registry.processors.schemas(generator)));
    define("writer".to_owned(), one_of_kinds(registry.writers.schemas(generator)));
    for (kind, schema) in registry.tasklets.schemas(generator) {
        define(format!("{kind}_tasklet"), schema);
    }
    let mut schema = batchline_model::schema::job(generator);
    schema.insert("definitions".to_owned(), definitions.into());
    schema
}

/// What the parser takes everywhere: a number for text, nothing for an empty mapping or list, and one item for a
/// list of one.
fn allow_short_forms(schema: &mut Schema) {
    transform_subschemas(&mut allow_short_forms, schema);
    let mut types: Vec<Value> = match schema.get("type") {
        Some(Value::Array(types)) => types.clone(),
        Some(only) => vec![only.clone()],
        None => return,
    };
    let lacks = |keys: &[&str]| keys.iter().all(|key| schema.get(*key).is_none());
    let more = match types.first().and_then(Value::as_str) {
        Some("string") if lacks(&["enum", "const", "pattern"]) => Some("number"),
        Some("object") if lacks(&["required", "minProperties", "oneOf"]) => Some("null"),
        Some("array") => Some("null"),
        _ => None,
    };
    types.extend(more.map(Value::from).filter(|more| !types.contains(more)));
    schema.insert("type".to_owned(), types.into());
    if let Some(item) = schema.get("items").cloned() {
        let description = schema.remove("description");
        *schema = json_schema!({ "anyOf": [schema.clone(), item] });
        schema.ensure_object().extend(description.map(|text| ("description".to_owned(), text)));
    }
}

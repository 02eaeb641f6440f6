//! The manual's YAML: whole jobs, parts of jobs, and resources.

use batchline_model::Node;
use batchline_testkit::{Mongo, S3};
use parquet::arrow::ArrowWriter;

use super::{Block, blocks, world::World};

const READ: &str = "read: { csv: { path: payments-2026-01-01.csv, columns: { amount: 'numeric(12,2)', \
                    quantity: integer, store_id: integer, cost: numeric } } }\n";
const PARAMS: &str = "params:\n  day: { type: date }\n  since: { type: date, default: 2026-01-01 }\n";
/// The resources that examples use by name, and their kinds.
const NAMED: [(&str, &str); 11] = [
    ("shop", "postgres"),
    ("inbox", "files"),
    ("outbox", "files"),
    ("crm", "http"),
    ("chat", "http"),
    ("shop-a", "http"),
    ("shop-b", "http"),
    ("live", "mongodb"),
    ("archive", "mongodb"),
    ("reporter", "command"),
    ("scorer", "command"),
];

fn indent(text: &str, by: &str) -> String {
    text.lines().map(|line| format!("{by}{line}\n")).collect()
}

/// Puts the least that is needed around a part of a job.
fn whole_job(text: &str) -> String {
    let node = Node::parse(text).unwrap();
    let has = |key| node.get(key).is_some();
    let unless = |key, usual| if has(key) { "" } else { usual };
    let is_tasklet = ["sql", "files", "http", "command", "custom"].into_iter().any(has);
    let rest = if has("job") {
        return text.to_owned();
    } else if node.is_list() {
        format!("steps:\n{text}")
    } else if ["steps", "params", "schedule"].into_iter().any(has) {
        format!("{text}{}", unless("steps", "steps: [{ name: s, sql: { run: SELECT 1 AS one } }]\n"))
    } else if is_tasklet {
        format!("steps:\n  - name: s\n{}", indent(text, "    "))
    } else {
        // The input has a column with the name of the parameter.
        let process = if text.contains(":day") { unless("process", "process: [drop: day]\n") } else { "" };
        let step =
            [unless("read", READ), process, text, unless("write", "write: { discard: {} }\n")].concat();
        format!("steps:\n  - name: s\n{}", indent(&step, "    "))
    };
    format!("job: example\n{}{rest}", unless("params", PARAMS))
}

async fn resources_for(world: &mut World, job: &str) -> String {
    let words: Vec<_> = job.split(|c: char| !c.is_alphanumeric() && !"-:".contains(c)).collect();
    let is_used = |name: &str| {
        let uses = job.split("use: ").skip(1).map(|rest| rest.split(['\n', '}']).next().unwrap());
        uses.flat_map(|names| names.split([' ', ',', '[', ']'])).any(|word| word == name)
    };
    let mut named: Vec<_> = NAMED.into_iter().filter(|(name, _)| is_used(name)).collect();
    for kind in ["mongodb", "command"] {
        if words.contains(&&*format!("{kind}:")) && named.iter().all(|(_, other)| *other != kind) {
            named.extend(NAMED.into_iter().rfind(|(_, other)| *other == kind));
        }
    }
    let mut text = "resources:\n".to_owned();
    for (name, kind) in named {
        text += &format!("  {name}: {}\n", world.resource(name, kind).await);
    }
    text
}

/// A job with a step that goes through each of these resources.
fn job_using(resources: &Node) -> String {
    let step = |(name, resource): &(Node, Node)| {
        let name = name.text().unwrap();
        let write = |writer: &str, options: &str| {
            format!(
                "read: {{ range: {{ from: 1, to: 3 }} }}, write: {{ {writer}: {{ use: {name}, {options} }} }}"
            )
        };
        let work = match ["postgres", "files", "http", "mongodb"].map(|kind| resource.get(kind).is_some()) {
            [true, ..] => format!("sql: {{ use: {name}, run: SELECT 1 AS one }}"),
            [_, true, ..] => write("csv", &format!("path: {name}.csv")),
            [_, _, true, _] => write("http", "path: /numbers"),
            [.., true] => write("mongodb", "collection: numbers"),
            _ => format!("{}, process: [{SCORE}], write: {{ discard: {{}} }}", READ.trim())
                .replace("NAME", name),
        };
        format!("  - {{ name: {name}, {work} }}\n")
    };
    format!("job: example\nsteps:\n{}", resources.entries().iter().map(step).collect::<String>())
}

const SCORE: &str = "{ command: { use: NAME, set: { risk: numeric } } }";

fn on_loopback(world: &World, resources: &str) -> String {
    let mut text = resources.replace("https://crm.example.com", world.api.url());
    if text.contains("s3://") {
        text =
            text.replace("https://s3.example.com:9000", &format!("http://127.0.0.1:{}", S3::shared().port()));
        for bucket in ["acme-data", "batch"] {
            text = text.replace(&format!("s3://{bucket}/"), &format!("s3://{}/manual-{bucket}/", S3::BUCKET));
        }
    }
    assert!(!text.contains("https://"), "an address outside this machine is left in {text}");
    text
}

fn write_parquet(world: &World) {
    let numbers = || std::sync::Arc::new(arrow_array::Int64Array::from(vec![1, 2])) as arrow_array::ArrayRef;
    let batch = arrow_array::RecordBatch::try_from_iter([("id", numbers()), ("amount", numbers())]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    world.site.write("events-1.parquet", writer.into_inner().unwrap());
}

#[tokio::test]
async fn every_yaml_example_runs() {
    let (mut world, mut wrong) = (World::new().await, Vec::new());
    for Block { place, text, .. } in blocks("yaml") {
        if text.contains("mongodb:") && Mongo::is_missing() || text.contains("s3://") && S3::is_missing() {
            continue;
        }
        world.reset().await;
        write_parquet(&world);
        let (job, resources) = match Node::parse(&text).unwrap().get("resources") {
            Some(resources) => (job_using(resources), on_loopback(&world, &text)),
            None => {
                // Waiting is tested elsewhere.
                let job = whole_job(&text).replace("stable_for: 30s", "stable_for: 30ms");
                let resources = resources_for(&mut world, &job).await;
                (job, resources)
            }
        };
        let output = world.run(&job, &resources).await;
        let steps = output.json()["steps"].as_array().cloned().unwrap_or_default();
        let moves_no_row = job.contains("read:") && steps.iter().all(|step| step["written"] == 0);
        if output.code != Some(0) || moves_no_row {
            wrong.push(format!("{place}\n{job}{resources}{}", output.stderr));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

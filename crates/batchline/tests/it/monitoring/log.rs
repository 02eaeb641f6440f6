use std::{collections::BTreeSet, fs};

use batchline_testkit::{Process, Rabbit, free_port};
use serde_json::Value;

use super::{manual, write_job, write_resources};
use crate::support::{Output, Site, csv, project_file};

/// The event's name, and all of its line.
fn parse<'a>(format: &str, line: &'a str) -> (String, &'a str) {
    let name = match format {
        "json" => serde_json::from_str::<Value>(line).unwrap()["event"].as_str().unwrap().to_owned(),
        _ => line.split_once("event=\"").and_then(|(_, rest)| rest.split('"').next()).unwrap().to_owned(),
    };
    (name, line)
}

async fn the_log_alone_explains_a_failed_run(format: &str) {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (n integer CONSTRAINT positive CHECK (n > 0))").await;
    write_resources(&site, "");
    let write = |name: &str, row, value: &str| {
        site.write(name, csv("n", 50, |n| if n == row { value.to_owned() } else { n.to_string() }));
    };
    for (name, row, value) in [("a.csv", 0, ""), ("b.csv", 17, "many"), ("c.csv", 0, ""), ("d.csv", 42, "-1")]
    {
        write(name, row, value);
    }
    write_job(&site, "*.csv", "chunk: 10");
    let amqp_url = tokio::task::spawn_blocking(|| Rabbit::shared().vhost()).await.unwrap();
    let listen = format!("127.0.0.1:{}", free_port());
    let spawn = |arguments: &str| {
        let mut command = site.command(arguments);
        command.env("BATCHLINE_COORDINATOR", format!("http://{listen}"));
        Process::spawn(command.env("BATCHLINE_AMQP_URL", &amqp_url))
    };
    let coordinator = spawn(&format!("coordinator --listen {listen} --log-format {format}"));
    coordinator.wait_for_log("coordinator.started").await;
    let worker = spawn("worker");
    Output::of(&spawn("submit load.yaml")).await.exits(1);
    coordinator.wait_for_log("once that is mended").await;

    let log = coordinator.stderr();
    let lines: Vec<_> = log.lines().map(|line| parse(format, line)).collect();
    let named = |name: &str| -> Vec<&str> { lines.iter().filter(|it| it.0 == name).map(|it| it.1).collect() };
    let field = |name, value: &str| match format {
        "json" => format!("\"{name}\":\"{value}"),
        _ => format!("{name}=\"{value}"),
    };
    assert_eq!(named("task.failed").len(), 2, "{log}");
    for (file, row, why) in [("b.csv", "b.csv line 18", "many"), ("d.csv", "d.csv line 43", "positive")] {
        let (job, step, partition) = (field("job", "load"), field("step", "load"), field("partition", file));
        let facts =
            [row, why, &job, &step, &partition, &field("chunk", file), &format!("/{}\"", worker.pid())];
        let has_all = |line: &&str| facts.iter().all(|fact| line.contains(fact));
        assert!(named("task.failed").iter().any(has_all), "no line has {facts:?} in\n{log}");
        assert!(named("step.failed")[0].contains(row), "{log}");
    }

    // The commands work as they are printed.
    let quoted = named("execution.failed")[0].split('`').filter_map(|text| text.strip_prefix("batchline "));
    let commands: Vec<_> = quoted.collect();
    let [.., show, resume] = commands[..] else { panic!("{log}") };
    Output::of(&spawn(show)).await.exits(0).says("b.csv line 18").says("d.csv line 43");
    write("b.csv", 0, "");
    write("d.csv", 0, "");
    Output::of(&spawn(resume)).await.exits(0);
    assert_eq!(site.row("SELECT count(*), sum(n) FROM t").await, "200|5100");

    // A plain restart would run the same wrong job file.
    site.write("load.yaml", fs::read_to_string(site.path("load.yaml")).unwrap().replace("path:", "pth:"));
    Output::of(&spawn("submit load.yaml --again")).await.exits(2);
    coordinator.wait_for_log("`batchline restart 3 --with FILE`").await;
}

#[tokio::test]
async fn the_text_log_alone_explains_a_failed_run() {
    the_log_alone_explains_a_failed_run("text").await;
}

#[tokio::test]
async fn the_json_log_alone_explains_a_failed_run() {
    the_log_alone_explains_a_failed_run("json").await;
}

fn is_event_name(text: &str) -> bool {
    let is_word =
        |word: &str| !word.is_empty() && word.chars().all(|it| it.is_ascii_lowercase() || it == '_');
    text.split_once('.').is_some_and(|(subject, verb)| is_word(subject) && is_word(verb))
}

#[test]
fn the_manual_lists_exactly_the_events_that_are_logged() {
    let (mut logged, mut quoted) = (BTreeSet::new(), Vec::new());
    for folder in ["coordinator", "worker", "crates/*"] {
        for path in glob::glob(project_file(&format!("{folder}/src/**/*.rs")).to_str().unwrap()).unwrap() {
            let source: String = fs::read_to_string(path.unwrap()).unwrap().split_whitespace().collect();
            let pieces: Vec<_> = source.split('"').collect();
            for pair in pieces.windows(2).filter(|pair| is_event_name(pair[1])) {
                if ["Event::info(", "Event::warn(", "Event::error(", "event="]
                    .iter()
                    .any(|it| pair[0].ends_with(it))
                {
                    logged.insert(pair[1].to_owned());
                } else if folder == "coordinator" && !pair[1].ends_with(".html") {
                    quoted.push(pair[1].to_owned());
                }
            }
        }
    }
    // Some names reach the log through a variable. They are known by their subjects.
    quoted.retain(|name| logged.iter().any(|known| known.split('.').next() == name.split('.').next()));
    logged.extend(quoted);
    let manual = manual();
    let rows = manual.split_once("## The log").unwrap().1.lines().filter_map(|line| line.split('|').nth(1));
    let listed: BTreeSet<_> =
        rows.flat_map(|cell| cell.split('`')).filter(|it| is_event_name(it)).map(str::to_owned).collect();
    assert_eq!((&logged - &listed, &listed - &logged), Default::default(), "not listed, and never logged");
}

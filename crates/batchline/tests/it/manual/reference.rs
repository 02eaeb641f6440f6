//! The manual against what the program says of itself, in `--help` and `batchline schema`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    process::Command,
    sync::LazyLock,
};

use serde_json::Value;

use super::{all_blocks, pages, prose};
use crate::support::project_file;

fn batchline(arguments: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_batchline"));
    let output = command.args(arguments.split_whitespace()).output().unwrap();
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// By command, as `schedule add`. The program's own is under the empty name.
static HELP: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let (mut all, mut to_ask) = (BTreeMap::new(), vec![String::new()]);
    while let Some(command) = to_ask.pop() {
        let help = batchline(&format!("help {command}"));
        let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
        let names = listed.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help");
        to_ask.extend(names.map(|name| format!("{command} {name}").trim().to_owned()));
        all.insert(command, help);
    }
    assert!(all.contains_key("schedule add"), "the help is not understood: {:?}", all.keys());
    all
});

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && !"-_".contains(c)).filter(|word| !word.is_empty())
}

fn flags(text: &str) -> impl Iterator<Item = &str> {
    words(text).filter(|word| word.starts_with("--") && word.len() > 2)
}

/// Leaves out those that a description or an example only mentions.
fn offered(help: &str) -> impl Iterator<Item = &str> {
    help.lines().filter(|line| line.trim_start().starts_with('-')).filter_map(|line| flags(line).next())
}

fn spans(text: &str) -> Vec<String> {
    text.split('`').skip(1).step_by(2).map(str::to_owned).collect()
}

/// What a page has between backticks, and the lines of its blocks in this language.
fn code(page: &str, language: &str) -> Vec<String> {
    let mut code = spans(&prose(page));
    for block in all_blocks().iter().filter(|it| it.place.starts_with(page) && it.language == language) {
        code.extend(block.text.lines().map(str::to_owned));
    }
    code
}

fn all_commands_and_spans() -> Vec<(String, String)> {
    let of_page = |page: String| code(&page, "sh").into_iter().map(move |code| (page.clone(), code));
    pages().into_iter().flat_map(of_page).collect()
}

/// The longest name of a command with which these words begin.
fn command_of(line: &str) -> Option<&'static String> {
    HELP.keys().rfind(|name| format!("{line} ").starts_with(&format!("{name} ")) && !name.is_empty())
}

#[test]
fn the_table_of_commands_has_each_command_and_no_other() {
    let page = prose("docs/commands.md");
    let rows = page.lines().skip_while(|line| !line.starts_with("| Command |"));
    let first_cells = rows.take_while(|row| !row.is_empty()).filter_map(|row| row.split(" | ").next());
    let mut listed = BTreeSet::from([String::new()]);
    for usage in first_cells.flat_map(spans).filter(|usage| !usage.starts_with('-')) {
        let (first, rest) = usage.split_once(' ').unwrap_or((&usage, ""));
        listed.insert(first.to_owned());
        if HELP.keys().any(|name| name.starts_with(&format!("{first} "))) {
            let choices = rest.split(' ').next().unwrap().split("\\|");
            listed.extend(choices.map(|choice| format!("{first} {choice}")));
        }
    }
    assert_eq!(listed, HELP.keys().cloned().collect());
}

#[test]
fn every_flag_is_in_the_manual() {
    let code = all_commands_and_spans();
    let named: BTreeSet<_> = code.iter().flat_map(|(_, code)| flags(code)).collect();
    let all: BTreeSet<_> = HELP.values().flat_map(|help| offered(help)).collect();
    assert!(all.contains("--skip-limit") && all.contains("--param"), "the help is not understood: {all:?}");
    assert_eq!(Vec::from_iter(all.difference(&named)), [&""; 0]);
}

/// What `code` names and the program lacks. Other programs' command lines are passed over.
fn unknown_in(code: &str) -> Vec<&str> {
    let arguments = code.strip_prefix("batchline ");
    let line = arguments.unwrap_or(code);
    let helps = match command_of(line) {
        Some(command) => vec![&HELP[command]],
        None if line.starts_with("--") || line.starts_with("COMMAND") => HELP.values().collect(),
        None => return Vec::from_iter(arguments),
    };
    flags(line).filter(|flag| !helps.iter().any(|help| offered(help).any(|it| it == *flag))).collect()
}

#[test]
fn every_command_and_flag_in_the_manual_exists() {
    assert_eq!(unknown_in("batchline restart 7 --force --detach"), ["--detach"]);
    assert_eq!(unknown_in("--skip-limits N"), ["--skip-limits"]);
    assert_eq!(unknown_in("batchline resume 7"), ["resume 7"]);
    let mut wrong = all_commands_and_spans();
    wrong.retain(|(_, code)| !unknown_in(code).is_empty());
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn every_variable_in_the_manual_exists() {
    let faults = fs::read_to_string(project_file("worker/src/faults.rs")).unwrap();
    let known: BTreeSet<_> = HELP.values().chain([&faults]).flat_map(|text| words(text)).collect();
    for (page, code) in all_commands_and_spans() {
        for name in words(&code).filter(|word| word.starts_with("BATCHLINE_")) {
            let is_prefix = name.ends_with('_') && known.iter().any(|it| it.starts_with(name));
            assert!(is_prefix || known.contains(name), "{page} names {name}");
        }
    }
}

#[test]
fn every_make_target_in_the_manual_exists() {
    let makefile = fs::read_to_string(project_file("Makefile")).unwrap();
    for (page, code) in all_commands_and_spans() {
        if let Some(target) = code.strip_prefix("make ").and_then(|rest| words(rest).next()) {
            assert!(makefile.contains(&format!("\n{target}:")), "{page} names `make {target}`");
        }
    }
}

/// The keys of each mapping that a schema describes.
fn mappings(schema: &Value) -> BTreeSet<Vec<&str>> {
    let within: Vec<_> = match schema {
        Value::Object(fields) => fields.values().collect(),
        Value::Array(items) => items.iter().collect(),
        _ => Vec::new(),
    };
    let own = schema["properties"].as_object().map(|keys| keys.keys().map(String::as_str).collect());
    within.into_iter().flat_map(mappings).chain(own).collect()
}

/// Together, since a word such as `path` or `limit` is on some page whatever it is a key of.
#[test]
fn the_keys_of_each_mapping_are_together_on_a_page() {
    let texts: Vec<_> = pages().iter().map(|page| code(page, "yaml").join(" ")).collect();
    let named: Vec<BTreeSet<_>> = texts.iter().map(|text| words(text).collect()).collect();
    for (file, a_key) in [("job", "stable_for"), ("resources", "reply_limit")] {
        let schema = serde_json::from_str(&batchline(&format!("schema {file}"))).unwrap();
        let mut mappings = mappings(&schema);
        assert!(mappings.iter().any(|keys| keys.contains(&a_key)), "the schema is not understood");
        mappings.retain(|keys| !named.iter().any(|page| keys.iter().all(|key| page.contains(key))));
        assert!(mappings.is_empty(), "no page has all of {mappings:?}");
    }
}

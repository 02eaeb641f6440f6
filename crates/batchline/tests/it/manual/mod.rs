//! Every example in the README and the manual is run, as it is printed but for its addresses. Their links,
//! commands and keys are held against the project.

mod jobs;
mod links;
mod program;
mod reference;
mod shell;
mod world;

use std::fs;

use crate::support::project_file;

struct Block {
    /// As `docs/jobs.md:6`.
    place: String,
    language: String,
    text: String,
}

fn pages() -> Vec<String> {
    let names = fs::read_dir(project_file("docs")).unwrap().map(|entry| entry.unwrap().file_name());
    let mut pages: Vec<_> = names.map(|name| format!("docs/{}", name.display())).collect();
    pages.retain(|page| page.ends_with(".md"));
    pages.extend(["README.md", "CONTRIBUTING.md", "CHANGELOG.md"].map(str::to_owned));
    pages.sort();
    pages
}

/// A page without its blocks of code.
fn prose(page: &str) -> String {
    fs::read_to_string(project_file(page)).unwrap().split("```").step_by(2).collect()
}

fn all_blocks() -> Vec<Block> {
    let mut blocks = Vec::new();
    for page in pages() {
        let text = fs::read_to_string(project_file(&page)).unwrap();
        let mut lines = (1..).zip(text.lines());
        while let Some((number, fence)) = lines.find(|(_, line)| line.trim_start().starts_with("```")) {
            let body = lines.by_ref().map(|(_, line)| line).take_while(|line| line.trim() != "```");
            let body: Vec<_> = body.collect();
            let margin = body.first().map_or(0, |line| line.len() - line.trim_start().len());
            blocks.push(Block {
                place: format!("{page}:{number}"),
                language: fence.trim().trim_matches('`').to_owned(),
                text: body.iter().map(|line| format!("{}\n", line.get(margin..).unwrap_or(""))).collect(),
            });
        }
    }
    blocks
}

/// Its examples need a Kubernetes API server or Compose, and are run by the tests of `deploy`.
const DEPLOYMENT: &str = "docs/kubernetes.md";

fn blocks(language: &str) -> Vec<Block> {
    let is_wanted = |block: &Block| block.language == language && !block.place.starts_with(DEPLOYMENT);
    all_blocks().into_iter().filter(is_wanted).collect()
}

pub fn deployment_examples() -> Vec<String> {
    all_blocks()
        .into_iter()
        .filter(|block| block.place.starts_with(DEPLOYMENT))
        .map(|block| block.text)
        .collect()
}

/// Python is run by the YAML beside it. The last three only show output.
#[test]
fn every_block_is_in_a_language_that_is_run() {
    for Block { place, language, .. } in all_blocks() {
        let language = language.split(',').next().unwrap();
        let known = ["yaml", "sh", "sql", "python", "rust", "text", "json", "csv"];
        assert!(known.contains(&language), "{place} is marked {language:?}");
    }
}

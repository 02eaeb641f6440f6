//! The manual's links.

use std::path::Path;

use super::{pages, prose};
use crate::support::project_file;

/// Those that stay within the project, as `jobs.md#restarts`.
fn links(page: &str) -> Vec<String> {
    let words: String = prose(page).split('`').step_by(2).collect();
    let targets = words.split("](").skip(1).filter_map(|rest| rest.split(')').next());
    targets.filter(|target| !target.contains("://")).map(str::to_owned).collect()
}

/// As GitHub makes them from headings.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in pages() {
        for link in links(&page) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let beside = Path::new(&page).with_file_name(file).display().to_string();
            let target = if file.is_empty() { &page } else { &beside };
            let is_sound = project_file(target).exists()
                && (anchor.is_empty() || anchors(target).iter().any(|it| it == anchor));
            if !is_sound {
                broken.push(format!("{page} links to {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_leads_to_every_page() {
    let (linked, mut left_out) = (links("README.md"), pages());
    left_out.retain(|page| page != "README.md" && !linked.contains(page));
    assert!(left_out.is_empty(), "{left_out:?}");
}

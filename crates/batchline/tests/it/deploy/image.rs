//! What can be known of the Dockerfile without building it.

use std::{path::Path, process::Command};

use tempfile::TempDir;

use super::{example, read, run};
use crate::support::project_file;

/// The rest of the Dockerfile's one line that begins so.
fn instruction(start: &str) -> String {
    let dockerfile = read("deploy/Dockerfile");
    let found: Vec<_> = dockerfile.lines().filter_map(|line| line.strip_prefix(start)).collect();
    let [rest] = found.try_into().unwrap();
    rest.to_owned()
}

#[tokio::test]
async fn the_locked_build_resolves_from_the_context_alone() {
    let (context, ignore) = (TempDir::new().unwrap(), read(".dockerignore"));
    let let_through = ignore.lines().filter_map(|line| line.strip_prefix('!'));
    let mut copy = Command::new("cp");
    copy.args(["-R", "--parents"]).args(let_through).arg(context.path());
    run(copy.current_dir(project_file(""))).await.exits(0);

    // `tree` loads every manifest and holds them to the lock file, as `build` does, but compiles nothing.
    let flags = instruction("RUN cargo build --locked --release ");
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["tree", "--locked", "--offline", "--edges=no-dev", "--prefix=none"]).args(flags.split(' '));
    let tree = run(cargo.current_dir(context.path())).await.exits(0).stdout;
    assert!(tree.starts_with(concat!(env!("CARGO_PKG_NAME"), " v")), "{tree}");
}

#[test]
fn the_image_agrees_with_the_workspace_the_chart_and_compose() {
    let builder = instruction("FROM rust:");
    let (rust, debian) = builder.trim_end_matches(" AS build").split_once('-').unwrap();
    assert_eq!(rust, env!("CARGO_PKG_RUST_VERSION"));
    assert_eq!(instruction("FROM debian:"), format!("{debian}-slim"), "the C library must be the builder's");

    let binary = Path::new(env!("CARGO_BIN_EXE_batchline")).file_name().unwrap().display();
    let built = format!("{}/target/release/{binary}", instruction("WORKDIR "));
    assert_eq!(instruction("COPY --from=build "), format!("{built} /usr/local/bin/{binary}"));
    assert!(instruction("ENTRYPOINT ").ends_with(&format!("\"{binary}\"]")));

    let user = instruction("USER ");
    let (user, group) = user.split_once(':').unwrap();
    assert!(
        read("deploy/chart/values.yaml").contains(&format!("runAsUser: {user}\n  runAsGroup: {group}\n"))
    );

    let version = env!("CARGO_PKG_VERSION");
    assert!(read("deploy/chart/Chart.yaml").contains(&format!("appVersion: {version}\n")));
    assert!(read("deploy/compose.yaml").contains(&format!("image: batchline:{version}\n")));
    assert!(example("docker build").contains(&format!("-t batchline:{version} ")));
}

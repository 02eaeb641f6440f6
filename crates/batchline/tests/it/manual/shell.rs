//! The manual's commands, and its SQL.

use std::{fs, os::unix::fs::symlink, process::Command};

use batchline_testkit::{Process, Rabbit, free_port, is_missing};

use super::{Block, blocks, world::World};
use crate::support::{Cluster, Output, load_job, project_file};

const COORDINATOR: &str = "127.0.0.1:7700";
/// These build the project or run this very test. `make package` tries `cargo install`, and `cargo add`.
const PRELUDE: &str = r#"
    make() { command make --dry-run -C "$PROJECT" "$@" >/dev/null; }
    cargo() { :; }
    trap 'kill $(jobs -p) 2>/dev/null || :' EXIT
"#;

/// Lays out what the commands take for granted, and points them at it.
async fn prepare(world: &World, script: &str) -> String {
    let site = &world.site;
    site.write(
        "settle.yaml",
        &blocks("yaml").into_iter().find(|it| it.place.starts_with("README")).unwrap().text,
    );
    for folder in ["examples", "deploy", "bin"] {
        let target =
            if folder == "bin" { env!("CARGO_BIN_EXE_batchline").into() } else { project_file(folder) };
        symlink(if folder == "bin" { target.parent().unwrap() } else { &target }, site.path(folder)).unwrap();
    }
    if script.contains(" init ") {
        fs::copy(site.path("payments-2026-01-01.csv"), site.path("payments.csv")).unwrap();
        site.sql("DROP TABLE payments").await;
    }
    if script.contains("--each") {
        for day in ["02", "03"] {
            let name = format!("payments-2026-01-{day}.csv");
            fs::copy(site.path("payments-2026-01-01.csv"), site.path(&name)).unwrap();
        }
    }
    let mut script = script.to_owned();
    if script.contains(" 7 ") || script.contains(" limit") {
        site.write("batchline.yaml", "resources: { shop: { postgres: { url: '${SHOP_URL}' } } }");
        site.write("in.csv", "n\n1\ntwo\n");
        site.write("load.yaml", load_job(&["skip: { limit: 1 }"]));
        site.sql("CREATE TABLE t (n integer)").await;
        let run = Process::spawn(site.command("run load.yaml --again --json").env("SHOP_URL", &site.url));
        script = script.replace(" 7 ", &format!(" {} ", Output::of(&run).await.exits(0).json()["execution"]));
    }
    if script.contains("amqp://") {
        let vhost = tokio::task::spawn_blocking(|| Rabbit::shared().vhost()).await.unwrap();
        script = script.replace("amqp://user:password@broker/batchline", &vhost);
        script = script.replace(COORDINATOR, &format!("127.0.0.1:{}", free_port()));
    }
    let port = free_port();
    let script = script
        .replace("postgres://localhost/shop", &format!("'{}'", site.url))
        .replace("postgres://user:password@db/jobs", &format!("'{}'", site.url))
        .replace("127.0.0.1:7701", &format!("127.0.0.1:{}", free_port()))
        .replace("127.0.0.1:8750", &format!("127.0.0.1:{port}"))
        .replace("mock_api.py", &format!("mock_api.py --port {port} --pages 3 --latency 1"));
    script.lines().map(in_background_if_a_server).collect()
}

/// Each has a terminal of its own in the manual.
fn in_background_if_a_server(line: &str) -> String {
    match line.split(' ').take(2).collect::<Vec<_>>()[..] {
        ["batchline", server @ ("coordinator" | "worker")] => {
            format!(
                "{line} 2>{server}.log &\nuntil grep -qs {server}.started {server}.log; do kill -0 $!; sleep 0.05; done\n"
            )
        }
        _ => format!("{line}\n"),
    }
}

async fn run(world: &World, script: &str) -> Output {
    let model = world.site.command("");
    let mut bash = Command::new("bash");
    bash.args(["-eo", "pipefail", "-c", &format!("{PRELUDE}\n{script}")]).current_dir(world.site.path(""));
    for (name, value) in model.get_envs() {
        match value {
            Some(value) => bash.env(name, value),
            None => bash.env_remove(name),
        };
    }
    let path = format!("{}:{}", world.site.path("bin").display(), std::env::var("PATH").unwrap());
    bash.env("PATH", path).env("PROJECT", project_file(""));
    if let Some((_, rest)) =
        script.split_once("--coordinator http://").filter(|_| script.contains("batchline coordinator"))
    {
        bash.env("BATCHLINE_LISTEN", rest.split_whitespace().next().unwrap());
    }
    world.furnish(&mut bash, script);
    Output::of(&Process::spawn(bash)).await
}

#[tokio::test]
async fn every_shell_example_runs() {
    let mut wrong = Vec::new();
    for Block { place, text, .. } in blocks("sh") {
        if text.contains("grpcurl") && is_missing("grpcurl") {
            continue;
        }
        let mut world = World::new().await;
        world.reset().await;
        let script = prepare(&world, &text).await;
        let output = if script.contains(COORDINATOR) {
            let cluster = Cluster::start(&world.site).await;
            let _worker = cluster.worker("").await;
            run(&world, &script.replace(COORDINATOR, cluster.address.trim_start_matches("http://"))).await
        } else {
            run(&world, &script).await
        };
        if output.code != Some(0) {
            wrong.push(format!("{place}\n{script}{}{}", output.stdout, output.stderr));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn every_sql_example_runs() {
    let site = World::new().await.site;
    for Block { text, .. } in blocks("sql") {
        site.sql(&format!("BEGIN; CREATE ROLE loader; {text}; ROLLBACK")).await;
    }
}

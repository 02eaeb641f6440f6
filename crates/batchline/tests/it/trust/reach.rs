//! A submitted job reaches its named resources and nothing else.

use std::{fs, os::unix::fs::symlink};

use batchline_testkit::{MockApi, Reply};
use futures::{StreamExt, stream};

use super::*;

const READ: &str = "read: { csv: { path: in.csv } }";
const DISCARD: &str = "write: { discard: {} }";

/// Each case is a step, the flags of its `submit`, and words of its refusal.
async fn assert_refused(cluster: &Guarded, cases: impl IntoIterator<Item = (String, &str, &str)>) {
    let each = stream::iter(cases).for_each_concurrent(8, async |(step, flags, words)| {
        let output = cluster.submit_step(&step, flags).await;
        assert!(matches!(output.code, Some(1 | 2)) && output.stderr.contains(words), "{step}: {output:?}");
        assert!(!output.stderr.contains(PLANTED), "{output:?}");
    });
    each.await;
}

#[tokio::test]
async fn no_path_leaves_its_root() {
    let cluster = Guarded::start().await;
    let (site, _worker) = (&cluster.site, cluster.worker());
    site.write("outside/private.csv", "n\n7\n");
    symlink("../outside", site.path("inbox/door")).unwrap();
    symlink("../outside/private.csv", site.path("inbox/link.csv")).unwrap();
    let absolute = site.path("outside/private.csv").display().to_string();
    let ways = [
        ("../outside/private.csv", "", "leaves its folder"),
        (&absolute, "", "leaves its folder"),
        ("{name}", "-p name=../outside/private.csv", "not part of a name"),
        ("{name}/outside/private.csv", "-p name=..", "not part of a name"),
        (".{name}/outside/private.csv", "-p name=.", "not part of a name"),
        (".{name}./outside/private.csv", "-p name=", "leaves its folder"),
        ("door/private.csv", "", "by a symbolic link"),
    ];
    let reader = "read: { csv: { path: 'PATH' } }, write: { postgres: { table: t } }";
    for step in [
        reader,
        &format!("{READ}, write: {{ csv: {{ path: 'PATH' }} }}"),
        "files: { delete: 'PATH' }",
        "files: { move: { from: 'PATH', to: taken.csv } }",
        "files: { move: { from: in.csv, to: 'PATH' } }",
    ] {
        assert_refused(&cluster, ways.map(|(path, flags, words)| (step.replace("PATH", path), flags, words)))
            .await;
    }
    let links = ["link.csv", "door/*.csv", "l*.csv"];
    assert_refused(&cluster, links.map(|path| (reader.replace("PATH", path), "", "by a symbolic link")))
        .await;
    assert_eq!(fs::read_dir(site.path("outside")).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(absolute).unwrap(), "n\n7\n");
    cluster.submit_step(&reader.replace("PATH", "{name}.csv"), "-p name=in").await.exits(0);
    assert_eq!(site.row("SELECT sum(n) FROM t").await, "3");
}

#[tokio::test]
async fn no_job_names_its_own_url_variable_or_command() {
    let cluster = Guarded::start().await;
    let [named, other] = [(); 2].map(|()| MockApi::start(|_| Reply::status(404)));
    let (url, host) = (other.url(), other.url().trim_start_matches("http://"));
    let resources = format!(
        "resources:
  shop: {{ postgres: {{ url: '${{SHOP_URL}}' }} }}
  inbox: {{ files: {{ root: inbox }} }}
  api: {{ http: {{ url: '{}' }} }}
  tool: {{ command: {{ run: ['true'] }} }}",
        named.url()
    );
    cluster.site.write("batchline.yaml", resources);
    let _worker = cluster.worker();
    let write = |writer: String| format!("{READ}, write: {{ {writer} }}");
    let read = |keys: String| format!("read: {{ csv: {{ {keys} }} }}, {DISCARD}");
    let cases = [
        (format!("http: {{ url: '{url}' }}"), "unknown key `url`"),
        (format!("http: {{ use: '{url}', path: /a }}"), "there is no http resource"),
        (format!("http: {{ path: '{url}/a' }}"), "names a host"),
        (write(format!("postgres: {{ table: t, url: 'postgres://{host}/a' }}")), "unknown key `url`"),
        (
            write(format!("postgres: {{ table: t, use: 'postgres://{host}/a' }}")),
            "there is no postgres resource",
        ),
        (write(format!("mongodb: {{ collection: t, url: 'mongodb://{host}' }}")), "unknown key `url`"),
        (
            write(format!("mongodb: {{ collection: t, use: 'mongodb://{host}' }}")),
            "there is no mongodb resource",
        ),
        (read(format!("path: in.csv, endpoint: '{url}'")), "unknown key `endpoint`"),
        (read("path: in.csv, root: ..".into()), "unknown key `root`"),
        (read("path: 's3://bucket/in.csv'".into()), "s3://bucket/in.csv"),
        (read("path: '${SHOP_URL}'".into()), "SHOP_URL"),
        ("http: { path: /a, query: { q: '${SHOP_URL}' } }".into(), "SHOP_URL"),
        ("command: { run: [touch, made] }".into(), "can only name a command"),
        ("command: { use: tool, env: { A: b } }".into(), "unknown key `env`"),
        ("command: { use: touch }".into(), "there is no command resource"),
    ];
    assert_refused(&cluster, cases.map(|(step, words)| (step, "", words))).await;
    cluster
        .site
        .write("own.yaml", crate::support::load_job(&[]) + "resources: { mine: { files: { root: .. } } }");
    cluster.cli(SUBMITTER, "submit own.yaml").await.exits(2).says("unknown key `resources`");
    assert!(other.requests().is_empty() && !cluster.site.path("made").exists());
    assert!(named.targets().iter().all(|target| !target.contains(PLANTED)));
    cluster.submit_step(&write("postgres: { table: t }".into()), "").await.exits(0);
}

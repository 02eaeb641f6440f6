//! What is wrong gets one clear message, and nothing is lost.

use batchline_testkit::free_port;

use crate::support::{Site, csv, load_job};

async fn site() -> Site {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (id int, amount numeric(8,2))").await;
    site.write("in.csv", "id,amount\n1,2.50\n");
    site
}

#[tokio::test]
async fn a_mistake_is_named_with_its_line_and_mend() {
    let site = site().await;
    let job = load_job(&[]);
    let mistakes = [
        (job.replace("steps:", "stpes:"), 2, "job.yaml line 2: unknown key `stpes`; did you mean `steps`?"),
        (job.replace("{ table: t }", "{ table: t"), 2, "not valid YAML"),
        (job.replace("csv: {", "cvs: {"), 2, "job.yaml line 5: there is no reader `cvs`"),
        (job.replace("path:", "pth:"), 2, "job.yaml line 5: unknown key `pth`; did you mean `path`?"),
        (job.replace("in.csv", "'{dya}.csv'"), 2, "job.yaml line 5: there is no parameter or value `dya`"),
        (
            job.replace("table: t", "use: shop, table: t"),
            2,
            "job.yaml line 7: there is no postgres resource `shop`",
        ),
        (load_job(&["chunk: lots"]), 2, "job.yaml line 8: expected a count, found \"lots\""),
        (load_job(&["process: [filter: md5(id) = 'x']"]), 2, "md5"),
        (load_job(&["process: [filter: amount * 2 > 1]"]), 2, "columns: { amount:"),
        (load_job(&["process: [drop: [amuont]]"]), 2, "did you mean `amount`?"),
        (
            job.replace("in.csv", "im.csv"),
            1,
            "job.yaml line 5: there is no file `im.csv`; did you mean `in.csv`?",
        ),
        (job.replace("table: t", "table: nowhere"), 1, "job.yaml line 7: "),
        (load_job(&["process: [rename: { amount: amout }]"]), 2, "did you mean `amount`?"),
    ];
    for (job, code, message) in mistakes {
        site.write("job.yaml", &job);
        let output = site.cli("run job.yaml --again").await.says(message).exits(code);
        assert_eq!(output.stderr.matches("error").count(), 1, "{}", output.stderr);
    }
    assert_eq!(site.row("SELECT count(*) FROM t").await, "0");
}

#[tokio::test]
async fn an_unreachable_server_is_named_without_its_password() {
    let site = site().await;
    site.write("job.yaml", load_job(&["retry: { attempts: 2, backoff: 10ms }"]));
    let nowhere = format!("127.0.0.1:{}", free_port());
    site.cli("run missing.yaml").await.exits(2).says("cannot read missing.yaml");
    site.write(
        "broken.yaml",
        format!("resources:\n  shop:\n    postgres: {{ url: 'postgres://me:hunter2@{nowhere}/shop' }}"),
    );
    let commands = [
        (format!("submit job.yaml --coordinator http://{nowhere}"), 5),
        (format!("run job.yaml --database-url postgres://me:hunter2@{nowhere}/jobs"), 5),
        (format!("coordinator --amqp-url amqp://me:hunter2@{nowhere}"), 5),
        ("run job.yaml --config broken.yaml".to_owned(), 1),
    ];
    for (command, code) in commands {
        let output = site.cli(&command).await.exits(code).says(&nowhere);
        assert!(!output.stderr.contains("hunter2"), "{}", output.stderr);
    }
}

#[tokio::test]
async fn a_bad_row_fails_the_run_by_place_and_what_was_committed_is_not_repeated() {
    let site = site().await;
    let file = |amount: &str| {
        csv("id,amount", 1000, |id| format!("{id},{}", if id == 567 { amount } else { "1.00" }))
    };
    site.write("in.csv", file("12..5"));
    site.write("job.yaml", load_job(&["chunk: 100"]));
    let failed = site.cli("run job.yaml --json --slots 4").await.exits(1);
    let failed = failed.says("in.csv line 568: column amount: \"12..5\"").says("batchline restart 1");
    let written = failed.counts("load")[2];
    assert!((500..1000).contains(&written));
    assert_eq!(site.row("SELECT count(*) FROM t").await, written.to_string());
    site.cli("run job.yaml").await.exits(1).says("in.csv line 568");

    site.write("in.csv", file("1012.50"));
    let resumed = site.cli("run job.yaml --json").await.exits(0);
    assert_eq!((resumed.counts("load"), &resumed.json()["instance"]), ([1000, 0, 1000, 0], &1.into()));
    assert_eq!(
        site.row("SELECT count(*), count(DISTINCT id), sum(amount) FROM t").await,
        "1000|1000|2011.50"
    );
}

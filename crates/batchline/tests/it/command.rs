//! Commands within whole jobs.

use std::fs;

use batchline_testkit::{Process, eventually};

use crate::support::{Output, Site, csv, load_job, project_file};

/// A site whose job sends `in.csv`, with the numbers from 1 to 30, through a Python script into `t`.
async fn scripted(script: &str, limit: &str, keys: &[&str]) -> Site {
    let site = Site::new().await;
    site.sql("CREATE TABLE t (n int, pid int)").await;
    site.write("in.csv", csv("n", 30, |n| n.to_string()));
    site.write("it.py", format!("import json, os, sys, time\n{script}"));
    site.write(
        "batchline.yaml",
        format!("resources: {{ it: {{ command: {{ run: [python3, it.py] }}, {limit} }} }}"),
    );
    site.write(
        "job.yaml",
        load_job(&[&["process: [{ command: { set: { pid: integer } } }]"], keys].concat()),
    );
    site
}

const LOOP: &str = "for line in sys.stdin: print(json.dumps(json.loads(line) | {'pid': os.getpid()}))\n";

#[tokio::test]
async fn the_example_runs() {
    let site = Site::new().await;
    for file in fs::read_dir(project_file("examples/python")).unwrap().map(Result::unwrap) {
        site.write(&format!("python/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
    let output = site.cli("run python/score.yaml --json").await.exits(0);
    let output =
        output.says("scorer: ready to score\n").says("exactly once").says("may see a row more than once");
    assert_eq!(output.counts("score"), [5, 1, 3, 1]);
    assert_eq!(output.step("report")["totals"]["summary"], "3 scored, 1 refused");
    assert_eq!(
        site.sql("SELECT id, amount, risk, review FROM scored_orders ORDER BY id").await,
        ["1|120.50|0.108|f", "2|4999.99|0.833|t", "5|860.00|0.462|f"]
    );
}

#[tokio::test]
async fn a_crash_names_the_line_of_the_input_and_the_log_is_bounded() {
    let script = "for n in range(5000): print('chatter', file=sys.stderr)
for line in sys.stdin:
  row = json.loads(line)
  print(json.dumps(row | {'pid': 1 // (int(row['n']) - 12)}))";
    let site = scripted(script, "", &[]).await;
    let output = site.cli("run job.yaml").await.exits(1).says("in.csv line 13").says("ZeroDivisionError");
    assert!(output.says("are left out").stderr.lines().count() < 1000);
}

#[tokio::test]
async fn one_process_serves_every_chunk_under_a_limit_of_one_and_ends_in_its_own_time() {
    let script = format!("assert 'BATCHLINE_DATABASE_URL' not in os.environ\n{LOOP}open('ended', 'w')");
    let site = scripted(&script, "limit: { concurrency: 1 }", &["chunk: 3"]).await;
    site.cli("run job.yaml --slots 4").await.exits(0);
    assert_eq!(site.row("SELECT count(*), count(DISTINCT pid) FROM t").await, "30|1");
    assert!(site.path("ended").exists());
}

#[tokio::test]
async fn a_process_ends_when_its_worker_is_killed() {
    let site = scripted(&format!("{LOOP}open('ended', 'w')"), "", &[]).await;
    let job = fs::read_to_string(site.path("job.yaml")).unwrap();
    site.write("job.yaml", job + "  - { name: hold, files: { wait_for: { path: never } } }\n");
    let mut command = site.command("run job.yaml");
    command.env("TMPDIR", site.path(""));
    let run = batchline_testkit::Process::spawn(command);
    site.until("SELECT count(*) = 30 FROM t").await;
    assert!(!site.path("ended").exists());
    run.kill();
    eventually("the script to end", async || site.path("ended").exists().then_some(())).await;
}

#[tokio::test]
async fn a_slow_script_is_told_once_to_take_smaller_chunks() {
    let script = "for line in sys.stdin:
  row = json.loads(line); time.sleep(0.1)
  print(json.dumps(row | ({'_fail': 'enough'} if row['_row'] > 25 else {'pid': 1})))";
    let site = scripted(script, "", &[]).await;
    site.write("in.csv", csv("n", 1000, |n| n.to_string()));
    let output = site.cli("run job.yaml").await.exits(1).says("a chunk of 1000 rows takes");
    assert_eq!(output.stderr.matches("with `chunk: ").count(), 1);
}

#[tokio::test]
async fn check_refuses_a_program_and_its_arguments_in_one_item() {
    let site = scripted(LOOP, "", &[]).await;
    site.write("batchline.yaml", "resources: { it: { command: { run: [python3 it.py] } } }");
    site.cli("check job.yaml").await.exits(2).says("with commas between them");
    std::fs::create_dir(site.path("my scripts")).unwrap();
    std::os::unix::fs::symlink("/bin/sh", site.path("my scripts/it")).unwrap();
    site.write("batchline.yaml", "resources: { it: { command: { run: [my scripts/it] } } }");
    site.cli("check job.yaml").await.exits(0);
}

#[tokio::test]
async fn an_answer_with_nan_is_told_to_give_null() {
    let script = "for line in sys.stdin: print(json.dumps(json.loads(line) | {'pid': float('nan')}))";
    let site = scripted(script, "", &[]).await;
    site.cli("run job.yaml").await.exits(1).says("JSON has no NaN or Infinity (print null");
}

#[tokio::test]
async fn only_true_filters_a_row() {
    let script = "for line in sys.stdin: print(json.dumps(json.loads(line) | {'pid': 1, '_filter': 0}))";
    scripted(script, "", &[]).await.cli("run job.yaml").await.exits(1).says("give true or false");
}

#[tokio::test]
async fn a_tasklet_ends_though_a_process_that_left_its_group_holds_its_output() {
    let script = "if os.fork(): time.sleep(0.2); print('{\"n\": 7}', end='')
else:
  os.setsid()
  while os.path.exists('it.py'): time.sleep(0.05)";
    let site = scripted(script, "", &[]).await;
    site.write("job.yaml", "job: j\nsteps: [{ name: a, command: { set: { n: integer } } }]");
    assert_eq!(site.cli("run job.yaml --json").await.exits(0).step("a")["totals"]["n"], "7");
}

#[tokio::test]
async fn a_variable_is_hidden_where_it_is_part_of_a_value_or_has_several_lines() {
    let site = scripted(
        "sys.exit(os.environ['DSN'].split(':')[1].split('@')[0] + ' ' + os.environ['KEY'] + os.environ['DOOR'])",
        "",
        &[],
    )
    .await;
    let program =
        "run: [python3, it.py], env: { DSN: 'app:${PASSWORD}@db', KEY: '${PEM}', DOOR: 's3cret${PIN}' }";
    site.write("batchline.yaml", format!("resources: {{ it: {{ command: {{ {program} }} }} }}"));
    site.write("job.yaml", "job: j\nsteps: [{ name: a, command: it }]");
    let mut command = site.command("run job.yaml");
    let run =
        Process::spawn(command.env("PASSWORD", "s3cret1").env("PIN", "4").env("PEM", "s3cret2\ns3cret3"));
    let output = Output::of(&run).await.exits(1).says("*** ***");
    assert!(!format!("{output:?}").contains("s3cret"), "{output:?}");
}

#[tokio::test]
async fn a_tasklet_that_has_saved_a_state_is_not_begun_again_for_a_changed_parameter() {
    let script =
        "sys.exit(1) if json.load(sys.stdin)['_state'] else print('{\"_again\": true, \"_state\": 1}')";
    let site = scripted(script, "", &[]).await;
    let params = "params: { note: { type: text, identifying: false } }";
    site.write("job.yaml", format!("job: j\n{params}\nsteps: [{{ name: a, command: it }}]"));
    site.cli("run job.yaml -p note=a").await.exits(1);
    site.cli("run job.yaml -p note=b").await.exits(2).says("a parameter that has changed");
}

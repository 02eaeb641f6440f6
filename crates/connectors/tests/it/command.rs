//! Commands, as real Python processes.

use std::{collections::BTreeSet, fs, sync::Arc, time::Duration};

use arrow_array::{ArrayRef, Int64Array, StringArray};
use batchline_api::{
    Column, Cx, Kind, Progress, Receipt, Resources, Result, Rows, Scope, Sifted, Type, Value, Zone, convert,
    type_of,
};
use batchline_connectors::command::{self, Program};
use batchline_testkit::eventually;
use tempfile::TempDir;

use crate::{assert_mentions, build};

const SET: &str = "{ set: { twice: bigint } }";

struct Script {
    resources: Resources,
    folder: TempDir,
}

/// `more` are further keys of the resource.
fn whole(text: &str, more: &str) -> Script {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("it.py"), format!("import json, os, sys, time\n{text}\n")).unwrap();
    let declared = format!("resources: {{ it: {{ command: {{ run: [python3, it.py], {more} }} }} }}");
    let mut resources = Resources::parse(&declared, &folder.path().join("batchline.yaml")).unwrap();
    resources.offer::<Program>();
    resources.check().unwrap();
    Script { resources, folder }
}

/// The plain loop, which does not flush, with one more line in it.
fn looping(line: &str, more: &str) -> Script {
    let body = ["row = json.loads(line); n = row['n']; row['twice'] = 2 * n", line, "print(json.dumps(row))"];
    whole(&format!("for line in sys.stdin:\n  {}", body.join("\n  ")), more)
}

fn numbers(count: i64) -> Rows {
    let texts = |text: &str| Arc::new(StringArray::from(vec![text; count as usize])) as ArrayRef;
    let columns = [
        (Column::field("n", Type::BigInt), Arc::new(Int64Array::from_iter_values(0..count)) as ArrayRef),
        (Column::field("exact", Type::Numeric), texts("12345678901234567890.1234567890")),
        (Column::field("name", Type::Text), texts("José \"\n\u{2028}")),
    ];
    let origin = (0..count as u32).collect::<Vec<_>>().into();
    Rows::from_columns(origin, columns.map(|(field, array)| (Arc::new(field), array))).unwrap()
}

fn cx() -> Cx {
    let values = [("day".to_owned(), Value::text("'; $(x) \""))].into();
    Cx { skip_limit: 1000, ..Cx::detached(Scope { values, ..Scope::default() }) }
}

fn column(rows: &Rows, name: &str) -> Vec<String> {
    let (field, array) = rows.columns().find(|(field, _)| field.name() == name).unwrap();
    let texts = convert::to_text(&Column { ty: type_of(&field).unwrap(), array }, &Zone::default());
    texts.iter().map(|text| text.unwrap_or("null").to_owned()).collect()
}

impl Script {
    async fn process(&self, options: &str, count: i64) -> Result<Sifted> {
        build(command::processor, &self.resources, options)?.process(&cx(), numbers(count)).await
    }

    async fn call(&self, options: &str) -> Result<Receipt> {
        build(command::tasklet, &self.resources, options)?.call(&cx(), 0, None).await
    }

    /// Row 7 alone is bad, and every other has its own answer.
    async fn blames_seven(&self, parts: &[&str]) {
        let Sifted { rows, bad } = self.process(SET, 40).await.unwrap();
        assert_eq!(Vec::from_iter(bad.iter().map(|row| row.origin)), [7], "{bad:?}");
        assert_mentions(&bad[0].reason, parts);
        let due = (0..40).filter(|n| *n != 7).map(|n| (2 * n).to_string());
        assert_eq!(column(&rows, "twice"), Vec::from_iter(due));
    }

    async fn fails(&self, kind: Kind, parts: &[&str]) {
        let failure = self.process(SET, 40).await.unwrap_err();
        assert_eq!(failure.kind, kind, "{failure}");
        assert_mentions(failure, parts);
    }

    async fn pids(&self) -> BTreeSet<String> {
        column(&self.process(SET, 3).await.unwrap().rows, "twice").into_iter().collect()
    }
}

async fn until_gone(pid: &str) {
    let is_gone = || {
        let listed = std::process::Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap();
        matches!(listed.stdout.trim_ascii().first(), None | Some(b'Z'))
    };
    eventually("a process to end", async || is_gone().then_some(())).await;
}

#[tokio::test]
async fn the_plain_loop_sets_columns_and_the_others_keep_their_digits() {
    let script = looping("", "");
    let rows = script.process(SET, 5000).await.unwrap().rows;
    assert_eq!(column(&rows, "twice"), Vec::from_iter((0..5000).map(|n| (2 * n).to_string())));
    assert_eq!(rows.batch.columns()[..3], *numbers(5000).batch.columns());
    assert_eq!(script.process(SET, 0).await.unwrap().rows.batch.schema(), rows.batch.schema());
}

#[tokio::test]
async fn it_is_sent_what_the_job_says_and_its_numbers_are_exact() {
    let answer = r#"'{"_row": %d, "sent": %s, "big": 0.1234567890123456789012}' % (json.loads(line)['_row'], line[:-1])"#;
    let script = whole(&format!("for line in sys.stdin: print({answer})"), "");
    let options = "{ send: [exact], values: [day], set: { sent: json, big: numeric } }";
    let rows = script.process(options, 1).await.unwrap().rows;
    let sent = r#"{"_row":1,"_values":{"day":"'; $(x) \""},"exact":12345678901234567890.1234567890}"#;
    assert_eq!([column(&rows, "sent"), column(&rows, "big")], [[sent], ["0.1234567890123456789012"]]);
    assert_mentions(script.process("{ send: [exatc] }", 0).await.unwrap_err(), &["did you mean `exact`"]);
}

#[tokio::test]
async fn it_filters_refuses_and_fails() {
    let sifted = looping("row['_filter'] = n % 2 == 0", "").process(SET, 4).await.unwrap();
    assert_eq!((column(&sifted.rows, "twice"), sifted.bad), (vec!["2".to_owned(), "6".to_owned()], vec![]));
    looping("if n == 7: row['_refuse'] = 'unlucky'", "")
        .blames_seven(&["command it refused it: unlucky"])
        .await;
    looping("if n == 7: row['twice'] = 'x'", "").blames_seven(&["column twice", "\"x\""]).await;
    looping("if n == 7: del row['twice']", "").blames_seven(&["no key \"twice\""]).await;
    looping("row['_retry'] = 'busy'", "").fails(Kind::Transient, &["busy"]).await;
    looping("row['_fail'] = 'no licence'", "").fails(Kind::Fatal, &["no licence"]).await;
}

#[tokio::test]
async fn no_key_is_lost() {
    looping("row['twise'] = 1", "").fails(Kind::Fatal, &["\"twise\"", "`set`", "`twice`?"]).await;
    looping("row['name'] = 'x'", "").fails(Kind::Fatal, &["changed \"name\"", "`set`"]).await;
}

#[tokio::test]
async fn a_crash_is_laid_on_its_row_though_answers_were_lost_with_it() {
    looping("if n == 7: 1 / 0", "").blames_seven(&["exit status: 1", "ZeroDivisionError"]).await;
    looping("if n == 7: os.kill(os.getpid(), 9)", "").blames_seven(&["SIGKILL"]).await;
}

#[tokio::test]
async fn a_crash_that_no_row_causes_costs_no_row() {
    let sifted = looping("if row['_row'] == 25: os._exit(3)", "").process(SET, 40).await.unwrap();
    assert_eq!((sifted.rows.len(), sifted.bad), (40, vec![]));
}

#[tokio::test]
async fn a_hang_is_laid_on_its_row() {
    looping("if n == 7: sys.stdout.flush(); time.sleep(600)", "timeout: 2s")
        .blames_seven(&["`timeout` of 2s"])
        .await;
}

#[tokio::test]
async fn garbage_is_laid_on_its_row() {
    looping("if n == 7: print('hello')", "").blames_seven(&["\"hello\"", "standard error"]).await;
    looping("if n == 7: print('{\"twice\": 1}')", "").blames_seven(&["lacks the `_row`"]).await;
    looping("while n == 7: print('y')", "").blames_seven(&["\"y\""]).await;
    looping("while n == 7: print('y' * 99999, end='')", "").blames_seven(&["over 32MB"]).await;
}

#[tokio::test]
async fn answers_cannot_shift() {
    looping("if n == 20: print(json.dumps(row))", "").fails(Kind::Fatal, &["one line for each"]).await;
    looping("if n == 20: continue", "").fails(Kind::Fatal, &["one line for each", "_filter"]).await;
}

#[tokio::test]
async fn a_command_that_cannot_work_is_fatal() {
    whole("import absent", "").fails(Kind::Fatal, &["cannot start", "No module named 'absent'"]).await;
    whole("print('Welcome')", "").fails(Kind::Fatal, &["cannot start", "Welcome"]).await;
    looping("row['typo']", "").fails(Kind::Fatal, &["10 rows in a row", "KeyError"]).await;
    whole("", "env: { PATH: /nowhere }").fails(Kind::Fatal, &["cannot start \"python3\"", "install"]).await;
}

#[tokio::test]
async fn a_command_that_holds_back_its_answers_is_told_what_to_do() {
    let text = "for row in map(json.loads, sys.stdin.readlines()): print(json.dumps(row | {'twice': 1}))";
    whole(text, "timeout: 2s").fails(Kind::Fatal, &["flush", "`flushes: false`"]).await;
    assert_eq!(whole(text, "flushes: false").process(SET, 3000).await.unwrap().rows.len(), 3000);
}

#[tokio::test]
async fn a_process_is_kept_until_it_is_idle_or_the_worker_ends() {
    let script = looping("row['twice'] = os.getpid()", "");
    let pids = script.pids().await;
    assert_eq!((pids.len(), &script.pids().await), (1, &pids));
    drop(script);
    until_gone(pids.first().unwrap()).await;

    let script =
        looping("import subprocess; row['twice'] = subprocess.Popen(['sleep', '600']).pid", "idle: 50ms");
    for grandchild in script.pids().await {
        until_gone(&grandchild).await;
    }
}

#[tokio::test]
async fn a_cancelled_chunk_takes_its_process_with_it() {
    let script = looping(
        "if n == 7: open('.pid', 'w').write(str(os.getpid())); os.rename('.pid', 'pid'); time.sleep(600)",
        "",
    );
    let stuck = eventually("row 7", async || fs::read_to_string(script.folder.path().join("pid")).ok());
    let pid = tokio::select! {
        pid = stuck => pid,
        ended = script.process(SET, 40) => panic!("{ended:?}"),
    };
    until_gone(&pid).await;
    assert_eq!(column(&script.process(SET, 2).await.unwrap().rows, "twice"), ["0", "2"]);
}

#[tokio::test]
async fn it_gets_only_what_is_declared_and_secrets_stay_out_of_messages() {
    let text = "sys.exit(f\"{os.environ['TOKEN']} {[it for it in os.environ if 'CARGO' in it]}\")";
    whole(text, "env: { TOKEN: '${CARGO_PKG_NAME}' }").fails(Kind::Fatal, &["ends: *** [])"]).await;
}

#[test]
fn a_job_cannot_give_its_own_command() {
    let none = Resources::default();
    for options in ["{ run: [python3, x.py] }", "[python3, x.py]", "python3 x.py", "scorer", "{}"] {
        let failures =
            [build(command::processor, &none, options).err(), build(command::tasklet, &none, options).err()];
        failures
            .into_iter()
            .for_each(|it| assert_mentions(it.unwrap(), &["batchline.yaml", "run: [python3"]));
    }
}

#[tokio::test]
async fn a_tasklet_is_called_again_with_its_state_and_hands_on_values() {
    let text = "call = json.load(sys.stdin)\nprint('working')
print(json.dumps({'key': call['_key'], 'seen': [call['_state'], call['_values']['day']]} if call['_state']
    else {'_again': '5s', '_state': {'page': 2}, '_waiting': 'the bank'}))";
    let (script, cx) = (whole(text, ""), cx());
    let tasklet = build(command::tasklet, &script.resources, "{ set: { key: text, seen: json } }").unwrap();
    let Progress::Again { state, after, waiting } = tasklet.call(&cx, 0, None).await.unwrap().progress else {
        panic!("it asked for another call");
    };
    assert_eq!((after, waiting.as_deref()), (Duration::from_secs(5), Some("the bank")));
    let call = async |key| tasklet.call(&cx, key, Some(state.clone())).await.unwrap().tally.totals;
    let (first, repeated, later) = (call(1).await, call(1).await, call(2).await);
    assert_eq!(first["seen"].value, Value::text(r#"[{"page": 2}, "'; $(x) \""]"#));
    assert!(first["key"] == repeated["key"] && first["key"] != later["key"]);
}

#[tokio::test]
async fn a_tasklet_is_judged_by_how_it_ends() {
    assert_eq!(whole("", "").call("it").await.unwrap().progress, Progress::Done);
    for (text, more, kind, part) in [
        ("sys.exit('no disk')", "", Kind::Fatal, "no disk"),
        ("sys.exit(75)", "", Kind::Transient, "75"),
        ("print('{\"_retry\": \"busy\"}')", "", Kind::Transient, "busy"),
        ("print('{\"count\": 1}')", "", Kind::Fatal, "`set`"),
        ("print('{}\\n{}')", "", Kind::Fatal, "another answer"),
        ("while True: print('y')", "timeout: 200ms", Kind::Fatal, "`timeout`"),
    ] {
        let failure = whole(text, more).call("it").await.unwrap_err();
        assert_eq!(failure.kind, kind, "{failure}");
        assert_mentions(failure, &[part]);
    }
}

//! Two writers of one file.

use batchline_model::Job;

const OUT: &str = "{ csv: { path: out.csv, overwrite: true } }";

/// Why a job that writes `out.csv`, and then has these steps, is refused.
fn refusal(between: &str, keys: &str, write: &str) -> Option<String> {
    let read = "read: { range: { from: 1, to: 2 } }";
    let steps = format!(
        "{{ name: a, {read}, write: {OUT} }}, {between} {{ name: b, {keys} {read}, write: {write} }}"
    );
    Job::parse(&format!("job: j\nsteps: [{steps}]")).err().map(|failure| failure.message)
}

#[test]
fn an_output_that_would_be_lost_is_refused() {
    let both = Some("steps `a` and `b` both write `out.csv`".to_owned());
    assert_eq!(refusal("", "", OUT), both);
    assert_eq!(refusal("", "after: [],", OUT), both);
    assert_eq!(
        refusal("{ name: x, read: { postgres: { table: t } }, write: { discard: {} } },", "", OUT),
        both
    );
    let twice = refusal("", "", "[csv: { path: b }, jsonl: { path: ./b }]");
    assert_eq!(twice.as_deref(), Some("step `b` writes `./b` twice"));
}

#[test]
fn a_path_may_be_shared_where_nothing_need_be_lost() {
    assert_eq!(refusal("", "when: ':a.read = 0',", OUT), None);
    assert_eq!(refusal("{ name: x, command: upload },", "", OUT), None);
    assert_eq!(refusal("", "", "{ csv: { use: archive, path: out.csv } }"), None);
    assert_eq!(refusal("", "", "{ http: { path: out.csv } }"), None);
}

use batchline_model::{
    Result, Value, Values,
    resume::{self, Fingerprint, Past, Request},
};

use crate::{assert_refused, job};

const STEPS: &str = "steps:
- { name: a, sql: { run: one :p } }
- { name: b, sql: { run: 'two :\"q\", :prefix' } }
- { name: c, sql: { run: three } }";

fn values(p: u64, q: u64) -> Values {
    [("p".to_owned(), Value::count(p)), ("q".to_owned(), Value::count(q))].into()
}

/// After `a` completed, `b` committed some of its work, and `c` failed with none.
fn review(steps: &str, params: Values, from: Option<&str>, force: bool) -> Result<String> {
    let before = job(STEPS);
    let past = before.steps.iter().map(|step| Past {
        name: step.name.clone(),
        fingerprint: Fingerprint::of(&before, step, &values(1, 1)),
        settled: step.name == "a",
        committed: step.name != "c",
        unfenced: false,
        appended: step.name == "b",
    });
    let afresh = resume::review(&job(steps), &params, 7, &past.collect::<Vec<_>>(), &Request { from, force });
    afresh.map(|names| names.into_iter().collect())
}

#[test]
fn only_what_decides_committed_rows_must_stay() {
    let edited = |old, new, force| review(&STEPS.replace(old, new), values(1, 1), None, force);
    assert_eq!(edited("{ run: one :p }", "{run: \"one :p\"}, timeout: 1s", false).unwrap(), "");
    assert_eq!(edited("three", "3", false).unwrap(), "c");
    assert_eq!(edited("- { name: c", "- { name: new, sql: x }\n- { name: c", false).unwrap(), "");
    assert_refused(edited("two", "2", true), "`batchline restart 7 --with JOB --from b`");
    assert_refused(edited("steps:", "timezone: Asia/Seoul\nsteps:", false), "has changed");
    for (old, new, reason, afresh) in [
        ("name: b", "name: z", "is missing", "b"),
        ("steps:", "steps:\n- { name: new, sql: x }", "comes after `new`", ""),
    ] {
        assert_refused(edited(old, new, false), reason);
        assert_eq!(edited(old, new, true).unwrap(), afresh);
    }
}

#[test]
fn a_parameter_is_fixed_only_for_an_unfinished_step_that_names_it() {
    assert_eq!(review(STEPS, values(2, 1), None, false).unwrap(), "");
    assert_refused(review(STEPS, values(1, 2), None, false), "uses a parameter that has changed");
}

#[test]
fn from_sets_later_steps_aside_but_appends_again_only_by_force() {
    let from = |step, force| review(STEPS, values(1, 1), Some(step), force);
    assert_eq!(from("c", false).unwrap(), "c");
    assert_refused(from("a", false), "step `b` may append");
    assert_eq!(from("a", true).unwrap(), "abc");
}

#[test]
fn users_code_is_taken_to_use_every_parameter_that_it_can_see() {
    let chunks =
        |processor| format!("read: {{ range: {{}} }}, process: [{processor}], write: {{ discard: {{}} }}");
    for (work, uses_q) in [
        ("custom: mine".to_owned(), true),
        ("command: { use: mine }".to_owned(), true),
        (chunks("custom: mine"), true),
        (chunks("command: { values: [q] }"), true),
        (chunks("command: { values: [p] }"), false),
        (chunks("drop: [q]"), false),
    ] {
        let job = job(&format!("steps: [{{ name: a, {work} }}]"));
        let [one, two] = [1, 2].map(|q| Fingerprint::of(&job, &job.steps[0], &values(1, q)));
        assert_eq!(one != two, uses_q, "{work}");
    }
}

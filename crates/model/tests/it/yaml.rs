use batchline_model::{Job, Located, Node, TEXT_BYTES_MAX};
use proptest::prelude::*;

use crate::{assert_refused, job, seeded};

const JOB: &str = "job: j
params: { day: { type: date, default: 2026-01-01 } }
steps:
  - name: a
    sql: &work { run: x }
  - name: b
    after: [a]
    sql: *work
    retry: { attempts: 3, backoff: 1s }
";

#[test]
fn scalars_stay_as_written_and_aliases_stand_for_their_anchors() {
    let node = Node::parse("\u{feff}a: &x [0.10, no, 007]\r\nb: *x\r\n").unwrap();
    assert_eq!(node.get("b").unwrap().read::<Vec<String>>().unwrap(), ["0.10", "no", "007"]);
}

#[test]
fn a_mistake_is_named_by_its_line() {
    for (right, wrong, message) in [
        ("after", "aftre", "line 7: unknown key `aftre`; did you mean `after`?"),
        ("attempts: 3", "attempts: 0", "line 9: expected a count of at least 1"),
        ("attempts: 3", "attempts: 9999999999", "line 9: 9999999999 is too large"),
        ("1s", "soon", "line 9: `soon` is not a length of time"),
        ("name: b", "name: a", "line 6: the step name `a` is taken"),
        ("after: [a]", "name: c", "line 7: `name` is given twice"),
        ("after: [a]", "chunk: 5", "line 6: `chunk` has no meaning for a `sql` step"),
        ("after: [a]", "when: !a", "line 7: YAML reads"),
        ("2026-01-01", "today", "line 2: parameter `day`"),
        ("default: 2026-01-01", "default_from: last.dya", "line 2: there is no parameter or value `dya`"),
        ("sql: &work", "after: b\n    sql: &work", "cycle through `a`, `b`"),
        ("steps:", "---\nsteps:", "a second YAML document"),
    ] {
        assert_refused(Job::parse(&JOB.replace(right, wrong)), message);
    }
}

#[test]
fn a_failure_keeps_its_advice_and_does_not_outlive_its_read() {
    assert_refused(Node::parse("a: b").unwrap().read::<Located<String>>(), "put quotes around");
    assert_refused(Node::parse("[x]").unwrap().read::<Vec<u8>>(), "expected a count");
}

#[test]
fn what_is_past_a_limit_is_refused() {
    let doubling: String = (1..40).map(|n| format!("- &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    assert_refused(Node::parse(&format!("- &a0 x\n{doubling}")), "aliases expand");
    assert_refused(Node::parse("&a [*a]"), "alias");
    assert_refused(Node::parse(&"- ".repeat(100_000)), "nests deeper");
    assert!(Node::parse(&"- ".repeat(32)).is_ok());
    assert_refused(Node::parse(&"x".repeat(TEXT_BYTES_MAX + 1)), "larger than");
    let steps = |count| (0..count).map(|n| format!("- {{ name: s{n}, sql: x }}\n")).collect::<String>();
    assert_eq!(job(&format!("steps:\n{}", steps(1000))).steps.len(), 1000);
    assert_refused(Job::parse(&format!("job: j\nsteps:\n{}", steps(1001))), "from 1 to 1000 steps");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..seeded() })]

    #[test]
    fn a_damaged_job_is_read_or_refused_at_one_of_its_lines(
        edits in prop::collection::vec((0..JOB.len(), 0..4usize, "[-\\[\\]{}:,&*!|>'\"#?%~ \n\ta0é]{0,3}"), 1..4),
    ) {
        let mut text: Vec<char> = JOB.chars().collect();
        for (at, removed, added) in edits {
            text.splice(at.min(text.len())..(at + removed).min(text.len()), added.chars());
        }
        let text: String = text.into_iter().collect();
        if let Some(line) = Job::parse(&text).err().and_then(|failure| failure.line) {
            prop_assert!((1..=text.lines().count() + 1).contains(&(line as usize)));
        }
    }
}

use batchline_model::{
    Result, Type, Value, Values,
    params::{self, Bound},
};
use proptest::prelude::*;

use crate::{assert_refused, job, seeded};

fn bind(params: &str, given: &[(&str, &str)], last: &[(&str, Value)]) -> Result<Bound> {
    let job = job(&format!("params: {{ {params} }}\nsteps: [{{ name: a, sql: x }}]"));
    let given = given.iter().map(|(name, text)| (name.to_string(), text.to_string())).collect();
    let last: Values = last.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
    params::bind(&job, &given, &params::inherit(&job, &last))
}

#[test]
fn null_differs_from_empty_text_and_from_no_default() {
    let identity =
        |given| bind("p: { type: text, default: null }", given, &[]).unwrap().identity["p"].clone();
    assert_eq!([identity(&[]), identity(&[("p", "")])], [None, Some(String::new())]);
    assert_refused(bind("p: { type: text }", &[], &[]), "`p` is missing");
    assert_refused(bind("p: { type: text }", &[("p", &"x".repeat(65_537))], &[]), "longer than");
}

#[test]
fn an_inherited_value_identifies_only_when_nothing_else_does() {
    let (since, last) = ("since: { type: integer, default_from: last.a.top }", [("a.top", Value::count(7))]);
    let alone = bind(since, &[], &last).unwrap();
    assert_eq!((alone.identity["since"].as_deref(), alone.is_open_ended), (Some("7"), true));
    assert!(!bind(since, &[("since", "7")], &last).unwrap().is_open_ended);
    let beside = bind(&format!("{since}, day: {{ type: text }}"), &[("day", "x")], &last).unwrap();
    assert_eq!(
        (beside.identity.into_keys().collect(), beside.is_open_ended),
        (vec!["day".to_owned()], false)
    );
    let found_nothing = [("a.top", Value::null(Type::BigInt)), ("since", Value::count(3))];
    assert_eq!(bind(since, &[], &found_nothing).unwrap().values["since"].to_string(), "3");
    assert_refused(bind(since, &[], &[]), "no completed instance gives it");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn numbers_are_one_instance_exactly_when_they_are_equal(a in -20..20, b in -20..20, zeros in "0{0,3}") {
        let identity = |text: String| bind("p: { type: numeric }", &[("p", &text)], &[]).unwrap().identity;
        let plain = identity(format!("{a}0"));
        prop_assert_eq!(&plain, &identity(format!("{a}.{zeros}0e1")));
        prop_assert_eq!(plain == identity(format!("{b}0.0{zeros}")), a == b);
    }
}

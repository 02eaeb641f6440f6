use arrow_array::UInt32Array;
use batchline_api::{Cx, Language, Result, Rows, Scope, Tally, Totals, Type, Value};
use batchline_expr::Sql;
use rand::{SeedableRng, rngs::StdRng};

use crate::{samples::KINDS, support::*};

fn totals(texts: &[&str]) -> Result<Box<dyn Totals>> {
    with_setup(|setup| {
        Sql.totals(&texts.iter().map(|text| (text.to_string(), located(text))).collect(), setup)
    })
}

fn tally(texts: &[&str], rows: &Rows) -> Result<Tally> {
    let (totals, cx) = (totals(texts)?, Cx::detached(Scope::default()));
    Ok(Tally { totals: totals.fold(&cx, &totals.arguments(&cx, rows)?.rows)?, ..Tally::default() })
}

fn values(tally: &Tally) -> Vec<String> {
    tally.totals.values().map(|total| total.value.to_string()).collect()
}

#[test]
fn sums_are_exact_past_their_own_type() {
    let (most, nines) = ("9223372036854775807", "9".repeat(38));
    let input = rows(&[
        ("n", "bigint", &[most, most, "NULL"]),
        ("d", "numeric(38,0)", &[&nines, &nines, "-1"]),
        ("x", "numeric", &["1.50", "2", "-3.5"]),
    ]);
    let texts = ["sum(n)", "sum(d)", "sum(x)", "count(*)", "count(n)", "min(x)", "MAX(x * 2)"];
    let wide = format!("1{}7", "9".repeat(37));
    assert_eq!(
        values(&tally(&texts, &input).unwrap()),
        ["18446744073709551614", &wide, "0.00", "3", "2", "-3.5", "4"]
    );
    let none = tally(&texts, &input.slice(0, 0)).unwrap();
    assert_eq!(values(&none), ["null", "null", "null", "0", "0", "null", "null"]);
    assert_eq!([0, 3].map(|index| none.totals[index].value.ty), [Type::Numeric, Type::BigInt]);
}

#[test]
fn chunks_do_not_change_a_total() {
    let mut rng = StdRng::seed_from_u64(1);
    for kind in KINDS.iter().filter(|kind| kind.ty != "boolean") {
        let input = rows(&[("a", kind.ty, &(0..60).map(|_| kind.sample(&mut rng)).collect::<Vec<_>>())]);
        let ty = column(&input, "a").ty;
        let texts = &["min(a)", "max(a)", "count(a)", "sum(a)"]
            [..if ty.is_number() && !ty.is_float() { 4 } else { 3 }];
        let mut joined = Tally::default();
        (0..60).rev().for_each(|index| joined.add(&tally(texts, &input.slice(index, 1)).unwrap()).unwrap());
        assert_eq!(joined, tally(texts, &input).unwrap(), "{}", kind.name);
    }
}

#[test]
fn a_step_with_no_input_has_untyped_totals() {
    let nothing = Rows::from_columns(UInt32Array::from(Vec::<u32>::new()), []).unwrap();
    let folded =
        totals(&["sum(a)", "max(a)", "count(a)"]).unwrap().fold(&Cx::detached(Scope::default()), &nothing);
    let folded: Vec<_> = folded.unwrap().into_values().map(|total| total.value).collect();
    assert_eq!(folded, [Value::null(Type::Text), Value::null(Type::Text), Value::count(0)]);
}

#[test]
fn a_row_can_be_at_fault_in_a_total() {
    let input = rows(&[("n", "integer", &["2", "0"])]);
    let sifted = totals(&["sum(4 / n)"]).unwrap().arguments(&Cx::detached(Scope::default()), &input).unwrap();
    assert_eq!(
        (sifted.rows.len(), sifted.bad[0].reason.as_str()),
        (1, "total sum(4 / n): division by zero, where n = 0")
    );
}

#[test]
fn what_cannot_be_totalled_is_refused() {
    let input = rows(&[("f", "real", &["1"]), ("t", "text", &["1"])]).slice(0, 0);
    for (total, said) in [
        ("sum(f)", "::numeric"),
        ("sum(t)", "columns: { t: \"numeric(12,2)\" }"),
        ("avg(f)", "is not a total"),
        ("count(distinct t)", "is not a total"),
        ("sum(f) + 1", "is not a total"),
        ("max(f > 0)", "boolean"),
    ] {
        let failure = tally(&[total], &input).unwrap_err();
        assert!(failure.line == Some(7) && failure.to_string().contains(said), "{total}: {failure}");
    }
}

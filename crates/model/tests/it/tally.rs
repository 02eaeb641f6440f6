use batchline_model::{Fold, StepStatus, Tally, Total, Type, Value};
use proptest::prelude::*;

use crate::seeded;

fn amount(cents: Option<i128>) -> Value {
    let spell = |cents: i128| {
        format!("{}{}.{:02}", if cents < 0 { "-" } else { "" }, cents.abs() / 100, cents.abs() % 100)
    };
    Value { ty: Type::Numeric, text: cents.map(spell) }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn totals_join_exactly_and_pass_over_nulls(
        parts in prop::collection::vec(prop::option::of(-10i128.pow(30)..10i128.pow(30)), 1..20),
    ) {
        let mut joined = Tally::default();
        for &cents in &parts {
            let folds = [("sum", Fold::Sum), ("min", Fold::Min), ("max", Fold::Max)];
            let totals = folds.map(|(name, fold)| (name.to_owned(), Total { fold, value: amount(cents) })).into();
            joined.add(&Tally { read: 6, filtered: 1, written: 2, skipped: 3, totals }).unwrap();
        }
        let (values, known) = (joined.handed_on("s", StepStatus::Completed), parts.iter().flatten().copied());
        prop_assert_eq!(&values["s.sum"], &amount(known.clone().reduce(|a, b| a + b)));
        prop_assert_eq!(&values["s.min"], &amount(known.clone().min()));
        prop_assert_eq!(&values["s.max"], &amount(known.max()));
        for (name, each) in [("s.read", 6), ("s.filtered", 1), ("s.written", 2), ("s.skipped", 3)] {
            prop_assert_eq!(&values[name], &Value::count(each * parts.len() as u64));
        }
    }
}

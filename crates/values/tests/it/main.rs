//! The strict parsers, and the text that they give back.

use batchline_values::{Misfit, Parsed, Value, Zone};
use proptest::{prelude::*, test_runner::RngSeed};

const TYPES: [&str; 12] = [
    "boolean",
    "smallint",
    "integer",
    "bigint",
    "real",
    "float8",
    "numeric",
    "numeric(5,2)",
    "date",
    "time",
    "timestamp",
    "timestamptz",
];

fn respell(text: &str, ty: &str) -> Parsed<String> {
    Value::parse(text, ty.parse().unwrap(), &Zone::default()).map(|value| value.to_string())
}

#[test]
fn values_are_respelled_as_postgres_prints_them() {
    for (ty, text, printed) in [
        ("boolean", " YES ", "true"),
        ("smallint", "+007", "7"),
        ("numeric(5,2)", "-1.005", "-1.01"),
        ("numeric(5,2)", "-0.001", "0.00"),
        ("numeric", "1.50e1", "15.0"),
        ("numeric", "1e3", "1000"),
        ("float8", "1e20", "1e+20"),
        ("date", "2024-02-29", "2024-02-29"),
        ("time", "23:30:00.250", "23:30:00.25"),
        ("timestamptz", "2026-01-01T08:00:00+09:00", "2025-12-31 23:00:00+00"),
    ] {
        assert_eq!(respell(text, ty).as_deref(), Ok(printed), "{text} as {ty}");
    }
}

#[test]
fn what_does_not_fit_is_refused() {
    for (ty, text) in
        [("smallint", "32768"), ("numeric(5,2)", "999.995"), ("real", "1e39"), ("numeric", "1e999999999")]
    {
        assert_eq!(respell(text, ty), Err(Misfit::Range), "{text} as {ty}");
    }
    for (ty, text) in
        [("integer", "1.5"), ("date", "2026-02-29"), ("date", "01/02/2026"), ("text", "\0"), ("numeric", ".")]
    {
        assert!(respell(text, ty).is_err(), "{text} as {ty}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_is_accepted_is_printed_in_a_form_that_reads_back_the_same(text in prop_oneof![
        "[-+]?[0-9]{0,22}(\\.[0-9]{0,22})?(e[-+]?[0-9]{1,3})?",
        "([0-9]{4}-[01][0-9]-[0-3][0-9][T ])?[0-2][0-9]:[0-6][0-9](:[0-6][0-9](\\.[0-9]{1,9})?)?(Z|[-+][01][0-9](:30)?)?",
        "[-+0-9.:eTZ é]{0,12}",
    ]) {
        for ty in TYPES {
            if let Ok(printed) = respell(&text, ty) {
                prop_assert_eq!(respell(&printed, ty), Ok(printed), "{}", ty);
            }
        }
    }
}

//! The strict parsers, and the text that they give back.

use batchline_values::{Misfit, Parsed, Value, Zone, number, time};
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

#[test]
fn values_beyond_the_usual_widths_are_printed_whole() {
    let printed = |write: &dyn Fn(&mut String)| {
        let mut text = String::new();
        write(&mut text);
        text
    };
    let zone = Zone::try_from("America/St_Johns".to_owned()).unwrap();
    let instant = |micros| printed(&|out| time::write_any_timestamp(out, micros, Some(&zone)));
    assert_eq!(instant(10), "1969-12-31 20:30:00.00001-03:30");
    assert_eq!(instant(-25_567 * time::MICROS_PER_DAY), "1899-12-31 20:29:08-03:30:52");
    assert_eq!(instant(i64::MIN), "-infinity");
    assert_eq!(printed(&|out| time::write_any_date(out, 2_932_897)), "10000-01-01");
    assert_eq!(printed(&|out| time::write_any_date(out, -719_163)), "0001-12-31 BC");
    assert_eq!(printed(&|out| time::write_time(out, 50 * time::MICROS_PER_DAY)), "1200:00:00");
    assert_eq!(printed(&|out| number::write_decimal(out, i128::MIN, 0)), i128::MIN.to_string());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn decimals_are_printed_as_by_fmt(wide: i128, shift in 0..128_u32, scale in 0..=38_u8) {
        let (scaled, mut text) = (wide >> shift, String::new());
        number::write_decimal(&mut text, scaled, scale);
        let mut expected = format!("{:01$}", scaled.unsigned_abs(), usize::from(scale) + 1);
        if scale > 0 {
            expected.insert(expected.len() - usize::from(scale), '.');
        }
        prop_assert_eq!(text, format!("{}{expected}", if scaled < 0 { "-" } else { "" }));
    }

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

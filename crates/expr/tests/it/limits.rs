use std::sync::Arc;

use arrow_array::{ArrayRef, StringArray, UInt32Array};
use batchline_api::{Column, Cx, Kind, Rows, Scope, Type};

use crate::support::*;

#[test]
fn no_depth_overflows_a_small_stack() {
    let shapes = [
        ("(", "n", ")"),
        ("abs(", "n", ")"),
        ("- ", "n", ""),
        ("not ", "true", ""),
        ("cast(", "n", " as int)"),
        ("case when true then ", "n", " end"),
        ("case ", "n", " when 1 then 1 end"),
        ("substring(", "'a'", " from n)"),
        ("position('a' in ", "'a'", ")::text"),
        ("true in (", "true", ")"),
        ("(", "(n > 0)", " between false and true)"),
        ("nullif(", "n", ", 2)"),
        ("", "n", " + 1"),
        ("", "n", "::bigint::int"),
        ("", "n", " is null"),
        ("", "(n > 0)", " in (true, false)"),
        ("", "true", " or n > 0"),
    ];
    let refused = [
        ("interval ", "'1'", ""),
        ("(values (", "1", "))"),
        ("(with a as ", "1", ")"),
        ("f(a => ", "1", ")"),
        ("", "n", ".a"),
    ];
    let walk = move || {
        let (cx, input) = (Cx::detached(Scope::default()), rows(&[("n", "integer", &["1"])]));
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let run = |(before, core, after): (&str, &str, &str), depth| {
            runtime.block_on(compute(
                &[&before.repeat(depth), core, &after.repeat(depth)].concat(),
                &cx,
                &input,
            ))
        };
        for shape in shapes.into_iter().chain(refused) {
            assert!(refused.contains(&shape) || run(shape, 10).is_ok(), "{shape:?}");
            for depth in [20, 22, 23, 49, 97, 99, 300, 499, 660, 999, 1990] {
                assert!(run(shape, depth).err().is_none_or(|failure| failure.kind == Kind::Invalid));
            }
            assert_eq!(run(shape, 20_000).unwrap_err().kind, Kind::Invalid);
        }
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(walk).unwrap().join().unwrap();
}

#[tokio::test]
async fn long_lists_and_runs_are_taken() {
    let (cx, input) = (Cx::detached(Scope::default()), rows(&[("n", "integer", &["399", "-1"])]));
    let list = format!("n in ({})", (0..5000).map(|n| n.to_string()).collect::<Vec<_>>().join(","));
    for expression in [list, (0..400).map(|n| format!("n = {n}")).collect::<Vec<_>>().join(" or ")] {
        assert_eq!(
            texts(&compute(&expression, &cx, &input).await.unwrap().rows, "result"),
            ["true", "false"]
        );
    }
}

#[tokio::test]
async fn a_huge_text_is_a_bad_row_and_a_huge_chunk_a_failure() {
    let (cx, input) = (Cx::detached(Scope::default()), rows(&[("n", "integer", &["2", "2147483647"])]));
    for expression in
        ["repeat('ab', n)", "lpad('a', n)", "replace(repeat('a', least(n, 9999)), 'a', repeat('b', 9999))"]
    {
        let set = compute(expression, &cx, &input).await.unwrap();
        assert!(set.rows.len() == 1 && set.bad[0].reason.contains("longer than"), "{expression}");
    }
    let constants = format!("coalesce({}'a')", "repeat('a', 16000000), ".repeat(500));
    assert!(compute(&constants, &cx, &input).await.unwrap_err().message.contains("bytes of text"));
    let many = rows(&[("n", "integer", &["1"; 3000])]);
    for expression in ["repeat('a', 1000000)", "case when n = 1 then repeat('a', 1000000) end"] {
        assert!(compute(expression, &cx, &many).await.unwrap_err().to_string().contains("smaller `chunk`"));
    }
}

#[tokio::test]
async fn a_numeric_too_wide_to_compute_on_is_a_bad_row() {
    let array: ArrayRef =
        Arc::new(StringArray::from(vec!["1".to_owned(), "9".repeat(1001), "9".repeat(600)]));
    let input = Rows::from_columns(
        UInt32Array::from(vec![0, 1, 2]),
        [(Arc::new(Column::field("x", Type::Numeric)), array)],
    );
    let set = process("set", "y: x * x", &input.unwrap()).await.unwrap();
    assert_eq!((texts(&set.rows, "y"), set.bad.len()), (vec!["1".to_owned()], 2));
    assert!(set.bad.iter().all(|row| row.reason.contains("more than 1000 digits")));
}

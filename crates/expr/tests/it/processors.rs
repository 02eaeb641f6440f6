use batchline_api::{Cx, Kind, Language, Resources, Scope, Setup, Type, Value};
use batchline_expr::{Sql, Verdict, test_condition};
use batchline_model::Known;

use crate::support::*;

fn payments() -> batchline_api::Rows {
    rows(&[
        ("Id", "integer", &["1", "2", "3", "4"]),
        ("amount", "numeric(12,2)", &["100", "0.50", "NULL", "-7.25"]),
        ("n", "integer", &["4", "0", "1", "0"]),
        ("status", "text", &["paid", "void", "NULL", "x1"]),
        ("raw", "numeric", &["1.0", "2", "3", "4"]),
    ])
}

#[tokio::test]
async fn filter_drops_false_and_null_and_sets_faults_apart() {
    let kept = process("filter", "status <> 'void'", &payments()).await.unwrap();
    assert_eq!((kept.rows.origin.values().to_vec(), kept.bad.len()), (vec![0, 3], 0));
    let kept = process("filter", "amount / n > 1 or true", &payments()).await.unwrap();
    assert_eq!(texts(&kept.rows, "Id"), ["1", "3"]);
    assert_eq!(
        kept.bad[1].reason,
        "filter `amount / n > 1 or true`: division by zero, where amount = -7.25, n = 0"
    );
}

#[tokio::test]
async fn require_quotes_the_condition_and_the_values() {
    let kept = process("require", "amount > 0 and status <> 'void'", &payments()).await.unwrap();
    assert_eq!(kept.bad.iter().map(|row| row.origin).collect::<Vec<_>>(), [1, 2, 3]);
    let reason =
        "require `amount > 0 and status <> 'void'` is not met, where amount = 0.50, status = \"void\"";
    assert_eq!(kept.bad[0].reason, reason);
}

#[tokio::test]
async fn set_works_in_order_and_replaces_in_place() {
    let options = "{ id: id * 10, share: 8 / n, twice: share * 2, nothing: null, raw2: raw }";
    let set = process("set", options, &payments()).await.unwrap();
    assert_eq!(names(&set.rows), ["Id", "amount", "n", "status", "raw", "share", "twice", "nothing", "raw2"]);
    assert_eq!([texts(&set.rows, "Id"), texts(&set.rows, "twice")], [["10", "30"], ["4", "16"]]);
    assert_eq!(texts(&set.rows, "nothing"), ["NULL", "NULL"]);
    assert_eq!(column(&set.rows, "raw2").ty, Type::Numeric);
    assert_eq!(
        (set.bad[0].origin, set.bad[0].reason.as_str()),
        (1, "column share: division by zero, where n = 0")
    );
}

#[tokio::test]
async fn columns_are_dropped_selected_and_renamed() {
    assert_eq!(
        names(&process("drop", "[id, n]", &payments()).await.unwrap().rows),
        ["amount", "status", "raw"]
    );
    let selected = process("select", "[raw, n]", &payments()).await.unwrap().rows;
    assert_eq!((names(&selected), column(&selected, "raw").ty), (vec!["raw", "n"], Type::Numeric));
    let swapped = process("rename", "{ n: raw, raw: n }", &payments()).await.unwrap().rows;
    assert_eq!((names(&swapped)[2], column(&swapped, "n").ty), ("raw", Type::Numeric));
}

#[tokio::test]
async fn everyday_words_are_column_names() {
    let words = "date time timestamp text year value name type key position count end order interval left trim \
        floor ceil extract substring convert overlay";
    for word in words.split(' ') {
        let (cx, input) = (Cx::detached(Scope::default()), rows(&[(word, "integer", &["5"])]));
        let set = compute(&format!("{word} - 1 + abs({word})"), &cx, &input).await;
        assert_eq!(set.map(|set| texts(&set.rows, "result")), Ok(vec!["9".to_owned()]), "{word}");
    }
}

#[tokio::test]
async fn mistakes_are_refused_with_their_line_and_no_rows() {
    for (kind, options, said) in [
        ("filter", "amont > 0", "did you mean `amount`?"),
        ("filter", "'\"ID\" > 0'", "did you mean `Id`?"),
        ("filter", "status > 5", "columns: { status: \"numeric(12,2)\" }"),
        ("filter", "n", "true or false"),
        ("filter", "1 < n < 3", "do not chain"),
        ("filter", "load.read > 0", ":load.read"),
        ("filter", "n in (select 1)", "`select` is not offered"),
        ("filter", "status ~ 'a'", "`~` is not offered"),
        ("filter", "n > 1 2", "`2` is not expected"),
        ("filter", "n > :limit", "no parameter or value `limit`"),
        ("set", "a: status * 2", "columns: { status: \"numeric(12,2)\" }"),
        ("set", "a: round(status, 2)", "columns: { status: \"numeric(12,2)\" }"),
        ("set", "a: uper(status)", "did you mean `upper`?"),
        ("set", "a: upper(status, 1)", "2 arguments"),
        ("set", "a: to_char(now(), 'YYYY-WW')", "\"WW\" is not offered"),
        ("set", "a: extract(hour from current_date)", "for date"),
        ("set", "a: now() at time zone 'CET'", "Asia/Seoul"),
        ("set", "a: n + 1 / 0", "division by zero"),
        ("set", "a: n + 'x'", "\"x\" is not a valid integer"),
        ("set", "a: status::varchar(3)", "unknown type"),
        ("drop", "[nn]", "no column `nn`"),
        ("select", "[id, Id]", "named twice"),
        ("rename", "{ n: status }", "already a column `status`"),
        ("rename", "{ n: a, raw: a }", "named twice"),
    ] {
        let failure = process(kind, &format!("\n\n{options}"), &payments().slice(0, 0)).await.unwrap_err();
        assert_eq!((failure.kind, failure.line), (Kind::Invalid, Some(3)), "{options}");
        assert!(failure.to_string().contains(said), "{options}: {failure}");
    }
}

#[tokio::test]
async fn wrapping_truncating_and_echoing_are_not_answers() {
    let (cx, input) = (Cx::detached(Scope::default()), rows(&[("id", "bigint", &["9223372036854775807"])]));
    for expression in ["id + 1", "-(-id - 1)", "(id / id * 2147483647)::int * 2147483647"] {
        let bad = compute(expression, &cx, &input).await.unwrap().bad;
        assert!(bad[0].reason.contains("out of range"), "{expression}");
    }
    for (expression, answer) in [
        ("cast(2.7 as int)", "3"),
        ("10.00 / 3", "3.3333333333333333"),
        ("to_char(timestamp '2026-01-02 03:04', 'YYYY-MM-DD')", "2026-01-02"),
    ] {
        assert_eq!(texts(&compute(expression, &cx, &input).await.unwrap().rows, "result"), [answer]);
    }
}

#[tokio::test]
async fn numeric_keeps_every_digit_and_rounds_halves_away_from_zero() {
    let cases = [
        ("1.005", "1.01"),
        ("2.665", "2.67"),
        ("-0.125", "-0.13"),
        ("0.10", "0.10"),
        ("731904000000004217.335", "731904000000004217.34"),
        ("99999999999999999999999999999.995", "100000000000000000000000000000.00"),
        ("0.000000000000000000000000000007", "0.00"),
        ("1.5E+3", "1500.00"),
        ("1234567890123456789012345678901234567890.12345", "1234567890123456789012345678901234567890.12"),
    ];
    let input = rows(&[("amount", "numeric", &cases.map(|case| case.0))]);
    let set = process("set", "cents: round(amount, 2)", &input).await.unwrap().rows;
    assert_eq!(texts(&set, "cents"), cases.map(|case| case.1));
    assert_eq!(texts(&set, "amount"), cases.map(|case| case.0.replace("1.5E+3", "1500")));
}

fn scope() -> Scope {
    let values = [
        ("load.read", Value::count(998)),
        ("my-step.read", Value::count(0)),
        ("idle.status", Value::text("passed_over")),
        ("note", Value::text("a:b")),
        ("day", Value { ty: Type::Date, text: Some("2026-01-31".to_owned()) }),
    ];
    Scope { values: values.map(|(name, value)| (name.to_owned(), value)).into(), ..Scope::default() }
}

#[test]
fn conditions_show_their_sides_or_their_values() {
    for (condition, holds, shown) in [
        (":load.read = 10 * 100", false, "998 = 1000"),
        (":day+1>='2026-02-01'", true, "2026-02-01 >= \"2026-02-01\""),
        (":note = 'a:b' and :load.read::text like '9%'", true, ":note = \"a:b\", :load.read = 998"),
        (":\"my-step\".read = 0 or 1 / :\"my-step\".read > 0", true, ":my-step.read = 0"),
        ("abs(:idle.fees - :idle.tax) > 0.5", false, "null > 0.5"),
        ("coalesce(:idle.fees, 0) = 0", true, "0 = 0"),
    ] {
        assert_eq!(
            test_condition(&located(condition), &scope()),
            Ok(Verdict { holds, shown: shown.to_owned() })
        );
    }
    let failure = test_condition(&located("1 / :\"my-step\".read > 0"), &scope()).unwrap_err();
    assert!(failure.message.contains("division by zero") && failure.line == Some(7), "{failure}");
}

#[test]
fn conditions_are_checked_before_their_values_exist() {
    let known = Known { names: ["day".to_owned()].into(), ..Known::default() };
    let setup = Setup { resources: &Resources::default(), known: Some(&known) };
    let check =
        |condition| Sql.check_condition(&located(condition), &setup).map_err(|failure| failure.to_string());
    assert_eq!(check(":day < current_date"), Ok(()));
    assert!(check(":dya < current_date").unwrap_err().contains("did you mean `day`?"));
    assert!(check(":day < today").unwrap_err().contains("write :today"));
    assert!(check("1 + 1").unwrap_err().contains("true or false"));
}

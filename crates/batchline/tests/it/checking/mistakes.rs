//! Typical mistakes, and what is said of each.

use futures::{StreamExt, stream};

use super::{JOB, changed, shop};

const CSV: &str = r#"csv: { path: "payments-{day}.csv", columns: { amount: "numeric(12,2)" } }"#;

/// A name, and the text that takes the place of another.
const MISTAKES: &[(&str, &str, &str)] = &[
    ("a tab", "    read:", "\tread:"),
    ("too little indentation", "    write:", "   write:"),
    ("process indented under read", "    process:", "      process:"),
    ("= for :", "    skip: {", "    skip = {"),
    ("= for : in braces", "table: settlements", "table=settlements"),
    ("no space after a colon", "table: settlements", "table:settlements"),
    ("an open brace", "settlements }", "settlements"),
    ("a path with braces and no quotes", "\"payments-{day}.csv\"", "payments-{day}.csv"),
    ("a type with a comma and no quotes", "\"numeric(12,2)\"", "numeric(12,2)"),
    ("an expression with a comma and no quotes", "\"round(amount * 0.029, 2)\"", "round(amount * 0.029, 2)"),
    ("a misspelt key of the job", "steps:", "step:"),
    ("a misspelt key of a step", "write:", "wirte:"),
    ("a misspelt option", "path:", "pth:"),
    ("a misspelt reader", "csv: {", "cvs: {"),
    ("a misspelt writer", "postgres:", "postgresql:"),
    ("a misspelt processor", "filter:", "fitler:"),
    ("a misspelt file", "payments-", "payment-"),
    ("a misspelt column in an expression", "status <>", "staus <>"),
    ("a misspelt column in a list", "[status]", "[satus]"),
    ("a misspelt column in columns", "{ amount:", "{ amuont:"),
    ("a misspelt table", "table: settlements", "table: setlements"),
    ("a misspelt table in SQL", "INTO reviews", "INTO review"),
    ("a misspelt column in SQL", "(day, fees)", "(day, fee)"),
    ("a misspelt parameter", "(:day,", "(:dya,"),
    ("a misspelt step", "[load]", "[laod]"),
    ("a misspelt value", ":load.skipped", ":load.skiped"),
    ("a misspelt function", "upper(", "uper("),
    ("a column that the table lacks", "      - drop: [status]\n", ""),
    ("arithmetic on text", ", columns: { amount: \"numeric(12,2)\" }", ""),
    ("== for =", "<> 'void'", "== 'paid'"),
    ("double quotes for text", "'void'", "\"void\""),
    ("no write", "    write:\n      postgres: { table: settlements }\n", ""),
    ("a wrong type of a parameter", "type: date", "type: datetime"),
    ("a wrong type of a column", "\"numeric(12,2)\"", "number"),
    ("{day} in SQL", "(:day,", "({day},"),
    ("{day} in an expression", "status <> 'void'", "status <> {day}"),
    (":day in a path", "{day}.csv", ":day.csv"),
    ("a parameter with no colon", "status <> 'void'", "day > '2026-01-01'"),
    ("a URL in the job", "{ table:", "{ url: \"postgres://me:hunter2@localhost/shop\", table:"),
    ("a URL for a resource", "{ table:", "{ use: \"postgres://me:hunter2@localhost/shop\", table:"),
    ("a path with no key", CSV, "csv: payments.csv"),
    ("a count for skip", "{ limit: 10 }", "10"),
    ("a time with no unit", "skip: { limit: 10 }", "timeout: 30"),
    ("a condition that compares unlike types", ":load.skipped > 0", ":day > 0"),
    ("a component that this program lacks", "drop: [status]", "custom: enrich"),
];

#[tokio::test]
async fn each_gets_one_message_that_names_the_mend() {
    let site = &shop().await;
    let tell = async |(number, (name, old, new)): (usize, &(&str, &str, &str))| {
        let file = format!("job{number}.yaml");
        site.write(&file, changed(JOB, &[(old, new)]));
        let told = site.cli(&format!("check {file} -p day=2026-01-01")).await.exits(2).stderr;
        let told =
            told.replace(&file, "job.yaml").replace(site.url.split(['@', '/']).nth(3).unwrap(), "HOST");
        let errors = told.rsplit_once("\n\n").unwrap().0;
        format!("# {name}\n{errors}\n")
    };
    let told: Vec<_> = stream::iter(MISTAKES.iter().enumerate()).map(tell).buffered(2).collect().await;
    insta::assert_snapshot!(told.join("\n"));
    for message in told {
        assert_eq!(message.matches("\nerror: ").count(), 1, "{message}");
    }
}

#[tokio::test]
async fn all_are_told_at_once() {
    let site = shop().await;
    let changes = [
        ("params:", "timezon: UTC\ncolour: red\nparams:"),
        ("path:", "pth:"),
        ("columns:", "colums:"),
        ("status <>", "staus <>"),
        ("round(amount", "round(price"),
        ("upper(currency)", "upper(curency), note: \"'a'\", extra: 1"),
        ("{ table:", "{ use: shpo, table:"),
        ("skip: { limit: 10 }", "chunk: lots"),
        (":load.skipped", ":load.skiped"),
        ("INTO reviews", "INTO review"),
    ];
    site.write("job.yaml", changed(JOB, &changes));
    let resources = "resources:\n  shop:\n    postgres: { urll: URL }\n  inbox:\n    file: { root: . }\n";
    site.write("batchline.yaml", resources.replace("URL", &format!("\"{}\"", site.url)));
    insta::assert_snapshot!(site.cli("check job.yaml -p day=2026-01-01 -p dya=1").await.exits(2).stderr);
    let report = site.cli("check job.yaml -p day=2026-01-01 --json").await.exits(2).json();
    assert_eq!(
        (&report["errors"][0]["file"], &report["errors"][0]["line"]),
        (&"batchline.yaml".into(), &3.into())
    );
}

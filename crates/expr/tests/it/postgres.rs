//! Compares expressions with a real Postgres, row by row.

use std::collections::BTreeMap;

use batchline_api::{Cx, Rows, Scope, Type, Zone, convert};
use batchline_expr::function_names;
use batchline_testkit::Postgres;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::{
    forms::{FORMS, MISFITS, NESTED, every_filling, fillers, name_columns, parts},
    samples::KINDS,
    support::{self, column, compute, names, rows},
};

const ROWS: usize = 48;
const ZONES: [&str; 4] = ["UTC", "America/New_York", "America/Sao_Paulo", "Australia/Lord_Howe"];

/// Gives the type and then each row: `=` and its text, `null` or `error`. Empty if the SQL is refused.
const ANSWERS: &str = "
    create function answers(expression text) returns text[] language plpgsql as $body$
    declare
        shown text := format($$coalesce('=' || (%s)::text, 'null')$$, expression);
        found text[];
        one text;
    begin
        execute format('select array[pg_typeof((select %s from samples limit 0))::text]', expression) into found;
        begin
            execute format('select $1 || array_agg(%s order by id) from samples', shown) into found using found;
        exception when others then
            for wanted in 1..(select count(*) from samples) loop
                begin
                    execute format('select %s from samples where id = $1', shown) into one using wanted;
                exception when others then
                    one := 'error';
                end;
                found := found || one;
            end loop;
        end;
        return found;
    exception when others then
        return '{}';
    end $body$";

struct Trial {
    connection: PgConnection,
    cx: Cx,
    rows: Rows,
    rng: StdRng,
    differences: Vec<String>,
}

/// Of the rows that Postgres answered, how many there were and how many we answered too.
#[derive(Clone, Copy, Default)]
struct Share {
    theirs: usize,
    ours: usize,
}

impl Trial {
    /// `EXPR_SEED` tries other values.
    async fn start(zone: &str, seed: u64) -> Trial {
        let base: u64 = std::env::var("EXPR_SEED").map_or(0, |seed| seed.parse().unwrap());
        let mut rng = StdRng::seed_from_u64(base * 100 + seed);
        let mut columns = Vec::new();
        for (kind, side) in KINDS.iter().flat_map(|kind| [(kind, 'a'), (kind, 'b')]) {
            let values: Vec<_> = (0..=ROWS).map(|_| kind.sample(&mut rng)).collect();
            columns.push((format!("{}_{side}", kind.name), kind.ty, values));
        }
        let declared: Vec<_> = columns.iter().map(|(name, ty, _)| format!("{name} {ty}")).collect();
        let literal = |text: &str| {
            if text == "NULL" { text.to_owned() } else { format!("'{}'", text.replace('\'', "''")) }
        };
        let tuple =
            |id: usize| columns.iter().map(|column| literal(&column.2[id])).collect::<Vec<_>>().join(",");
        let tuples: Vec<_> = (1..=ROWS).map(|id| format!("({id}, {})", tuple(id))).collect();
        // One transaction, so that now() stands still.
        let setup = format!(
            "begin; create table samples (id int, {}); insert into samples values {}; {ANSWERS}; set timezone = '{zone}'",
            declared.join(","),
            tuples.join(",")
        );
        let mut connection = PgConnection::connect(&Postgres::shared().database().await).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(setup)).execute(&mut connection).await.unwrap();
        let now = sqlx::query_scalar("select (extract(epoch from now()) * 1e6)::bigint");
        let now = now.fetch_one(&mut connection).await.unwrap();
        let cx =
            Cx::detached(Scope { zone: Zone::try_from(zone.to_owned()).unwrap(), now, ..Scope::default() });
        let columns: Vec<_> =
            columns.iter().map(|(name, ty, values)| (name.as_str(), *ty, &values[..])).collect();
        // A slice, so that a kernel that forgets an array's offset is found out.
        Trial { connection, cx, rows: rows(&columns).slice(1, ROWS), rng, differences: Vec::new() }
    }

    /// Also gives our type, if we took the expression.
    async fn compare(&mut self, expression: &str, share: &mut Share) -> Option<Type> {
        let theirs = sqlx::query_scalar("select answers($1)").bind(expression);
        let theirs: Vec<String> = theirs.fetch_one(&mut self.connection).await.unwrap();
        let answered = theirs.iter().filter(|answer| answer.starts_with('=')).count();
        share.theirs += answered;
        let used = self.rows.columns().filter(|(field, _)| expression.contains(field.name()));
        let input = Rows::from_columns(self.rows.origin.clone(), used).unwrap();
        let ours = compute(expression, &self.cx, &input).await;
        let on_no_rows = compute(expression, &self.cx, &input.slice(0, 0)).await;
        assert_eq!(ours.as_ref().err(), on_no_rows.as_ref().err(), "{expression}");
        let ours = ours.ok()?;
        let result = column(&ours.rows, "result");
        assert_eq!(result.ty, column(&on_no_rows.unwrap().rows, "result").ty, "{expression}");
        assert_eq!(ours.rows.len() + ours.bad.len(), ROWS, "{expression}");
        let (ty, their_type) = (result.ty.to_string(), theirs.first().map_or("an error", String::as_str));
        let their_type = their_type.replace(" without time zone", "").replace(" with time zone", "tz");
        if ty.split('(').next()
            != Some(&their_type.replace("interval", "text").replace("character varying", "text"))
        {
            self.differences.push(format!("{expression}: {ty}, but Postgres gives {their_type}"));
            return None;
        }
        let texts = convert::to_text(&result, &self.cx.scope.zone);
        for (text, id) in texts.iter().zip(ours.rows.origin.values()) {
            let (text, their_text) =
                (text.map_or("null".to_owned(), |text| format!("={text}")), &theirs[*id as usize]);
            if text == *their_text {
                share.ours += usize::from(text != "null");
            } else {
                let row = input.slice(*id as usize - 1, 1);
                let row: Vec<_> = names(&row).iter().map(|name| support::texts(&row, name)).collect();
                let zone = self.cx.scope.zone.name();
                self.differences.push(format!(
                    "{expression} on {row:?} in {zone}: {text}, but Postgres gives {their_text}"
                ));
                break;
            }
        }
        (their_type != "interval" && answered > 0).then_some(result.ty)
    }

    fn assert_agrees(&self) {
        let shown = &self.differences[..self.differences.len().min(40)];
        assert!(shown.is_empty(), "{} differences:\n{}", self.differences.len(), shown.join("\n"));
    }

    async fn compare_forms(&mut self, wanted: impl Fn(&str) -> bool) -> Vec<(&'static str, Share)> {
        let mut shares = Vec::new();
        for form in FORMS {
            let mut share = Share::default();
            for expression in every_filling(form).iter().filter(|expression| wanted(expression)) {
                self.compare(expression, &mut share).await;
            }
            shares.push((*form, share));
        }
        for expression in MISFITS.iter().flat_map(|form| every_filling(form)) {
            self.compare(&expression, &mut Share::default()).await;
        }
        self.assert_agrees();
        shares
    }
}

#[tokio::test]
async fn every_form_agrees_with_postgres() {
    let shares = Trial::start(ZONES[1], 0).await.compare_forms(|_| true).await;
    let report = |(form, share): &(&str, Share)| format!("{form}: {} of {}", share.ours, share.theirs);
    let poor: Vec<_> =
        shares.iter().filter(|(_, share)| share.ours * 100 <= share.theirs * 70).map(report).collect();
    assert!(poor.is_empty(), "too often no answer:\n{}", poor.join("\n"));
    let (ours, theirs) =
        shares.iter().fold((0, 0), |sum, (_, share)| (sum.0 + share.ours, sum.1 + share.theirs));
    println!("{}\nanswered {ours} of {theirs}", shares.iter().map(report).collect::<Vec<_>>().join("\n"));
    assert!(ours * 100 >= theirs * 97, "answered only {ours} of {theirs}");
}

#[tokio::test]
async fn instants_agree_with_postgres_in_other_zones() {
    let zoned = |expression: &str| {
        ["instant", "tz", "zone", "to_timestamp", "current"].iter().any(|it| expression.contains(it))
    };
    for (seed, zone) in [(1, ZONES[0]), (2, ZONES[2]), (3, ZONES[3])] {
        let shares = Trial::start(zone, seed).await.compare_forms(zoned).await;
        assert!(shares.iter().map(|(_, share)| share.ours).sum::<usize>() > 5000);
    }
}

#[tokio::test]
async fn nested_expressions_agree_with_postgres() {
    let (mut trial, mut share) = (Trial::start(ZONES[2], 4).await, Share::default());
    let leaves = [("N", "number"), ("T", "text"), ("B", "flag_#|true"), ("M", "moment")];
    let mut pools = BTreeMap::from(leaves.map(|(hole, leaves)| (hole, fillers(leaves))));
    for _ in 0..1200 {
        let mut expression = String::new();
        for (position, part) in parts(NESTED.choose(&mut trial.rng).unwrap()).into_iter().enumerate() {
            expression += &match pools.get(part) {
                _ if position % 2 == 0 => part.to_owned(),
                None => fillers(part).choose(&mut trial.rng).unwrap().clone(),
                // Without brackets, the two parsers must agree on precedence.
                Some(pool) if trial.rng.random_bool(0.4) => pool.choose(&mut trial.rng).unwrap().clone(),
                Some(pool) => format!("({})", pool.choose(&mut trial.rng).unwrap()),
            };
        }
        let hole = match trial.compare(&name_columns(&expression), &mut share).await {
            _ if expression.len() > 120 => continue,
            Some(Type::Text) => "T",
            Some(Type::Boolean) => "B",
            Some(ty) => {
                if ty.is_number() {
                    "N"
                } else {
                    "M"
                }
            }
            None => continue,
        };
        pools.get_mut(hole).unwrap().push(expression);
    }
    trial.assert_agrees();
    assert!(
        share.ours * 100 >= share.theirs * 93 && share.ours > 20_000,
        "answered {} of {}",
        share.ours,
        share.theirs
    );
}

#[test]
fn every_function_is_compared_and_documented() {
    let expressions: Vec<_> = FORMS.iter().flat_map(|form| every_filling(form)).collect();
    let words =
        |text: &str| text.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap().to_owned();
    let outermost: Vec<_> = expressions.iter().map(|expression| words(expression)).collect();
    for name in function_names() {
        assert!(outermost.iter().any(|word| word == name), "no form begins with `{name}`");
    }
    let page = include_str!("../../../../docs/expressions.md");
    let section = page.split("\n## ").find(|section| section.starts_with("Functions")).unwrap();
    let first_cells = section.lines().filter_map(|line| line.strip_prefix("| ")?.split(" | ").next());
    let mut listed: Vec<_> =
        first_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(words).collect();
    listed.sort();
    listed.dedup();
    assert_eq!(listed, function_names());
}

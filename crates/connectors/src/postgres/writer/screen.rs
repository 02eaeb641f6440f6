//! Asks the server, in one query that writes nothing, which rows its constraints would refuse.

use std::collections::{BTreeMap, BTreeSet};

use arrow_array::Array;
use batchline_api::quote;
use sqlx::Row;

use super::{
    cast::Cells,
    encode::SqlArray,
    given::{ROW, given},
    options::Verb,
    plan::Plan,
    table::{Reference, Table, UniqueKey},
};
use crate::postgres::{datum, error::tidy, session::Session, syntax::identifier};

/// The kinds of constraint that rows have been seen to break. Only these are worth asking about.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Suspects {
    checks: bool,
    keys: bool,
    references: bool,
}

impl Suspects {
    #[must_use]
    pub fn with(self, code: &str) -> Suspects {
        Suspects {
            checks: self.checks || code == "23514",
            keys: self.keys || code == "23505",
            references: self.references || code == "23503",
        }
    }
}

struct Rule {
    /// What a row that breaks it does.
    offence: String,
    /// Positions in the plan.
    columns: Vec<usize>,
}

pub struct Screen {
    query: Query,
    /// The columns that the query takes, by position in the plan.
    inputs: BTreeSet<usize>,
}

#[derive(Default)]
pub struct Verdicts {
    pub bad: Vec<(u32, String)>,
    /// Rows that share a key with an earlier one, and so are bad only if that one gets written.
    pub repeats: Vec<u32>,
}

/// The parts of the query. Its own names begin with `batchline`, to keep clear of the table's columns.
#[derive(Default)]
struct Query {
    rules: Vec<Rule>,
    computed: Vec<String>,
    broken: Vec<String>,
    repeats: Vec<String>,
}

impl Query {
    fn rule(&mut self, offence: String, columns: Vec<usize>, broken: &str) {
        self.broken.push(format!("WHEN {broken} THEN {}", self.rules.len()));
        self.rules.push(Rule { offence, columns });
    }

    /// Gives a name to an expression over a row, by which a subquery can refer to it.
    fn compute(&mut self, expression: &str) -> String {
        let name = format!("batchline_{}", self.computed.len());
        self.computed.push(format!(", {expression} AS {name}"));
        name
    }

    fn key(&mut self, table: &Table, key: &UniqueKey, columns: Vec<usize>) {
        let applies = key.predicate.as_deref().unwrap_or("true");
        let parts: Vec<_> = key
            .expressions
            .iter()
            .map(|it| self.compute(&format!("CASE WHEN {applies} THEN {it} END")))
            .collect();
        let equal: Vec<_> =
            key.expressions.iter().zip(&parts).map(|(it, part)| format!("({it}) = {part}")).collect();
        let only = if table.kind == 'r' { "ONLY" } else { "" };
        // OFFSET keeps it an index lookup for each row, whatever the size of the table.
        let taken = format!(
            "EXISTS (SELECT FROM {only} {} WHERE {applies} AND {} OFFSET 0)",
            table.sql_name,
            equal.join(" AND ")
        );
        self.rule(
            format!("duplicate key value violates unique constraint \"{}\"", key.name),
            columns,
            &taken,
        );
        let parts = parts.join(", ");
        self.repeats.push(format!(
            "num_nulls({parts}) = 0 AND row_number() OVER (PARTITION BY {parts} ORDER BY {ROW}) > 1"
        ));
    }
}

impl Screen {
    /// `None` if there is nothing whose answer would be sure.
    pub fn new(table: &Table, plan: &Plan, suspects: Suspects) -> Option<Screen> {
        if table.mending_trigger || table.kind == 'f' {
            return None;
        }
        let written =
            |names: &[String]| names.iter().map(|name| plan.position(name)).collect::<Option<Vec<_>>>();
        let mut query = Query::default();
        for check in table.checks.iter().filter(|_| suspects.checks) {
            if let Some(columns) = written(&check.columns) {
                let offence = format!("the row violates check constraint \"{}\"", check.name);
                query.rule(offence, columns, &format!("NOT ({})", check.condition));
            }
        }
        // Any trigger might add a missing parent, or remove the row that holds a key.
        if suspects.keys && !table.any_trigger && plan.verb() == Some(Verb::Append) {
            let keys = plan.keys(table);
            for key in keys.iter().filter(|key| key.plain) {
                written(&key.columns).into_iter().for_each(|columns| query.key(table, key, columns));
            }
            // A repeat is written out of turn, which is safe only if every way to collide is known.
            if query.repeats.len() < keys.len() || table.refers_to_itself() {
                query.repeats.clear();
            }
        }
        let is_checked = |it: &Reference| match plan.verb() {
            Some(Verb::Append) => true,
            // A row that is ignored as a duplicate needs no parent.
            Some(Verb::Ignore) => false,
            // Nor does an orphan from before the constraint, if its reference stays the same.
            _ => it.validated,
        };
        let references = table.references.iter().filter(|it| is_checked(it) && it.askable && !it.to_itself);
        for reference in references.filter(|_| suspects.references && !table.any_trigger) {
            let Some(columns) = written(&reference.columns) else { continue };
            let parts: Vec<_> =
                reference.columns.iter().map(|name| query.compute(&identifier(name))).collect();
            let equal: Vec<_> = (reference.parent_columns.iter().zip(&reference.operators).zip(&parts))
                .map(|((theirs, (equals, cast)), ours)| {
                    format!("{} {equals} {ours}{cast}", identifier(theirs))
                })
                .collect();
            let orphan = format!(
                "num_nulls({}) = 0 AND NOT EXISTS (SELECT FROM {} WHERE {} OFFSET 0)",
                parts.join(", "),
                reference.parent,
                equal.join(" AND ")
            );
            query.rule(
                format!("the row violates foreign key constraint \"{}\"", reference.name),
                columns,
                &orphan,
            );
        }
        let inputs: BTreeSet<_> = query.rules.iter().flat_map(|rule| rule.columns.iter().copied()).collect();
        (!inputs.is_empty()).then_some(Screen { query, inputs })
    }

    /// `rows` are in ascending order, and so are the verdicts.
    pub async fn ask(
        &self,
        session: &mut Session,
        plan: &Plan,
        cells: &[Cells],
        rows: &[u32],
    ) -> sqlx::Result<Verdicts> {
        let arrays: Vec<_> = self.inputs.iter().map(|&at| SqlArray::of(&cells[at]).encode(rows)).collect();
        let sql = assemble(&self.query, plan, &self.inputs, rows.len());
        let mut answers: Vec<(i32, Option<i32>)> = Vec::new();
        for answer in session.query(&sql, datum::arguments(&arrays)?).await? {
            let (numbers, broken): (Vec<i32>, Vec<Option<i32>>) = (answer.try_get(0)?, answer.try_get(1)?);
            answers.extend(numbers.into_iter().zip(broken));
        }
        if answers.is_empty() {
            return Ok(Verdicts::default());
        }
        answers.sort_unstable();
        let texts: BTreeMap<_, _> = self.inputs.iter().map(|&at| (at, cells[at].texts())).collect();
        let text = |column: usize, row: u32| {
            let texts = &texts[&column];
            texts.is_valid(row as usize).then(|| texts.value(row as usize))
        };
        let (mut verdicts, mut values) = (Verdicts::default(), String::new());
        for (number, broken) in answers {
            let row = rows[number as usize - 1];
            let Some(rule) = broken.map(|rule| &self.query.rules[rule as usize]) else {
                verdicts.repeats.push(row);
                continue;
            };
            values.clear();
            for &column in &rule.columns {
                let value = text(column, row).map_or_else(|| "null".to_owned(), quote);
                let comma = if values.is_empty() { "" } else { ", " };
                values.extend([comma, &plan.columns[column].target.name, " is ", &value]);
            }
            verdicts.bad.push((row, [&rule.offence, ": ", &tidy(&values)].concat()));
        }
        Ok(verdicts)
    }
}

fn assemble(query: &Query, plan: &Plan, inputs: &BTreeSet<usize>, rows: usize) -> String {
    let given = given(inputs.iter().map(|&at| &plan.columns[at]), &[], Some(rows));
    let repeats = if query.repeats.is_empty() { "false".to_owned() } else { query.repeats.join(" OR ") };
    format!(
        "SELECT array_agg({ROW}), array_agg(broken) FROM (
             SELECT {ROW}, CASE {broken} END AS broken, {repeats} AS repeats FROM (
                 SELECT * {computed} FROM {given}
             ) AS keyed OFFSET 0
         ) AS judged WHERE broken IS NOT NULL OR repeats HAVING count(*) > 0",
        broken = query.broken.join(" "),
        computed = query.computed.concat(),
    )
}

//! Looks at the input when the step opens, and decides between key ranges and one statement.

use batchline_api::{Cx, Failure, Located, Partition, Result, Survey, to_json};
use indexmap::IndexSet;
use sqlx::{Column, Row};

use super::{
    Reader, begin,
    columns::{Table, describe, probe, refuse_repeats},
    explain::Step,
    failure,
    plan::{BY_INDEX, Plan, Ranges},
    ranges::key_of,
};
use crate::postgres::session::Session;

const SAMPLE_ROWS: usize = 1000;
/// To walk a large table's key for a small share of its rows costs more than to carry those rows.
const SPARSE_SHARE: f64 = 0.05;
const LARGE_ROWS: f64 = 100_000.0;

pub async fn survey(reader: &Reader, cx: &Cx) -> Result<Survey> {
    let failed = |error| failure(&reader.database, &error);
    let (input, from) = (&reader.input, reader.input.from(&cx.scope)?);
    let (mut session, _) = begin(&reader.database, cx, "").await.map_err(failed)?;
    let table = match &input.table {
        Some(shown) => Table::inspect(&mut session, &input.name, shown).await?,
        None => {
            let probed = session.run(&probe("*", &from)).await.map_err(failed)?;
            let names = probed.iter().flat_map(Row::columns).map(|column| column.name().to_owned());
            Table { columns: names.collect(), may_be_wide: true, ..Table::default() }
        }
    };
    let mut plan = choose_columns(reader, &mut session, &table, &from).await?;
    let rows = Step::of(&mut session, &plan.select(&from, "true")).await.map_err(failed)?.rows;
    let is_sparse = input.has_condition() && {
        let all = format!("SELECT FROM {}", input.relation(&cx.scope)?);
        let all = Step::of(&mut session, &all).await.map_err(failed)?.rows;
        all >= LARGE_ROWS && rows < all * SPARSE_SHARE
    };
    // The columns of a query or an heir may be null or repeated, whatever those behind them are.
    let is_constrained = input.table.is_some() && !table.inherited;
    let parts = bound_parts(&plan, reader.snapshot, is_constrained);
    if parts > 0 && (!is_sparse || reader.snapshot == Some(false)) {
        let nullable = !(is_constrained && plan.columns[plan.key[0]].not_null);
        let ranges = Ranges { parts, span: None, nullable, row_bytes: None };
        plan.ranges =
            find_ranges(&mut session, &plan, &from, ranges, table.may_be_wide).await.map_err(failed)?;
    }
    session.end("ROLLBACK").await.map_err(failed)?;
    if plan.ranges.is_none() && reader.snapshot == Some(false) {
        return Err(Failure::invalid(format!("no index lets {} be read in ranges of a key", plan.label))
            .advise("name a `key` that a B-tree index begins with, or leave out `snapshot: false`"));
    }
    Ok(Survey {
        schemas: vec![plan.schema()],
        partitions: vec![Partition { label: plan.label.clone(), spec: to_json(&plan) }],
        // Counts are stored as bigints.
        rows_estimate: Some((rows as i64).unsigned_abs()),
        ..Survey::default()
    })
}

async fn choose_columns(reader: &Reader, session: &mut Session, table: &Table, from: &str) -> Result<Plan> {
    let label = reader.input.label();
    let resolve = |names: &[Located<String>], default: Option<&Vec<String>>| {
        let named: Vec<_> = names.iter().map(|name| table.column(label, name)).collect::<Result<_>>()?;
        refuse_repeats(&named, "name it once")?;
        Ok::<_, Failure>(if named.is_empty() { default.cloned().unwrap_or_default() } else { named })
    };
    refuse_repeats(&table.columns, "give one of them another name with AS")?;
    let wanted = resolve(&reader.columns, Some(&table.columns))?;
    if wanted.is_empty() {
        return Err(Failure::invalid(format!("{label} has no columns")).advise("read something that has"));
    }
    let key = resolve(&reader.key, table.keys.first().filter(|_| table.has_primary_key))?;
    // A key that the job has not asked for may be one that the role cannot read.
    let within = |names: &[String]| table.keys.iter().find(|it| it.iter().all(|name| names.contains(name)));
    let unique = within(&key).or_else(|| within(&wanted)).cloned().unwrap_or_default();
    let mut names: IndexSet<_> = wanted.iter().cloned().collect();
    let [key, unique] =
        [key, unique].map(|it| it.into_iter().map(|name| names.insert_full(name).0).collect());
    Ok(Plan {
        label: label.to_owned(),
        relation: reader.input.name.clone(),
        columns: describe(session, &Vec::from_iter(names), from).await?,
        wanted: wanted.len(),
        key,
        unique,
        ranges: None,
    })
}

/// How many of the key's leading columns may bound a range. A row whose key changes moves to another range,
/// and is then missed or read twice, so only the primary key is trusted unless the job says otherwise.
fn bound_parts(plan: &Plan, snapshot: Option<bool>, is_constrained: bool) -> usize {
    let key = || plan.key_columns(plan.key.len());
    let steady = key().take_while(|column| snapshot.map_or(column.primary, |snapshot| !snapshot)).count();
    // Nulls have no place in a comparison of rows.
    let comparable = key().take_while(|column| is_constrained && column.not_null).count();
    steady.min(comparable.max(1))
}

/// Uses as many of `ranges.parts` as some index serves. `None` if it serves none.
async fn find_ranges(
    session: &mut Session,
    plan: &Plan,
    from: &str,
    mut ranges: Ranges,
    may_be_wide: bool,
) -> sqlx::Result<Option<Ranges>> {
    session.run(BY_INDEX).await?;
    let (relation, leading) = (&plan.relation, &plan.columns[plan.key[0]]);
    let (column, unknown) = (leading.operand(relation), format!("(SELECT NULL::{})", leading.sql_type));
    let range = format!("{column} >= {unknown} AND {column} < {unknown}");
    if !Step::of(session, &plan.select(from, &range)).await?.walks_an_index() {
        return Ok(None);
    }
    while ranges.parts > 1 {
        let ordered =
            format!("SELECT {from} AND {range} ORDER BY {}", plan.key_list(relation, ranges.parts, ""));
        if !Step::of(session, &ordered).await?.sorts() {
            break;
        }
        ranges.parts -= 1;
    }
    let ordered = |items: &str, direction: &str, count: usize| {
        let order = plan.key_list(relation, ranges.parts, direction);
        format!("SELECT {items} {from} AND {} ORDER BY {order} LIMIT {count}", plan.has_key(true))
    };
    let texts = plan.key_texts(relation, ranges.parts);
    // One statement, so that both ends are of the same moment.
    let ends = format!("({}) UNION ALL ({})", ordered(&texts, "", 1), ordered(&texts, " DESC", 1));
    if let [least, greatest] = &session.run(&ends).await?[..] {
        ranges.span = Some((key_of(least, ranges.parts)?, key_of(greatest, ranges.parts)?));
    }
    if !may_be_wide {
        let sample = ordered(&plan.weight(), "", SAMPLE_ROWS);
        let widest = session.run(&format!("SELECT max(bytes)::bigint FROM ({sample}) sample(bytes)")).await?;
        let widest: Option<i64> = widest.first().ok_or(sqlx::Error::RowNotFound)?.try_get(0)?;
        ranges.row_bytes = widest.map(i64::unsigned_abs);
    }
    Ok(Some(ranges))
}

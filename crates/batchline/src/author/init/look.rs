//! Looks at a source through the reader that the job will use.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use arrow_array::cast::AsArray;
use batchline_api::{
    Cut, Cx, Failure, Read, Result, Scope, Source, Type, quote, spelling_of, type_of,
    values::spelling::DecimalMark,
};
use batchline_connectors::json::is_json;
use futures::TryStreamExt;
use indexmap::IndexMap;

use super::{
    args::ReadingArgs,
    evidence::{self, Evidence, Holds, Proposal},
};

const TIME_MAX: Duration = Duration::from_secs(5);
const CHUNK_ROWS: usize = 10_000;
/// The most that a Postgres table can have.
const COLUMNS_MAX: usize = 1600;

pub struct Column {
    pub name: String,
    pub proposal: Proposal,
    /// The source gives text, and the type is ours.
    pub is_inferred: bool,
}

#[derive(Default)]
pub struct Findings {
    pub columns: Vec<Column>,
    pub decimal: Option<DecimalMark>,
    /// What the types rest on, where they are inferred.
    pub basis: Option<String>,
    pub warnings: Vec<String>,
}

/// `kind` names the reader.
pub async fn look(source: &dyn Source, kind: &str, reading: &ReadingArgs) -> Result<Findings> {
    let cx = Cx { chunk_rows: CHUNK_ROWS, ..Cx::detached(Scope::default()) };
    let survey = source.survey(&cx).await?;
    let mut fields = IndexMap::new();
    for field in survey.schemas.iter().flat_map(|schema| schema.fields()) {
        fields.entry(field.name().clone()).or_insert(field);
    }
    if fields.is_empty() {
        return Err(Failure::invalid("the source is empty").advise("draft the job from one that has rows"));
    }
    if fields.len() > COLUMNS_MAX {
        return Err(Failure::invalid(format!("the source has {} columns", fields.len()))
            .advise(format!("a job is drafted from a source that has at most {COLUMNS_MAX}")));
    }
    if survey.schemas.iter().any(|schema| schema.fields().len() != fields.len()) {
        return Err(Failure::invalid("the files do not all have the same columns")
            .advise("draft a job for each kind of file"));
    }
    if !matches!(kind, "csv" | "json" | "jsonl") {
        let columns = fields.into_iter().map(|(name, field)| {
            let proposal = if kind == "mongodb" { Proposal::json() } else { Proposal::of(type_of(field)?) };
            Ok(Column { name, proposal, is_inferred: false })
        });
        return Ok(Findings { columns: columns.collect::<Result<_>>()?, ..Findings::default() });
    }

    let semicolons = fields.values().any(|field| spelling_of(field).semicolons);
    let columns = fields.into_iter().map(|(name, field)| {
        let holds = match kind {
            "csv" => Holds::Anything,
            _ if is_json(field) => Holds::Json,
            _ => Holds::Strings,
        };
        (name, Evidence::new(holds, &spelling_of(field), reading.date_format.as_deref()))
    });
    let mut sample = Sample {
        columns: columns.collect(),
        rows: 0,
        rows_max: reading.sample,
        unreadable: 0,
        first_unreadable: None,
        started: Instant::now(),
    };
    let mut is_whole = true;
    'files: for partition in survey.partitions {
        let mut cuts = source.split(&cx, partition.spec.clone(), None);
        while let Some(cut) = cuts.try_next().await? {
            let read = match cut {
                Cut::Chunk(chunk) => source.read(&cx, &partition.spec, &chunk.bounds).await?,
                Cut::Carried(chunk, bytes) => source.unpack(&cx, &partition.spec, &chunk.bounds, bytes)?,
                Cut::Fork(_) | Cut::Cursor(_) => continue,
            };
            if sample.take(&read, &cx)?.is_break() {
                is_whole = false;
                break 'files;
            }
        }
    }
    let may_lack_header = kind == "csv" && reading.names.is_empty();
    let mut findings = sample.conclude(is_whole, semicolons, may_lack_header, &cx);
    findings.decimal = findings.decimal.filter(|_| reading.decimal.is_none());
    Ok(findings)
}

struct Sample {
    columns: IndexMap<String, Evidence>,
    rows: u64,
    rows_max: Option<u64>,
    unreadable: usize,
    first_unreadable: Option<String>,
    started: Instant,
}

impl Sample {
    /// Breaks off where it leaves a row unseen.
    fn take(&mut self, read: &Read, cx: &Cx) -> Result<ControlFlow<()>> {
        let wanted = match self.rows_max {
            Some(most) => read.rows.len().min((most - self.rows).try_into().unwrap_or(usize::MAX)),
            None if self.rows > 0 && self.started.elapsed() > TIME_MAX => return Ok(ControlFlow::Break(())),
            None => read.rows.len(),
        };
        for row in read.unreadable.iter().map(|it| &it.row) {
            // The rows that did decode may be misread too.
            if row.reason.contains("`encoding:") {
                return Err(Failure::invalid(&row.reason).at((read.place)(row.origin)));
            }
            self.unreadable += 1;
            self.first_unreadable
                .get_or_insert_with(|| format!("{}: {}", (read.place)(row.origin), row.reason));
        }
        for (field, array) in read.rows.columns() {
            if let (Some(evidence), Some(texts)) =
                (self.columns.get_mut(field.name()), array.as_string_opt::<i32>())
            {
                let values: Vec<_> = texts.iter().take(wanted).flatten().collect();
                evidence.learn(values.iter().copied(), &cx.scope.zone);
            }
        }
        self.rows += wanted as u64;
        Ok(if wanted < read.rows.len() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    }

    fn conclude(self, is_whole: bool, semicolons: bool, may_lack_header: bool, cx: &Cx) -> Findings {
        let decimal = evidence::decimal_mark(self.columns.values(), semicolons);
        let column = |(name, evidence): (&String, &Evidence)| Column {
            name: name.clone(),
            proposal: evidence.propose(decimal),
            is_inferred: true,
        };
        let columns: Vec<_> = self.columns.iter().map(column).collect();
        let mut warnings = Vec::new();
        let mut typed =
            columns.iter().filter(|it| it.proposal.ty != Type::Text).map(|it| &it.name).peekable();
        if let Some(&first) = typed.peek().filter(|_| may_lack_header)
            && typed.all(|name| self.columns[name].could_hold(name, &cx.scope.zone))
        {
            warnings.push(format!(
                "the header looks like a row, with {} for a name; if the file has no header, draft again with --names",
                quote(first)
            ));
        }
        warnings.extend(self.first_unreadable.map(|first| {
            let count = self.unreadable;
            format!("{count} of the rows cannot be read, and will fail the step unless it has `skip`. The first is {first}")
        }));
        let seen = format!("{} {}", self.rows, if self.rows == 1 { "row" } else { "rows" });
        warnings.extend((!is_whole).then(|| {
            format!(
                "only the first {seen} were seen, so a later value may not suit its type, or lose a leading zero; \
                 --sample sets how many are"
            )
        }));
        let basis =
            format!("The types suit the {}{seen} of the source.", if is_whole { "" } else { "first " });
        Findings { columns, decimal, basis: Some(basis), warnings }
    }
}

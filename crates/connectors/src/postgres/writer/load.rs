//! Writes a chunk's rows, and finds those that the table refuses.

use std::{collections::BTreeMap, ops::Range};

use arrow_array::Array;
use batchline_api::{BadRow, Cx, Kind, Result, Rows, async_trait, quote};

use super::{
    cast::Cells,
    plan::Plan,
    screen::{Screen, Suspects},
    send::Sender,
    table::{Table, rules_stamp, stamp},
};
use crate::postgres::{
    error,
    narrow::{KEEP, Pieces, Refusal, UNDO, narrow},
    session::Session,
};

/// Rows that repeat a key wait for a later round. A long chain of them is left to the search.
const ROUNDS_MAX: usize = 6;

pub struct Outcome {
    pub bad: Vec<BadRow>,
    /// What the next chunk should be screened for before it is copied.
    pub suspects: Suspects,
    /// The table's constraints are no longer those that were inspected.
    pub stale: bool,
}

/// The reasons by row.
struct Faults {
    found: BTreeMap<u32, String>,
    tolerated: usize,
}

impl Faults {
    /// Keeps the first reason of a row, and no more rows than it takes to pass the limit.
    fn add(&mut self, row: u32, reason: String) {
        self.found.entry(row).or_insert(reason);
        if self.found.len() - 1 > self.tolerated {
            self.found.pop_last();
        }
    }

    /// Rows from here on need not be looked at, since the chunk fails before them.
    fn horizon(&self) -> u32 {
        let last = self.found.last_key_value().filter(|_| self.found.len() > self.tolerated);
        last.map_or(u32::MAX, |(&row, _)| row)
    }

    /// `rows` are in ascending order.
    fn strike_from(&self, rows: &mut Vec<u32>) {
        if !self.found.is_empty() {
            let (horizon, mut ahead) = (self.horizon(), self.found.keys().peekable());
            rows.retain(|row| {
                while ahead.next_if(|bad| *bad < row).is_some() {}
                *row < horizon && ahead.peek() != Some(&row)
            });
        }
    }
}

struct Load<'a> {
    session: &'a mut Session,
    table: &'a Table,
    plan: &'a Plan,
    cells: &'a [Cells],
    sender: Sender<'a>,
    faults: Faults,
    suspects: Suspects,
    stale: bool,
    /// The subtransactions that have written rows and were not rolled back.
    live_pieces: usize,
}

pub async fn load(
    session: &mut Session,
    cx: &Cx,
    (table, plan): (&Table, &Plan),
    rows: &Rows,
    suspects: Suspects,
) -> Result<Outcome> {
    let mut faults =
        Faults { found: BTreeMap::new(), tolerated: cx.skip_limit.try_into().unwrap_or(usize::MAX) };
    let cells = convert(cx, table, plan, rows, &mut faults);
    let mut sound = (0..rows.len() as u32).collect();
    faults.strike_from(&mut sound);
    let sender = Sender::new((table, plan), &cells, &sound);
    let refused_by_us = faults.found.len();
    let mut load =
        Load { session, table, plan, cells: &cells, sender, faults, suspects, stale: false, live_pieces: 0 };
    load.run(sound).await?;
    let Load { faults, suspects, stale, .. } = load;
    let suspects = if faults.found.len() > refused_by_us { suspects } else { Suspects::default() };
    let bad = faults.found.into_iter().map(|(row, reason)| rows.bad_row(row as usize, reason)).collect();
    Ok(Outcome { bad, suspects, stale })
}

/// Shows, with no rows, whether the server would take the plan's statement.
pub async fn rehearse(
    session: &mut Session,
    cx: &Cx,
    (table, plan): (&Table, &Plan),
    none: &Rows,
) -> Result<()> {
    let cells = convert(cx, table, plan, none, &mut Faults { found: BTreeMap::new(), tolerated: 0 });
    Sender::new((table, plan), &cells, &[]).rehearse(session).await
}

fn convert(cx: &Cx, table: &Table, plan: &Plan, rows: &Rows, faults: &mut Faults) -> Vec<Cells> {
    let columns = plan.columns.iter().map(|mapping| {
        let mut cells = Cells::convert(mapping, rows.batch.column(mapping.source), &cx.scope.zone);
        let name = &mapping.shown;
        for (row, reason) in std::mem::take(&mut cells.misfits) {
            faults.add(row as u32, format!("column {name}: {reason}"));
        }
        let array = &cells.column.array;
        if mapping.target.not_null && !table.mending_trigger && array.null_count() > 0 {
            for row in (0..array.len()).filter(|row| array.is_null(*row) && !cells.literals.contains_key(row))
            {
                faults.add(row as u32, format!("column {name}: null violates its not-null constraint"));
            }
        }
        cells
    });
    columns.collect()
}

impl Load<'_> {
    async fn run(&mut self, mut rows: Vec<u32>) -> Result<()> {
        let mut round = 0;
        loop {
            round += 1;
            self.faults.strike_from(&mut rows);
            let mut repeats = self.screen(&rows).await?;
            if round >= ROUNDS_MAX {
                repeats.clear();
            }
            let mut now = rows.clone();
            self.faults.strike_from(&mut now);
            now.retain(|row| repeats.binary_search(row).is_err());
            if let Some(refusal) = self.try_send(&now).await? {
                let suspects = self.suspects.with(error::code(&refusal));
                if std::mem::replace(&mut self.suspects, suspects) != suspects
                    && Screen::new(self.table, self.plan, suspects).is_some()
                {
                    continue;
                }
                self.search(&now, refusal).await?;
            }
            if repeats.is_empty() {
                return Ok(());
            }
            self.execute(KEEP).await?;
            rows = repeats;
        }
    }

    /// Notes the rows that are sure to be refused, and gives those that repeat an earlier row's key.
    async fn screen(&mut self, rows: &[u32]) -> Result<Vec<u32>> {
        let wanted = self.suspects != Suspects::default() && !self.stale && !rows.is_empty();
        let Some(screen) = wanted.then(|| Screen::new(self.table, self.plan, self.suspects)).flatten() else {
            return Ok(Vec::new());
        };
        let rules = self.execute(&rules_stamp(&self.table.sql_name)).await?;
        self.stale = stamp(&rules) != self.table.rules_stamp;
        if self.stale {
            return Ok(Vec::new());
        }
        match screen.ask(self.session, self.plan, self.cells, rows).await {
            Ok(verdicts) => {
                verdicts.bad.into_iter().for_each(|(row, reason)| self.faults.add(row, reason));
                Ok(verdicts.repeats)
            }
            Err(error) if error::kind(&error) == Kind::Transient => Err(self.session.failure(&error)),
            // A value that cannot be read, or a table that this role may not read. Writing will tell.
            Err(error) => {
                tracing::debug!(error = error::describe(&error), "could not screen a chunk for bad rows");
                self.execute(UNDO).await.map(|_| Vec::new())
            }
        }
    }

    /// Writes what it can of `rows`, which have just been refused as a whole.
    async fn search(&mut self, rows: &[u32], refusal: sqlx::Error) -> Result<()> {
        let mut live_pieces = self.live_pieces;
        narrow(&mut Refused { load: self, rows }, rows.len(), Load::refusal(&refusal), &mut live_pieces)
            .await?;
        self.live_pieces = live_pieces;
        Ok(())
    }

    fn refusal(error: &sqlx::Error) -> Refusal {
        Refusal { reason: Load::reason(error), line: Load::line_of(error) }
    }

    /// Gives the error if a row is at fault, and then nothing was written.
    async fn try_send(&mut self, rows: &[u32]) -> Result<Option<sqlx::Error>> {
        match self.send(rows).await {
            Ok(()) => Ok(None),
            Err(error) if error::kind(&error) == Kind::Row => self.execute(UNDO).await.map(|_| Some(error)),
            Err(error) => Err(self.session.failure(&error)),
        }
    }

    async fn send(&mut self, rows: &[u32]) -> sqlx::Result<()> {
        for row in self.sender.send(self.session, rows).await? {
            let shown = |&at: &usize| {
                let value = self.cells[at].text(row as usize).map_or("null".to_owned(), |text| quote(&text));
                format!("{} is {value}", self.plan.columns[at].shown)
            };
            let key: Vec<_> = self.plan.matched.iter().map(shown).collect();
            self.faults
                .add(row, format!("there is no row to update where {}", error::tidy(&key.join(" and "))));
        }
        Ok(())
    }

    async fn execute(&mut self, sql: &str) -> Result<Vec<sqlx::postgres::PgRow>> {
        self.session.run(sql).await.map_err(|error| self.session.failure(&error))
    }

    /// The first number after the table's name in `COPY t, line 7, column c: "x"`, in whatever language.
    fn line_of(error: &sqlx::Error) -> Option<usize> {
        let mut numbers = copy_context(error)?.split(|char: char| !char.is_ascii_digit());
        numbers.find(|number| !number.is_empty())?.parse().ok()
    }

    fn reason(error: &sqlx::Error) -> String {
        let column = copy_context(error).and_then(|context| context.strip_prefix("line 1, column "));
        match column {
            Some(column) => format!("column {}: {}", error::tidy(column), error::describe(error)),
            None => error::describe(error),
        }
    }
}

struct Refused<'a, 'b> {
    load: &'a mut Load<'b>,
    rows: &'a [u32],
}

#[async_trait]
impl Pieces for Refused<'_, '_> {
    async fn execute(&mut self, sql: &str) -> Result<()> {
        self.load.execute(sql).await.map(drop)
    }

    async fn try_piece(&mut self, piece: Range<usize>) -> Result<Option<Refusal>> {
        Ok(self.load.try_send(&self.rows[piece]).await?.as_ref().map(Load::refusal))
    }

    async fn write_again(&mut self, pieces: &[Range<usize>]) -> Result<()> {
        let rows: Vec<_> = pieces.iter().flat_map(|piece| &self.rows[piece.clone()]).copied().collect();
        self.load.send(&rows).await.map_err(|error| self.load.session.failure(&error))
    }

    fn blame(&mut self, row: usize, reason: String) {
        self.load.faults.add(self.rows[row], reason);
    }

    fn is_past_limit(&self, row: usize) -> bool {
        self.rows[row] >= self.load.faults.horizon()
    }
}

fn copy_context(error: &sqlx::Error) -> Option<&str> {
    let context = error::from_server(error)?.r#where()?.lines().find(|line| line.contains("COPY "))?;
    Some(context.split_once(", ")?.1)
}

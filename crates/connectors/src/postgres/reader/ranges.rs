//! Walks the key's index, and cuts it into ranges. No transaction lasts longer than one cut.

use batchline_api::{Chunk, Cut, Result, to_json};
use sqlx::{Row, postgres::PgRow};

use super::{
    Cuts, Reading, begin,
    plan::{BY_INDEX, Bounds, Key, Range, Ranges, describe_key},
};

const CHUNK_BYTES_MAX: u64 = 32 << 20;
const NARROW_BYTES_MAX: u64 = 1024;

/// The key at which the next chunk begins. `None` once only the rows with a null key are left.
type Cursor = Option<Key>;

pub fn key_of(row: &PgRow, parts: usize) -> sqlx::Result<Key> {
    (0..parts).map(|part| row.try_get(part)).collect()
}

impl Reading<'_> {
    pub(super) async fn cut_ranges(
        &self,
        ranges: &Ranges,
        cursor: Option<Cursor>,
        cuts: &mut Cuts,
    ) -> Result<()> {
        let mut next = cursor.unwrap_or_else(|| ranges.span.as_ref().map(|(least, _)| least.clone()));
        while let Some(from) = next {
            let rest = Range { from, until: None };
            let (range, rows) = self
                .next_range(ranges, &rest, self.cx.chunk_rows)
                .await
                .map_err(|error| self.failure(&error))?;
            next = if rows == 0 && range.until.is_some() {
                // No range can part rows that share a key, and these are too many for a chunk.
                self.carry(&self.plan.compare("=", &range.from, 0), cuts).await?;
                self.second_key(ranges, &rest).await.map_err(|error| self.failure(&error))?
            } else {
                let until = range.until.clone();
                cuts.give(Ok(Cut::Chunk(self.chunk(ranges, range, rows)))).await;
                until
            };
            if next.is_some() || ranges.nullable {
                cuts.give(Ok(Cut::Cursor(to_json(&next)))).await;
            }
        }
        if ranges.nullable { self.carry(&self.plan.has_key(false), cuts).await } else { Ok(()) }
    }

    /// At most `most` ranges that make up `rest`.
    pub(super) async fn divide(
        &self,
        ranges: &Ranges,
        mut rest: Range,
        most: usize,
    ) -> sqlx::Result<Vec<Chunk>> {
        let rows_each =
            self.cx.chunk_rows.max((self.count(ranges, &rest).await? as usize).div_ceil(most.max(1)));
        let mut pieces = Vec::new();
        while pieces.len() + 1 < most {
            let (mut range, mut rows) = self.next_range(ranges, &rest, rows_each).await?;
            if rows == 0 {
                // The rows of one key stay together, however many they are.
                range.until = self.second_key(ranges, &rest).await?.or(rest.until.clone());
                rows = self.count(ranges, &range).await?;
            }
            let next = range.until.clone().filter(|_| range.until != rest.until);
            pieces.push(self.chunk(ranges, range, rows));
            let Some(next) = next else { return Ok(pieces) };
            rest.from = next;
        }
        let rows = self.count(ranges, &rest).await?;
        pieces.push(self.chunk(ranges, rest, rows));
        Ok(pieces)
    }

    fn chunk(&self, ranges: &Ranges, range: Range, rows: u64) -> Chunk {
        let names = self.plan.key_columns(ranges.parts).map(|column| column.name.as_str());
        let start = describe_key(names.zip(range.from.iter().map(|text| Some(text.as_str()))));
        Chunk {
            place: format!("{} from {start}", self.plan.label),
            bounds: to_json(&Bounds::Keys(range)),
            rows,
        }
    }

    async fn ask(&self, query: &str) -> sqlx::Result<Option<PgRow>> {
        let (session, rows) = begin(self.database, self.cx, &format!("{BY_INDEX} {query}")).await?;
        session.end("ROLLBACK").await?;
        Ok(rows.into_iter().next())
    }

    /// The longest range that begins `rest` and fits a chunk, with how many rows it holds.
    async fn next_range(&self, ranges: &Ranges, rest: &Range, rows_max: usize) -> sqlx::Result<(Range, u64)> {
        let mut range = rest.clone();
        if let Some(row) =
            self.ask(&self.first_beyond(ranges, &self.plan.within(ranges, rest), rows_max)).await?
        {
            range.until = Some(key_of(&row, ranges.parts)?);
            if self.plan.is_unique(ranges.parts) {
                return Ok((range, row.try_get::<i64, _>(ranges.parts)?.unsigned_abs()));
            }
        }
        // The server would look through all the rows of a key to find none between it and itself.
        if range.until.as_ref() == Some(&range.from) {
            return Ok((range, 0));
        }
        let rows = self.count(ranges, &range).await?;
        Ok((range, rows))
    }

    async fn count(&self, ranges: &Ranges, range: &Range) -> sqlx::Result<u64> {
        let count = format!("SELECT count(*) {} AND {}", self.from, self.plan.within(ranges, range));
        Ok(self.ask(&count).await?.ok_or(sqlx::Error::RowNotFound)?.try_get::<i64, _>(0)?.unsigned_abs())
    }

    /// A query for the key of the first row that a chunk has no room for, and the count of those before it.
    fn first_beyond(&self, ranges: &Ranges, rest: &str, rows_max: usize) -> String {
        let (plan, from, rows) = (&self.plan, &self.from, rows_max.clamp(1, i32::MAX as usize) as u64);
        let (key, texts) =
            (plan.key_list(&plan.relation, ranges.parts, ""), plan.key_texts("cut", ranges.parts));
        // Narrow rows need only be counted, which the index alone can do.
        if let Some(bytes @ 1..=NARROW_BYTES_MAX) = ranges.row_bytes {
            let rows = rows.min(CHUNK_BYTES_MAX / bytes);
            return format!(
                "SELECT {texts}, {rows}::bigint
                 FROM (SELECT {key} {from} AND {rest} ORDER BY {key} OFFSET {rows} LIMIT 1) cut"
            );
        }
        format!(
            r#"SELECT {texts}, "rows before" FROM (
                   SELECT {key}, row_number() OVER so_far - 1 AS "rows before",
                       sum({}) OVER so_far AS "bytes so far"
                   {from} AND {rest} WINDOW so_far AS (ORDER BY {key} ROWS UNBOUNDED PRECEDING)) cut
               WHERE "rows before" = {rows} OR "rows before" > 0 AND "bytes so far" > {CHUNK_BYTES_MAX} LIMIT 1"#,
            plan.weight()
        )
    }

    /// The least key in `rest` that is above the one at which it begins.
    async fn second_key(&self, ranges: &Ranges, rest: &Range) -> sqlx::Result<Cursor> {
        let (plan, parts) = (&self.plan, ranges.parts);
        let query = format!(
            "SELECT {} {} AND {} AND {} ORDER BY {} LIMIT 1",
            plan.key_texts(&plan.relation, parts),
            self.from,
            plan.compare(">", &rest.from, 0),
            plan.within(ranges, rest),
            plan.key_list(&plan.relation, parts, "")
        );
        self.ask(&query).await?.map(|row| key_of(&row, parts)).transpose()
    }
}

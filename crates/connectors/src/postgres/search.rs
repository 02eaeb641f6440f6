//! Chooses which rows to try next, so as to find those that the server refuses in linear time.

use std::ops::Range;

/// Goes through the rows in order. Pieces grow while they pass, and shrink towards a row that fails.
pub struct Search {
    rows: usize,
    at: usize,
    size: usize,
    /// A bad row is thought to lie before this.
    bound: Option<Bound>,
    /// Where the present run of good rows began.
    run_start: usize,
    /// A row that the server pointed at was good, so its hints are not followed any more.
    misled: bool,
}

#[derive(Clone, Copy)]
struct Bound {
    end: usize,
    /// The server pointed at the row just before `end`.
    hinted: bool,
}

impl Search {
    pub fn new(rows: usize) -> Search {
        Search { rows, at: 0, size: rows, bound: None, run_start: 0, misled: false }
    }

    pub fn piece(&self) -> Range<usize> {
        self.at..self.rows.min(self.at + self.size.max(1))
    }

    pub fn passed(&mut self) {
        self.at = self.piece().end;
        self.misled |= self.bound.is_some_and(|bound| bound.hinted && bound.end <= self.at);
        self.bound = self.bound.filter(|bound| bound.end > self.at);
        self.size = match self.bound {
            Some(Bound { end, hinted: true }) => end - 1 - self.at,
            Some(Bound { end, hinted: false }) => (end - self.at) / 2,
            None => 2 * self.size.max(1),
        };
    }

    /// Gives the bad row once it has failed alone. `line` counts from 1 within the piece, and may be wrong.
    pub fn failed(&mut self, line: Option<usize>) -> Option<usize> {
        let piece = self.piece();
        if piece.len() == 1 {
            // The next bad row is likely about as far off, and a piece that stops short of it is not wasted.
            self.size = (self.at - self.run_start) / 2;
            (self.at, self.run_start, self.bound) = (piece.end, piece.end, None);
            return Some(piece.start);
        }
        let (line, half) =
            (line.filter(|line| !self.misled && (1..=piece.len()).contains(line)), piece.len() / 2);
        self.size = match (line, self.bound) {
            (Some(line), None) => line - 1,
            // A hint that follows a hint is not trusted to shrink the piece enough.
            (Some(line), Some(_)) => half.min(line - 1),
            (None, _) => half,
        };
        let hinted = line.is_some_and(|line| line - 1 == self.size);
        self.bound = Some(Bound { end: line.map_or(piece.end, |line| piece.start + line), hinted });
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_every_bad_row_with_linear_work_whatever_the_hints() {
        const ROWS: usize = 20_000;
        type Hint = fn(usize, usize) -> Option<usize>;
        let hints: [Hint; 4] = [|line, _| Some(line), |_, _| None, |_, last| Some(last), |_, _| Some(1)];
        for (hint, every) in
            hints.into_iter().flat_map(|hint| [1, 2, 7, 1000, ROWS].map(|every| (hint, every)))
        {
            let is_bad = |row: &usize| row % every == every - 1;
            let (mut search, mut found, mut sent) = (Search::new(ROWS), Vec::new(), 0);
            while !search.piece().is_empty() {
                let piece = search.piece();
                sent += piece.len();
                match piece.clone().position(|row| is_bad(&row)) {
                    Some(index) => found.extend(search.failed(hint(index + 1, piece.len()))),
                    None => search.passed(),
                }
            }
            assert_eq!(found, (0..ROWS).filter(is_bad).collect::<Vec<_>>());
            assert!(sent < 12 * ROWS, "sent {sent} rows with one in {every} bad");
        }
    }
}

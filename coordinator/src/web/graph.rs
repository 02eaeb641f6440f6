//! Lays a job's steps out from left to right, each after those that it waits for.

pub const NODE_WIDTH: usize = 188;
pub const NODE_HEIGHT: usize = 68;
const COLUMN: usize = NODE_WIDTH + 44;
const ROW: usize = NODE_HEIGHT + 20;
const MARGIN: usize = 12;

pub struct Graph {
    pub width: usize,
    pub height: usize,
    /// Each step's top left corner.
    pub corners: Vec<(usize, usize)>,
    /// SVG paths.
    pub edges: Vec<String>,
}

impl Graph {
    /// `after` holds, for each step, the indexes of those before it.
    pub fn of(after: &[Vec<usize>]) -> Graph {
        let mut depths = vec![0; after.len()];
        // A step may name one that is written below it, so one pass is not always enough.
        for _ in after {
            let before = depths.clone();
            for (step, earlier) in after.iter().enumerate() {
                depths[step] = earlier.iter().map(|&other| depths[other] + 1).max().unwrap_or(0);
            }
            if depths == before {
                break;
            }
        }
        let mut sizes = vec![0; depths.iter().max().map_or(0, |deepest| deepest + 1)];
        let mut seat = |&depth: &usize| {
            sizes[depth] += 1;
            (depth, sizes[depth] - 1)
        };
        let seats: Vec<(usize, usize)> = depths.iter().map(&mut seat).collect();
        let rows = sizes.iter().copied().max().unwrap_or(0);
        let corner = |&(depth, row): &(usize, usize)| {
            (MARGIN + depth * COLUMN, MARGIN + row * ROW + (rows - sizes[depth]) * ROW / 2)
        };
        let corners: Vec<_> = seats.iter().map(corner).collect();
        let edges = after
            .iter()
            .zip(&corners)
            .flat_map(|(earlier, to)| earlier.iter().map(|&from| edge(corners[from], *to)));
        Graph {
            width: 2 * MARGIN + NODE_WIDTH + sizes.len().saturating_sub(1) * COLUMN,
            height: 2 * MARGIN + NODE_HEIGHT + rows.saturating_sub(1) * ROW,
            edges: edges.collect(),
            corners,
        }
    }
}

fn edge(from: (usize, usize), to: (usize, usize)) -> String {
    let (x1, y1, x2, y2) = (from.0 + NODE_WIDTH, from.1 + NODE_HEIGHT / 2, to.0, to.1 + NODE_HEIGHT / 2);
    let bend = (COLUMN - NODE_WIDTH) / 2;
    let (out, into) = (x1 + bend, x2.saturating_sub(bend));
    if x2 <= x1 + COLUMN {
        return format!("M{x1} {y1}C{out} {y1} {into} {y2} {x2} {y2}");
    }
    // It passes above the row, so as not to seem to touch the steps between.
    let lane = from.1 - 8;
    let (joins, leaves) = (out + bend, into - bend);
    format!("M{x1} {y1}C{out} {y1} {out} {lane} {joins} {lane}H{leaves}C{into} {lane} {into} {y2} {x2} {y2}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branches_share_a_column_and_their_join_follows_even_if_written_first() {
        let graph = Graph::of(&[vec![2, 3], vec![], vec![1], vec![1]]);
        let [join, first, left, right] = graph.corners[..] else { panic!() };
        assert!(first.0 < left.0 && left.0 == right.0 && right.0 < join.0);
        assert!(left.1 + NODE_HEIGHT < right.1 && first.1 == join.1);
        assert_eq!(graph.edges.len(), 4);
    }
}

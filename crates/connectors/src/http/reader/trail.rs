//! Notices paging that goes round in a circle.

use serde::{Deserialize, Serialize};

/// Of the first steps, and as many of the latest. They are stored with every page.
const REMEMBERED: usize = 500;

/// The hashes of the cursors or links that have been followed. A circle that leads back to none of those which
/// are remembered comes back to `mark`, which moves ever less often (Brent's method).
#[derive(Default, Serialize, Deserialize)]
pub struct Trail {
    steps: u64,
    mark: Option<u64>,
    remembered: Vec<u64>,
}

impl Trail {
    /// Gives whether the step is new.
    pub fn step_to(&mut self, hash: u64) -> bool {
        if self.mark == Some(hash) || self.remembered.contains(&hash) {
            return false;
        }
        if self.remembered.len() == 2 * REMEMBERED {
            self.remembered.remove(REMEMBERED);
        }
        self.remembered.push(hash);
        self.steps += 1;
        if self.steps.is_power_of_two() {
            self.mark = Some(hash);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use batchline_api::{from_json, to_json};

    use super::*;

    /// Of pages 1 to 2,000, whose last leads back to this one, with the splitter begun anew now and then.
    fn pages_read_twice(back_to: u64) -> usize {
        let mut trail = Trail::default();
        let steps = (1..=2000).chain((back_to..=2000).cycle()).take(100_000).position(|page| {
            if page % 128 == 1 {
                trail = from_json(&to_json(&trail)).unwrap();
            }
            !trail.step_to(page)
        });
        steps.unwrap() - 2000
    }

    #[test]
    fn every_circle_is_found_and_one_to_an_early_or_a_late_page_at_once() {
        assert_eq!([1, 500, 1501, 2000].map(pages_read_twice), [0; 4]);
        assert_eq!([700, 1200].map(pages_read_twice), [1348, 848]);
    }
}

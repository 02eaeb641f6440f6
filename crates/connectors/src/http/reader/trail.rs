//! Notices paging that goes round in a circle.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

const REMEMBERED_MAX: usize = 100_000;

/// The hashes of the cursors or links that have been followed. Memory catches a circle as it closes. One that
/// is too long for memory, or spans a restart, comes back to `mark`, which moves ever less often (Brent's method).
#[derive(Default, Serialize, Deserialize)]
pub struct Trail {
    steps: u64,
    mark: Option<u64>,
    #[serde(skip)]
    remembered: HashSet<u64>,
}

impl Trail {
    /// Gives whether the step is new. One that is not becomes the mark, so that a restart refuses it too.
    pub fn step_to(&mut self, hash: u64) -> bool {
        if self.mark == Some(hash) || self.remembered.contains(&hash) {
            self.mark = Some(hash);
            return false;
        }
        if self.remembered.len() < REMEMBERED_MAX {
            self.remembered.insert(hash);
        }
        self.steps += 1;
        if self.steps.is_power_of_two() {
            self.mark = Some(hash);
        }
        true
    }
}

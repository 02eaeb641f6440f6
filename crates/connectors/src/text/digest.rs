//! A hash of a run of records: a polynomial over the xxh3 of each. It can slide along a file a record at a
//! time, which finds a chunk that has moved in one pass, however alike the records are.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

const PRIME: u64 = (1 << 61) - 1;
const BASE: u64 = 0x0b50_4f33_3f9d_e649;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest(u64);

/// What the first record of a run is multiplied by.
#[derive(Clone, Copy)]
pub struct Weight(u64);

/// Gives `a * b + c` modulo the prime, for numbers below it.
#[inline]
fn multiply_add(a: u64, b: u64, c: u64) -> u64 {
    let wide = u128::from(a) * u128::from(b) + u128::from(c);
    let folded = (wide as u64 & PRIME) + (wide >> 61) as u64;
    folded.min(folded.wrapping_sub(PRIME))
}

impl Digest {
    #[inline]
    pub fn of(record: &[u8]) -> Digest {
        Digest((xxh3_64(record) >> 3).min(PRIME - 1))
    }

    #[inline]
    pub fn push(&mut self, record: Digest) {
        self.0 = multiply_add(self.0, BASE, record.0);
    }

    pub fn pop_first(&mut self, record: Digest, weight: Weight) {
        self.0 = multiply_add(record.0, PRIME - weight.0, self.0);
    }
}

impl Weight {
    pub fn in_run_of(records: u64) -> Weight {
        Weight((1..records).fold(1, |power, _| multiply_add(power, BASE, 0)))
    }
}

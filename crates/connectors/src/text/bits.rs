//! Masks with a bit for each byte of a block.

/// Sets each bit that has an odd number of ones at or below it: the bytes within quotes.
#[inline(always)]
pub fn running_parity(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].iter().fold(bits, |bits, shift| bits ^ (bits << shift))
}

//! The target database, as `postgres/ledger.rs` in the connectors uses it.

use batchline_model::Tally;

/// Stands for a UUID: no two attempts at one task share it, even after a crash of the repository.
pub type Claim = u8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Receipt {
    pub claim: Claim,
    pub skipped: u8,
}

/// By chunk.
pub type Receipts = [Option<Receipt>; 2];

/// A `Tally` that can be hashed: read, filtered, written and skipped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Counts(pub [u8; 4]);

impl Counts {
    /// Of a chunk's four rows, one is filtered.
    pub fn of(receipt: Receipt) -> Counts {
        Counts([4, 1, 3 - receipt.skipped, receipt.skipped])
    }

    pub fn tally(self) -> Tally {
        let [read, filtered, written, skipped] = self.0.map(u64::from);
        Tally { read, filtered, written, skipped, ..Tally::default() }
    }

    pub fn plus(self, other: Counts) -> Counts {
        let mut sum = self.tally();
        sum.add(&other.tally()).unwrap();
        Counts([sum.read, sum.filtered, sum.written, sum.skipped].map(|count| count.try_into().unwrap()))
    }

    pub fn skipped(self) -> u64 {
        self.0[3].into()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Target {
    pub epoch: i64,
    pub receipts: Receipts,
    /// Whose rows the table holds. Unlike the receipts, they are never dropped.
    pub rows: Receipts,
    pub has_doubles: bool,
}

impl Target {
    pub fn commit(&mut self, chunk: usize, receipt: Receipt) {
        self.receipts[chunk] = Some(receipt);
        self.has_doubles |= self.rows[chunk].replace(receipt).is_some();
    }

    pub fn fence(&mut self, epoch: i64, keys: [bool; 2]) -> Receipts {
        self.epoch = self.epoch.max(epoch);
        std::array::from_fn(|chunk| self.receipts[chunk].filter(|_| keys[chunk]))
    }

    pub fn finish(&mut self, epoch: i64) {
        if self.epoch <= epoch {
            self.receipts = Receipts::default();
        }
    }
}

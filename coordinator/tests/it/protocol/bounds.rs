//! What one run of the checker explores.

use batchline_model::{SkipLimit, retry::Retry};

pub const CHUNKS: [usize; 2] = [0, 1];
pub const WORKERS: [usize; 2] = [0, 1];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A worker dies with its transaction and its unsent report, and another takes its place.
    Crash,
    /// The lease of a living attempt runs out. It may go on at any later time, or never.
    Freeze,
    /// A connection to the target breaks: unnoticed in a transaction, or just after COMMIT.
    Cut,
    /// The answer to a reservation or a report is lost, so the call is made again.
    Repeat,
    /// A copy of a claim arrives after its lease is gone, and takes the task anew.
    LateClaim,
    /// A task fails in a way that needs a person.
    Fatal,
    /// The broker doubles or loses a message.
    Broker,
    /// The repository crashes, and loses the last of the commits that did not wait for the disk.
    Rewind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    Stop,
    /// The execution is ended as an orphan, with no close. What its workers began may still go on.
    Kill,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Safeguard {
    ReceiptCheck,
    Fence,
    Reservation,
    AttemptNumber,
    DurableClose,
    EndingDeadBlockers,
}

#[derive(Clone, Copy)]
pub struct Bounds {
    /// For each chunk, the numbers of bad rows that an attempt may find.
    pub bad_rows: [&'static [u8]; 2],
    pub skip_limit: SkipLimit,
    pub one_partition: bool,
    pub retry: Retry,
    pub faults: &'static [Fault],
    /// In one run, of all kinds together.
    pub faults_max: u8,
    /// Happens at most once, at any time.
    pub halt: Option<Halt>,
    pub executions_max: u8,
    pub without: Option<Safeguard>,
}

impl Bounds {
    pub fn has(&self, safeguard: Safeguard) -> bool {
        self.without != Some(safeguard)
    }

    /// Without a broker any ready task may be claimed at any time, which is all that messages can do.
    pub fn has_broker(&self) -> bool {
        self.faults.contains(&Fault::Broker)
    }

    pub fn is_within_limit(&self) -> bool {
        let most = self.bad_rows.iter().filter_map(|counts| counts.iter().max());
        u64::from(most.sum::<u8>()) <= self.skip_limit.0
    }
}

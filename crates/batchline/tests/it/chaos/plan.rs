//! What a seed stands for: a job, a cluster and a schedule of faults.

use std::{fmt, time::Duration};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::{
    files,
    job::{Job, Variant},
    source::Source,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillWorker,
    /// Until the execution has ended.
    FreezeWorker,
    KillCoordinator,
    KillBothCoordinators,
    /// Until the execution has ended, or it is killed.
    FreezeCoordinator,
    KillBroker,
    WipeBroker,
    MemoryAlarm,
    PurgeQueues,
    DeleteQueues,
    CrashRepository,
    /// Every server that holds the job's input or output.
    CrashTarget,
    /// The server commits, and the connection breaks before its reply arrives.
    CutRepositoryCommit,
    CutTargetCommit,
    /// The connection to the coordinator breaks with a report on its way.
    LoseReport,
    DoubleMessages,
    LateMessages,
    GarbageMessages,
}

/// A broker takes seconds of processor time to boot, so those faults are rare.
const WEIGHTS: [(Fault, u32); 18] = [
    (Fault::KillWorker, 20),
    (Fault::FreezeWorker, 12),
    (Fault::KillCoordinator, 6),
    (Fault::KillBothCoordinators, 6),
    (Fault::FreezeCoordinator, 3),
    (Fault::KillBroker, 1),
    (Fault::WipeBroker, 1),
    (Fault::MemoryAlarm, 1),
    (Fault::PurgeQueues, 4),
    (Fault::DeleteQueues, 2),
    (Fault::CrashRepository, 8),
    (Fault::CrashTarget, 8),
    (Fault::CutRepositoryCommit, 6),
    (Fault::CutTargetCommit, 6),
    (Fault::LoseReport, 5),
    (Fault::DoubleMessages, 4),
    (Fault::LateMessages, 3),
    (Fault::GarbageMessages, 3),
];

const WHILE_SPLITTING: [(Fault, u32); 5] = [
    (Fault::KillWorker, 6),
    (Fault::FreezeWorker, 1),
    (Fault::KillBothCoordinators, 1),
    (Fault::CrashRepository, 1),
    (Fault::CrashTarget, 1),
];

pub const BROKER_OUTAGES: [Fault; 3] = [Fault::KillBroker, Fault::WipeBroker, Fault::MemoryAlarm];
pub const MOMENTS: [&str; 5] =
    ["before_begin", "before_commit", "after_commit", "before_report", "before_ack"];
/// A writer knows which parts count, and is about to join them.
pub const BEFORE_ASSEMBLY: &str = "chunks_listed";

/// How far the job is let go before the fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Just submitted: the checks, the staging step, the opening and the splitting.
    Start,
    Load,
    /// The load's last chunks, and the dropping of its receipts or the assembly of its output.
    Close,
    Tasklet,
}

/// What the fault waits for. At any cue but the first, one process is held there until the fault has struck.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cue {
    After(Duration),
    Moment(&'static str),
    /// A splitter has walked most of its input.
    Splitting,
    InCopy,
    /// A processor's call is on its way, and counts against the limits.
    InCall,
    /// A chunk's documents are on their way to MongoDB.
    Documents,
    /// An object is on its way to the bucket.
    Put,
    /// Half of the local output is joined, or the request that completes an upload is on its way.
    Assembling,
    DroppingReceipts,
    TargetCommit,
    RepositoryCommit,
    Report,
}

#[derive(Clone, Copy, Debug)]
pub struct Strike {
    pub fault: Fault,
    pub phase: Phase,
    pub cue: Cue,
    /// Chunks that may commit as it comes.
    pub chunks: u32,
    /// Picks the process, where the cue does not.
    pub victim: usize,
    /// How long what it killed stays down.
    pub outage: Duration,
}

impl Strike {
    fn new(fault: Fault, phase: Phase, cue: Cue, random: &mut StdRng) -> Strike {
        Strike {
            fault,
            phase,
            cue,
            chunks: random.random_range(1..=4),
            victim: random.random_range(0..6),
            outage: Duration::from_millis(random.random_range(0..1500)),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub seed: u64,
    pub job: Job,
    pub chunk: u32,
    /// Of each worker.
    pub slots: Vec<u32>,
    pub strikes: Vec<Strike>,
}

impl Plan {
    pub fn of(seed: u64, variant: Variant) -> Plan {
        let random = &mut StdRng::seed_from_u64(seed);
        let job = Job { variant, staged: random.random_bool(0.3) };
        let slots: Vec<_> = (0..random.random_range(2..=3)).map(|_| random.random_range(1..=3)).collect();
        let mut phases = vec![Phase::Load; random.random_range(2..=4)];
        if random.random_bool(0.3) {
            phases[0] = Phase::Start;
        }
        *phases.last_mut().unwrap() =
            *[Phase::Load, Phase::Load, Phase::Close, Phase::Tasklet].choose(random).unwrap();
        let mut plan = Plan { seed, job, chunk: random.random_range(17..=25), slots, strikes: Vec::new() };
        if variant.target.is_file() {
            plan.chunk = files::CHUNK;
            if random.random_bool(0.7) {
                *phases.last_mut().unwrap() = Phase::Close;
            }
        }
        // A splitter that walks keys alone does not pass the source's gate.
        if matches!(variant.source, Source::Snapshot | Source::Pages | Source::Cursor)
            && random.random_bool(0.6)
        {
            let fault = WHILE_SPLITTING.choose_weighted(random, |it| it.1).unwrap().0;
            plan.strikes.push(Strike::new(fault, Phase::Start, Cue::Splitting, random));
        }
        for phase in phases {
            let may_freeze = plan.count(Fault::FreezeWorker) + 1 < plan.slots.len();
            let weight = |&(fault, weight): &(Fault, u32)| match fault {
                Fault::FreezeWorker if !may_freeze => 0,
                Fault::FreezeCoordinator if plan.count(fault) > 0 => 0,
                // Later, the workers may hold every message that is left.
                Fault::PurgeQueues if phase != Phase::Load || plan.strikes.len() > 1 => 0,
                // No connection leads to a local file.
                Fault::CutTargetCommit if variant.target.is_file() && !variant.is_on_s3 => 0,
                Fault::KillWorker | Fault::FreezeWorker if variant.target.is_file() => 3 * weight,
                _ => weight,
            };
            let fault = WEIGHTS.choose_weighted(random, weight).unwrap().0;
            let cue = cue(variant, fault, phase, random);
            plan.strikes.push(Strike::new(fault, phase, cue, random));
        }
        plan
    }

    pub fn undisturbed(job: Job) -> Plan {
        let chunk = if job.variant.target.is_file() { files::CHUNK } else { 100 };
        Plan { seed: 0, job, chunk, slots: vec![1], strikes: Vec::new() }
    }

    pub fn count(&self, fault: Fault) -> usize {
        self.strikes.iter().filter(|strike| strike.fault == fault).count()
    }

    pub fn has_any(&self, faults: &[Fault]) -> bool {
        faults.iter().any(|fault| self.count(*fault) > 0)
    }

    pub fn waits_for_any(&self, cues: &[Cue]) -> bool {
        self.strikes.iter().any(|strike| cues.contains(&strike.cue))
    }
}

fn cue(variant: Variant, fault: Fault, phase: Phase, random: &mut StdRng) -> Cue {
    let Variant { target, is_enriched, is_on_s3, .. } = variant;
    let is_workers = matches!(fault, Fault::KillWorker | Fault::FreezeWorker);
    match (fault, phase) {
        (Fault::CutRepositoryCommit, _) => Cue::RepositoryCommit,
        (Fault::CutTargetCommit, _) if target.is_mongo() && phase != Phase::Tasklet => Cue::Documents,
        (Fault::CutTargetCommit, Phase::Close) if is_on_s3 => Cue::Assembling,
        (Fault::CutTargetCommit, _) if is_on_s3 && phase != Phase::Tasklet => Cue::Put,
        (Fault::CutTargetCommit, Phase::Close) => Cue::DroppingReceipts,
        (Fault::CutTargetCommit, _) => Cue::TargetCommit,
        (Fault::LoseReport, _) => Cue::Report,
        (_, Phase::Close) if target.is_file() => match (is_workers || is_on_s3) && random.random_bool(0.7) {
            true => Cue::Assembling,
            false => Cue::Moment(BEFORE_ASSEMBLY),
        },
        _ if random.random_bool(if is_workers { 0.2 } else { 0.5 }) => {
            Cue::After(Duration::from_millis(random.random_range(0..300)))
        }
        (_, Phase::Close) if !target.is_mongo() => Cue::DroppingReceipts,
        (_, Phase::Tasklet) => Cue::Moment(MOMENTS[2..].choose(random).unwrap()),
        _ if is_on_s3 && random.random_bool(0.4) => Cue::Put,
        _ if is_enriched && random.random_bool(0.6) => Cue::InCall,
        (Fault::FreezeWorker, _) if target.is_copied_to() && random.random_bool(0.25) => Cue::InCopy,
        _ if target.is_mongo() && random.random_bool(0.25) => Cue::Documents,
        _ => Cue::Moment(MOMENTS.choose(random).unwrap()),
    }
}

impl fmt::Display for Cue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Cue::After(_) => f.write_str("a random time"),
            Cue::Moment(name) => f.write_str(name),
            Cue::Splitting => f.write_str("the middle of a split"),
            Cue::Documents => f.write_str("a write of documents"),
            Cue::InCall => f.write_str("a call"),
            Cue::Put => f.write_str("an upload"),
            Cue::Assembling => f.write_str("the middle of the assembly"),
            Cue::InCopy => f.write_str("COPY"),
            Cue::DroppingReceipts => f.write_str("the dropping of receipts"),
            Cue::TargetCommit | Cue::RepositoryCommit => f.write_str("COMMIT"),
            Cue::Report => f.write_str("a report"),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Plan { seed, job, chunk, slots, strikes } = self;
        let (name, staged) = (job.variant.name, if job.staged { ", staged" } else { "" });
        write!(f, "seed {seed}: {name}{staged}, chunks of {chunk}, slots {slots:?}")?;
        strikes.iter().try_for_each(|it| write!(f, "; {:?} at {} in {:?}", it.fault, it.cue, it.phase))
    }
}

//! An exhaustive check of the commit protocol: claim, lease, receipt, fence and skip reservation.
//!
//! The model is one step with two chunks, two workers and a Postgres target. An action is one transaction
//! of the repository, or one statement of the target that takes or frees a lock. Decisions are made by the
//! product's own functions; the SQL around them is restated here, and must be changed along with it.
//! Splitting, verifying, ordered commits, tasklets and tasks of several chunks are left out.
//!
//! Run with `--nocapture` to see the numbers of states and the counterexamples.

mod attempt;
mod bounds;
mod properties;
mod repository;
mod system;
mod target;

use batchline_model::{SkipLimit, retry::Retry};
use bounds::{Bounds, Fault, Halt, Safeguard};
use stateright::{Checker, HasDiscoveries, Model};
use system::Protocol;

/// The input is just within the limit, and a retry of the first chunk may find more bad rows or fewer.
fn struck_by(faults_max: u8, faults: &'static [Fault]) -> Bounds {
    Bounds {
        bad_rows: [&[0, 1, 2], &[1]],
        skip_limit: SkipLimit(3),
        one_partition: true,
        retry: Retry::default(),
        faults,
        faults_max,
        halt: None,
        executions_max: 1,
        without: None,
    }
}

/// Either chunk may be refused.
fn over_limit(bounds: Bounds) -> Bounds {
    Bounds { bad_rows: [&[0, 1], &[1]], skip_limit: SkipLimit(1), ..bounds }
}

fn restarted(halt: Option<Halt>, bounds: Bounds) -> Bounds {
    Bounds { bad_rows: [&[0, 1], &[1]], skip_limit: SkipLimit(2), halt, executions_max: 2, ..bounds }
}

fn holds(bounds: Bounds, reaches: &'static [&'static str]) {
    let checker = Protocol { bounds, reaches }.checker().finish_when(HasDiscoveries::AnyFailures);
    let checker = checker.spawn_bfs().join();
    println!("{} states, {} deep", checker.unique_state_count(), checker.max_depth());
    checker.assert_properties();
}

fn breaks(promise: &'static str, without: Safeguard, bounds: Bounds) {
    let checker = Protocol { bounds: Bounds { without: Some(without), ..bounds }, reaches: &[] }.checker();
    let checker = checker.finish_when(HasDiscoveries::AnyOf([promise].into())).spawn_bfs().join();
    println!("{:?}", checker.assert_any_discovery(promise).into_actions());
}

#[test]
fn holds_when_workers_crash_freeze_and_are_cut_off() {
    holds(
        struck_by(3, &[Fault::Crash, Fault::Freeze, Fault::Cut, Fault::Repeat]),
        &[
            "completion",
            "a retry that finds a receipt",
            "a retry that finds fewer bad rows",
            "a wait for a dead attempt",
            "a worker that wakes after the receipts are gone",
        ],
    );
}

#[test]
fn holds_when_the_limit_is_too_low() {
    let bounds = over_limit(struck_by(3, &[Fault::Crash, Fault::Freeze, Fault::Cut, Fault::Repeat]));
    holds(bounds, &["completion", "a refusal by the limit", "a close that collects a receipt"]);
}

#[test]
fn holds_when_messages_are_doubled_and_lost() {
    let bounds =
        Bounds { bad_rows: [&[0], &[1]], ..struck_by(3, &[Fault::Broker, Fault::Crash, Fault::Freeze]) };
    holds(bounds, &["completion", "a doubled message", "a lost message"]);
}

#[test]
fn holds_when_the_repository_loses_commits() {
    holds(
        over_limit(struck_by(2, &[Fault::Rewind, Fault::Crash, Fault::Freeze, Fault::Cut])),
        &["completion", "a report that is not on disk", "a retry that finds a receipt"],
    );
}

#[test]
fn holds_when_a_claim_arrives_late() {
    let faults = &[Fault::LateClaim, Fault::Freeze, Fault::Cut, Fault::Rewind];
    holds(
        Bounds { bad_rows: [&[1], &[0]], ..struck_by(3, faults) },
        &["completion", "a lease that came back"],
    );
}

#[test]
fn holds_over_a_stop_and_a_restart() {
    holds(
        restarted(Some(Halt::Stop), struck_by(1, &[Fault::Crash, Fault::Freeze, Fault::Cut, Fault::Rewind])),
        &["completion after a restart", "a close that collects a receipt", "a wait for a dead attempt"],
    );
}

#[test]
fn holds_over_a_kill_and_a_restart() {
    holds(
        restarted(
            Some(Halt::Kill),
            struck_by(1, &[Fault::Crash, Fault::Freeze, Fault::Fatal, Fault::Rewind]),
        ),
        &["completion after a restart", "an open that collects a receipt", "a wait for a dead attempt"],
    );
}

#[test]
fn holds_over_a_failure_and_a_restart() {
    let retry = serde_json::from_str(r#"{"attempts": 1}"#).unwrap();
    let bounds = restarted(None, struck_by(3, &[Fault::Fatal, Fault::Cut, Fault::Freeze]));
    holds(
        Bounds { retry, one_partition: false, ..bounds },
        &["completion after a restart", "a close that collects a receipt", "an open that collects a receipt"],
    );
}

#[test]
fn without_the_receipt_check_a_chunk_is_written_twice() {
    breaks(properties::NEVER_TWICE, Safeguard::ReceiptCheck, struck_by(1, &[Fault::Crash]));
}

#[test]
fn without_the_fence_a_woken_worker_writes_again_after_the_ending() {
    for promise in [properties::NOTHING_LATE, properties::NEVER_TWICE] {
        breaks(promise, Safeguard::Fence, struck_by(1, &[Fault::Freeze]));
    }
}

#[test]
fn without_the_reservation_two_chunks_pass_the_limit() {
    breaks(properties::WITHIN_LIMIT, Safeguard::Reservation, over_limit(struck_by(0, &[])));
}

#[test]
fn without_the_attempt_number_a_late_claim_loses_rejects() {
    let bounds = Bounds { bad_rows: [&[1], &[0]], ..struck_by(3, &[Fault::LateClaim, Fault::Freeze]) };
    breaks(properties::RIGHT_REJECTS, Safeguard::AttemptNumber, bounds);
}

#[test]
fn without_a_durable_close_counts_are_lost_with_the_receipts() {
    let bounds = Bounds { bad_rows: [&[0], &[0]], ..struck_by(1, &[Fault::Rewind]) };
    breaks(properties::BOOKS_BALANCE, Safeguard::DurableClose, bounds);
}

#[test]
fn without_ending_dead_blockers_a_frozen_worker_holds_up_the_step() {
    breaks(properties::NEVER_STUCK, Safeguard::EndingDeadBlockers, struck_by(1, &[Fault::Freeze]));
}

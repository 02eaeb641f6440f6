use batchline_model::{
    Status, StepStatus,
    flow::{self, Halt, Next, StepState},
};
use proptest::prelude::*;

use crate::{job, seeded};

const IDLE: StepState = StepState::NOT_STARTED;
const RUNNING: StepState = StepState { status: StepStatus::Running, settled: false };
const DONE: StepState = StepState { status: StepStatus::Completed, settled: true };
const FAILED: StepState = StepState { status: StepStatus::Failed, settled: false };

#[test]
fn a_halt_starts_nothing_but_the_failure_handler() {
    let job = job("on_failure: { sql: x }\nsteps: [{ name: a, sql: x }, { name: b, sql: x }]");
    for (states, halt, next) in [
        ([RUNNING, IDLE, IDLE], Halt::Stop, Next::Wait),
        ([DONE, IDLE, IDLE], Halt::Stop, Next::End(Status::Stopped)),
        ([DONE, DONE, IDLE], Halt::Stop, Next::End(Status::Completed)),
        ([FAILED, IDLE, IDLE], Halt::Stop, Next::Start(2)),
        ([DONE, IDLE, IDLE], Halt::Fail, Next::Start(2)),
        ([DONE, IDLE, DONE], Halt::Fail, Next::End(Status::Failed)),
    ] {
        assert_eq!(flow::next(&job, &states, Some(halt)), next, "{states:?}");
    }
}

#[test]
fn a_step_added_ahead_of_a_settled_one_holds_back_those_after_it() {
    let job = job("steps: [{ name: new, sql: x }, { name: a, sql: x }, { name: b, sql: x }]");
    assert_eq!(flow::next(&job, &[RUNNING, DONE, IDLE], None), Next::Wait);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn in_any_order_of_endings_exactly_the_steps_behind_no_failure_run(
        steps in prop::collection::vec((any::<u8>(), prop::bool::weighted(0.2), any::<u8>()), 1..8),
    ) {
        let after = |at: usize| { let mask = steps[at].0; (0..at).filter(move |bit| mask >> bit & 1 == 1) };
        let written = (0..steps.len()).map(|at| {
            let after: Vec<_> = after(at).map(|earlier| format!("s{earlier}")).collect();
            format!("- {{ name: s{at}, sql: x, after: [{}] }}\n", after.join(", "))
        });
        let job = job(&format!("steps:\n{}", written.collect::<String>()));
        let mut states = vec![IDLE; steps.len()];
        let status = loop {
            match flow::next(&job, &states, None) {
                Next::Start(at) => {
                    prop_assert!(states[at] == IDLE && after(at).all(|earlier| states[earlier] == DONE));
                    states[at] = RUNNING;
                }
                Next::Wait => {
                    let running = (0..steps.len()).filter(|&at| states[at] == RUNNING);
                    let at = running.min_by_key(|&at| steps[at].2).unwrap();
                    states[at] = if steps[at].1 { FAILED } else { DONE };
                }
                Next::End(status) => break status,
            }
        };
        for (at, state) in states.iter().enumerate() {
            prop_assert_eq!([DONE, FAILED].contains(state), after(at).all(|earlier| states[earlier] == DONE));
        }
        prop_assert_eq!(status, if steps.iter().any(|step| step.1) { Status::Failed } else { Status::Completed });
    }
}

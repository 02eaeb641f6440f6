use std::time::Duration;

use batchline_model::{
    Kind, Node,
    retry::{LOSSES_MAX, Response, Retry, Setbacks},
};

/// The pauses between attempts that all fail alike, and how they end.
fn pauses(retry: Retry, kind: Kind) -> (Vec<Duration>, Response) {
    let (mut pauses, mut setbacks) = (Vec::new(), Setbacks::default());
    loop {
        setbacks = setbacks.after(kind);
        match retry.respond(kind, setbacks, 0.5) {
            Response::RetryAfter(pause) => pauses.push(pause),
            end => return (pauses, end),
        }
    }
}

#[test]
fn pauses_double_up_to_a_cap_until_the_attempts_are_spent() {
    let retry: Retry = Node::parse("{ attempts: 5, backoff: 10s }").unwrap().read().unwrap();
    let expected = [10, 20, 30, 30].map(Duration::from_secs).into();
    assert_eq!(pauses(retry, Kind::Transient), (expected, Response::FailPartition));
    assert_eq!(pauses(retry.for_closing(), Kind::Transient).0.len(), 9);
}

#[test]
fn only_transient_failures_and_losses_are_retried() {
    let respond = |kind| pauses(Retry::default(), kind);
    assert_eq!(respond(Kind::Row), (vec![], Response::FailPartition));
    assert_eq!(respond(Kind::Fatal), (vec![], Response::FailStep));
    assert_eq!(respond(Kind::Lost), (vec![Duration::ZERO; LOSSES_MAX as usize - 1], Response::FailPartition));
}

use std::{
    net::{Ipv4Addr, TcpStream},
    thread,
    time::{Duration, Instant},
};

/// How long a test waits for something that should happen.
pub const DEADLINE: Duration = Duration::from_secs(60);
pub(crate) const POLL: Duration = Duration::from_millis(10);

/// Calls `probe` until it gives a value. Panics, naming `what`, once [`DEADLINE`] has passed.
pub async fn eventually<T>(what: &str, probe: impl AsyncFnMut() -> Option<T>) -> T {
    within(DEADLINE, what, probe).await
}

pub(crate) async fn within<T>(
    deadline: Duration,
    what: &str,
    mut probe: impl AsyncFnMut() -> Option<T>,
) -> T {
    let found = tokio::time::timeout(deadline, async {
        loop {
            match probe().await {
                Some(value) => return value,
                None => tokio::time::sleep(POLL).await,
            }
        }
    });
    found.await.unwrap_or_else(|_| panic!("waited {deadline:?} for {what}"))
}

pub(crate) fn listens(port: u16) -> bool {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()
}

/// Several servers may be booting at once on a small machine, hence the longer deadline.
pub(crate) fn wait_until(what: &str, done: impl Fn() -> bool) {
    let began = Instant::now();
    while !done() {
        assert!(began.elapsed() < 3 * DEADLINE, "waited {:?} for {what}", began.elapsed());
        thread::sleep(POLL);
    }
}

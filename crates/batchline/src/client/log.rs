//! Shows what commands say, above the progress bars.

use std::{
    io::{self, Write},
    sync::LazyLock,
};

use indicatif::MultiProgress;
use tracing_subscriber::{filter::filter_fn, fmt, layer::SubscriberExt, util::SubscriberInitExt};

/// There is one standard error, so all bars share it.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Does nothing in a program that has a subscriber of its own.
pub fn start() {
    let message = fmt::format::debug_fn(|out, field, value| match field.name() {
        "message" => write!(out, "{value:?}"),
        _ => Ok(()),
    });
    let lines = fmt::layer().without_time().with_level(false).with_target(false).with_ansi(false);
    let _ = tracing_subscriber::registry()
        .with(lines.fmt_fields(message).with_writer(|| AboveBars))
        .with(filter_fn(crate::logged::on_clients))
        .try_init();
}

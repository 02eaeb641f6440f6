//! Numbers and times as people read them. Templates pass references, so these take either.

use std::borrow::Borrow;

use jiff::Timestamp;

pub fn count(number: impl Borrow<u64>) -> String {
    let digits = number.borrow().to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// About three digits, as in `12.5k`.
pub fn short(number: f64) -> String {
    let (unit, suffix) = [(1e9, "G"), (1e6, "M"), (1e3, "k")]
        .into_iter()
        .find(|(unit, _)| number >= *unit)
        .unwrap_or((1.0, ""));
    let scale = if number / unit < 100.0 { 10.0 } else { 1.0 };
    format!("{}{suffix}", (number / unit * scale).round() / scale)
}

pub fn span(seconds: f64) -> String {
    match seconds as u64 {
        0 => format!("{:.0} ms", seconds.max(0.0) * 1000.0),
        1..60 => format!("{} s", short(seconds)),
        whole @ 60..3600 => format!("{} min {} s", whole / 60, whole % 60),
        whole => format!("{} h {} min", whole / 3600, whole / 60 % 60),
    }
}

/// The moment, or now if there is none yet.
pub fn or_now(moment: &Option<String>) -> Timestamp {
    moment.as_ref().and_then(|text| text.parse().ok()).unwrap_or_else(Timestamp::now)
}

pub fn took(started_at: &Option<String>, ended_at: &Option<String>) -> String {
    let since = |_| span(or_now(ended_at).duration_since(or_now(started_at)).as_secs_f64());
    started_at.as_ref().map(since).unwrap_or_default()
}

pub fn moment(text: &str) -> String {
    text.parse::<Timestamp>().map_or_else(|_| text.to_owned(), |at| at.strftime("%F %T UTC").to_string())
}

/// A recent moment by its distance, and any other by its date.
pub fn ago(text: &str) -> String {
    match text.parse().map(|at| Timestamp::now().duration_since(at).as_secs()) {
        Ok(-5..10) => "just now".to_owned(),
        Ok(seconds @ 10..60) => format!("{seconds} s ago"),
        Ok(seconds @ 60..3600) => format!("{} min ago", seconds / 60),
        Ok(seconds @ 3600..86_400) => format!("{} h ago", seconds / 3600),
        _ => moment(text),
    }
}

pub fn words(status: &str) -> String {
    status.replace('_', " ")
}

/// So that colour is never the only sign of a status.
pub fn sign(status: &str) -> &'static str {
    match status {
        "completed" | "ready" => "✓",
        "failed" | "silent" => "✕",
        "running" => "▸",
        "stopping" | "stopped" | "draining" => "■",
        "abandoned" | "passed_over" => "–",
        _ => "○",
    }
}

pub fn cut(text: &str, length: usize) -> String {
    match text.char_indices().nth(length) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_spans_read_well() {
        assert_eq!([0, 999, 1_234_567].map(count), ["0", "999", "1,234,567"]);
        assert_eq!([0.0, 2.54, 12_500.0, 250_400.0, 3e6].map(short), ["0", "2.5", "12.5k", "250k", "3M"]);
        assert_eq!(
            [-1.0, 0.25, 2.5, 61.0, 7260.0].map(span),
            ["0 ms", "250 ms", "2.5 s", "1 min 1 s", "2 h 1 min"]
        );
    }
}

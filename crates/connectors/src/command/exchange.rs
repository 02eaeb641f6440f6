//! Takes one chunk's rows through a command, replacing a process that breaks and finding the row at fault.
//!
//! Rows go in bursts that take about a second. A script that flushes only when it needs input is then never
//! silent for long, however slow its rows are.

use std::{collections::VecDeque, fmt::Write, ops::Range, time::Duration};

use batchline_api::{BadRow, Cx, Failure, Kind, Result, Rows, Span, quote};
use bytes::BytesMut;
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    Program,
    answer::{Fault, ROW, Verdict, judge},
    child::{Child, GRACE},
};
use crate::json::{Decoder, Encoder};

const TIMEOUT: Duration = Duration::from_secs(60);
const BURST_TIME: Duration = Duration::from_secs(1);
const BURST_GROWTH: usize = 8;
/// Rows are encoded this much at a time, while the command works on those before.
const WRITE_BYTES: usize = 32 << 10;
/// The most that is held of rows with no answer yet, if the command answers as it goes.
const UNANSWERED_BYTES_MAX: usize = 64 << 20;
const TELL_AFTER: Duration = Duration::from_secs(2);
/// After this many rows in a row, it is the command that is at fault.
const BLAMED_MAX: usize = 10;
/// A chunk that would take longer than this is worth a word, which proposes one of `GOOD_CHUNK_TIME`.
const SLOW_CHUNK_TIME: Duration = Duration::from_secs(30);
const GOOD_CHUNK_TIME: Duration = Duration::from_secs(5);
const FLUSH: &str = "make it flush its output after each line, or declare it with `flushes: false`";

pub(super) struct Exchange<'a> {
    program: &'a Program,
    cx: &'a Cx,
    rows: &'a Rows,
    encoder: Encoder,
    /// Members that every line has, each after a comma.
    constants: &'a str,
    wanted: &'a [String],
    timeout: Duration,
    /// Holds the answers that are kept.
    pub decoder: Decoder,
    pub bad: Vec<BadRow>,
    /// The first row that is not settled.
    next: usize,
    /// Rows before this one were under way when a process broke, and go one at a time.
    suspects_end: usize,
    /// The rows that broke a process since the last answer.
    blamed: usize,
    is_known_to_start: bool,
}

struct Sent {
    row: usize,
    number: u64,
    line: String,
}

/// The rows of a burst that are not settled.
#[derive(Default)]
struct Burst {
    unencoded: Range<usize>,
    unsent: BytesMut,
    unanswered: VecDeque<Sent>,
    unanswered_bytes: usize,
}

impl<'a> Exchange<'a> {
    pub fn new(
        (program, cx, rows): (&'a Program, &'a Cx, &'a Rows),
        (encoder, constants): (Encoder, &'a str),
        (decoder, wanted): (Decoder, &'a [String]),
    ) -> Exchange<'a> {
        Exchange {
            program,
            cx,
            rows,
            encoder,
            constants,
            wanted,
            timeout: program.timeout.unwrap_or(TIMEOUT),
            decoder,
            bad: Vec::new(),
            next: 0,
            suspects_end: 0,
            blamed: 0,
            is_known_to_start: false,
        }
    }

    /// Leaves rows unsettled only in a chunk that has too many bad rows to commit.
    pub async fn run(&mut self) -> Result<()> {
        let (mut kept, mut last_broke_at) = (None, None);
        while self.next < self.rows.len() && self.bad.len() as u64 <= self.cx.skip_limit {
            // A row's second try is in a new process, so that nothing else can be the cause.
            let may_reuse = last_broke_at != Some(self.next);
            let used = may_reuse.then(|| kept.take().or_else(|| self.program.pool.take())).flatten();
            let mut child = used.map_or_else(|| self.program.start(), Ok)?;
            match self.send_burst(&mut child).await {
                Ok(()) if self.program.flushes => kept = Some(child),
                Ok(()) => drop(child.end(GRACE).await),
                Err(Fault::Stop(failure)) => return Err(self.stopped_by(failure, child).await),
                Err(Fault::Broken(what)) => {
                    child.end(Duration::ZERO).await;
                    self.program.log.say(&format!("replacing a process that {what}"));
                    if last_broke_at.replace(self.next) == Some(self.next) {
                        self.blame(&(what + &child.last_words())).await?;
                    }
                }
            }
        }
        kept.into_iter().for_each(|child| self.program.pool.put(child));
        Ok(())
    }

    async fn stopped_by(&self, failure: Failure, mut child: Child) -> Failure {
        child.end(Duration::ZERO).await;
        if failure.kind == Kind::Fatal {
            // A restart should meet the script as it has been mended.
            self.program.pool.retire(Duration::ZERO).await;
        }
        let advice = failure.advice.map(|advice| self.program.log.hide(&advice));
        Failure {
            message: self.program.sentence(&(failure.message + &child.last_words())),
            advice,
            ..failure
        }
    }

    /// The next row has broken two processes, the second of which was sent nothing else.
    async fn blame(&mut self, what: &str) -> Result<()> {
        if !std::mem::replace(&mut self.is_known_to_start, true) {
            self.start_with_no_rows().await?;
        }
        self.blamed += 1;
        if self.blamed == BLAMED_MAX {
            let what = format!("broke on {BLAMED_MAX} rows in a row, and last {what}");
            return Err(Failure::fatal(self.program.sentence(&what))
                .advise("mend it, or make it answer such rows with `_refuse`"));
        }
        self.refuse(self.next, what);
        self.next += 1;
        self.suspects_end = 0;
        Ok(())
    }

    /// Tells a command that cannot work at all from one that a row breaks.
    async fn start_with_no_rows(&self) -> Result<()> {
        let mut child = self.program.start()?;
        child.close_input();
        let printed = timeout(self.timeout, child.output.fill()).await;
        let status = child.end(if printed == Ok(false) { self.timeout } else { Duration::ZERO }).await;
        let what = match (child.output.take().and_then(|line| line.text().ok()), status) {
            (Some(line), _) => format!("printed {} (log to standard error)", quote(line)),
            (None, _) if printed == Ok(true) => "printed what is no answer".to_owned(),
            (None, Some(status)) if status.success() => return Ok(()),
            (None, Some(status)) => format!("ended with {status}"),
            (None, None) => format!("did not end within its `timeout` of {}", Span(self.timeout)),
        };
        let what = format!("cannot start: given no rows, it {what}{}", child.last_words());
        Err(Failure::fatal(self.program.sentence(&what)))
    }

    async fn send_burst(&mut self, child: &mut Child) -> Result<(), Fault> {
        let size = match self.program.flushes {
            _ if self.next < self.suspects_end => 1,
            true => child.burst,
            false => self.rows.len(),
        };
        let (rows, began) = (self.next..self.rows.len().min(self.next + size), Instant::now());
        let mut burst = Burst { unencoded: rows.clone(), ..Burst::default() };
        let is_warm = child.sent > 0;
        let ended = self.settle(child, &mut burst).await;
        if ended.is_ok() && is_warm && began.elapsed() >= BURST_TIME / 2 && rows.len() > 1 {
            self.tell_if_slow(began.elapsed().div_f64(rows.len() as f64));
        }
        self.next = burst.unanswered.front().map_or(burst.unencoded.start, |sent| sent.row);
        if ended.is_err() {
            // Those that could not be encoded will be met again.
            let origin = self.rows.origin.values().get(self.next).copied().unwrap_or(u32::MAX);
            self.bad.retain(|row| row.origin < origin);
            self.suspects_end = self.suspects_end.max(burst.unencoded.start);
        }
        let in_time = BURST_TIME.min(self.timeout / 4).div_duration_f64(began.elapsed()) * rows.len() as f64;
        child.burst = (in_time as usize).clamp(1, child.burst.max(rows.len()).saturating_mul(BURST_GROWTH));
        ended
    }

    /// Chunks are cut before any row is timed, so only the user can make them smaller.
    fn tell_if_slow(&self, each: Duration) {
        let whole = each.mul_f64(self.rows.len() as f64);
        if whole > SLOW_CHUNK_TIME {
            self.program.slowness_told.call_once(|| {
                self.program.log.say(&format!(
                    "at this pace a chunk of {} rows takes {}, in one slot and with nothing saved until its end; \
                     for steps yet to begin, declare the command with `chunk: {}` in batchline.yaml",
                    self.rows.len(),
                    Span(Duration::from_secs(whole.as_secs())),
                    GOOD_CHUNK_TIME.div_duration_f64(each).ceil(),
                ));
            });
        }
    }

    async fn settle(&mut self, child: &mut Child, burst: &mut Burst) -> Result<(), Fault> {
        let (is_new, mut heard_at, mut has_told) = (child.sent == 0, Instant::now(), false);
        let ended = loop {
            self.encode_more(child, burst);
            if burst.unanswered.is_empty() {
                break Ok(());
            }
            if !self.program.flushes && burst.unsent.is_empty() && burst.unencoded.is_empty() {
                child.close_input();
            }
            let patience = if has_told { self.timeout } else { self.timeout.min(TELL_AFTER) };
            match timeout_at(heard_at + patience, child.advance(&mut burst.unsent)).await {
                Ok(true) => match self.take_answers(child, burst) {
                    Ok(0) => {}
                    Ok(_) => heard_at = Instant::now(),
                    Err(fault) => break Err(fault),
                },
                Ok(false) => {
                    let status = child.end(GRACE).await;
                    let how = status.map_or("closed its output".to_owned(), |it| format!("ended with {it}"));
                    break Err(Fault::Broken(how));
                }
                Err(_) if patience == self.timeout => break Err(self.silence(child, is_new).await),
                Err(_) => {
                    let hint =
                        if is_new && self.program.flushes { " (does it flush its output?)" } else { "" };
                    self.cx
                        .host
                        .waiting_for(Some(format!("an answer from command {}{hint}", self.program.name)));
                    has_told = true;
                }
            }
        };
        if has_told {
            self.cx.host.waiting_for(None);
        }
        ended
    }

    /// A command that holds back its answers gives them up when its input ends.
    async fn silence(&self, child: &mut Child, is_new: bool) -> Fault {
        let within = format!("within its `timeout` of {}", Span(self.timeout));
        child.close_input();
        if is_new
            && self.program.flushes
            && timeout(GRACE.min(self.timeout), child.output.fill()).await == Ok(true)
        {
            let failure = Failure::fatal(format!("answered once its input was closed, and not {within}"));
            return Fault::Stop(failure.advise(FLUSH));
        }
        Fault::Broken(format!("gave no answer {within}"))
    }

    fn encode_more(&mut self, child: &mut Child, burst: &mut Burst) {
        let mut object = String::new();
        while burst.unsent.len() < WRITE_BYTES
            && (burst.unanswered_bytes < UNANSWERED_BYTES_MAX || !self.program.flushes)
            && let Some(row) = burst.unencoded.next()
        {
            object.clear();
            if let Err(reason) = self.encoder.write(&mut object, row) {
                self.bad.push(self.rows.bad_row(row, reason));
                continue;
            }
            child.sent += 1;
            let (members, mut line) = (&object[1..], String::with_capacity(object.len() + 32));
            let comma = if members == "}" { "" } else { "," };
            let _ = writeln!(line, "{{\"{ROW}\":{}{}{comma}{members}", child.sent, self.constants);
            burst.unsent.extend_from_slice(line.as_bytes());
            burst.unanswered_bytes += line.len();
            burst.unanswered.push_back(Sent { row, number: child.sent, line });
        }
    }

    /// Gives how many rows were settled.
    fn take_answers(&mut self, child: &mut Child, burst: &mut Burst) -> Result<usize, Fault> {
        let before = burst.unanswered.len();
        while let Some(sent) = burst.unanswered.front()
            && let Some(line) = child.output.take()
        {
            let text = line.text().map_err(Fault::Broken)?;
            let verdict = judge(text, &sent.line, sent.number, self.wanted)?;
            if line.is_followed && burst.unanswered.len() == 1 {
                let more = child.output.take().map(|line| String::from_utf8_lossy(line.bytes));
                let more = more.map_or("more".to_owned(), |more| quote(&more));
                return Err(Fault::Broken(format!(
                    "printed {more} after its answer (log to standard error)"
                )));
            }
            match verdict {
                Verdict::Keep => {
                    if let Err(reason) = self.decoder.try_push(self.rows.origin.value(sent.row), text) {
                        self.refuse(sent.row, &format!("answered wrongly: {reason}"));
                    }
                }
                Verdict::Filter => {}
                Verdict::Refuse(what) => self.refuse(sent.row, &what),
            }
            (self.blamed, self.is_known_to_start) = (0, true);
            burst.unanswered_bytes -= sent.line.len();
            burst.unanswered.pop_front();
        }
        Ok(before - burst.unanswered.len())
    }

    fn refuse(&mut self, row: usize, what: &str) {
        self.bad.push(self.rows.bad_row(row, self.program.sentence(what)));
    }
}

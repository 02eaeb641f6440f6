//! A part of a file's text that moves only forwards.

use std::{io::Read, ops::Range};

use batchline_api::{Failure, Result};

use super::{
    READ_BYTES,
    plan::place,
    stream::{Stream, Text, failure_of},
};
use crate::files::changed_in_mid_run;

pub struct Window {
    pub text: Text,
    stream: Option<Stream>,
    buffer: Vec<u8>,
    held: Range<usize>,
    /// Where `held` begins in the text.
    start: u64,
    is_drained: bool,
}

impl Window {
    pub fn new(text: &Text) -> Window {
        Window {
            text: text.clone(),
            stream: None,
            buffer: Vec::new(),
            held: 0..0,
            start: 0,
            is_drained: false,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.held.clone()]
    }

    /// The bytes that are held from `offset` on.
    pub fn bytes_from(&self, offset: u64) -> &[u8] {
        self.bytes().get(offset.saturating_sub(self.start) as usize..).unwrap_or_default()
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    pub fn end(&self) -> u64 {
        self.start + self.held.len() as u64
    }

    /// No text follows what is held. A compressed file has then passed its checksums.
    pub fn is_ended(&self) -> bool {
        self.text.len().map_or(self.is_drained, |length| self.end() >= length)
    }

    /// Lets go of what lies before `offset`. A stream is read up to there.
    pub fn advance(&mut self, offset: u64) -> Result<()> {
        while offset > self.end() {
            if self.is_ended() {
                return Err(changed_in_mid_run(self.text.file.path()));
            }
            (self.start, self.held) = (self.text.len().map_or(self.end(), |it| it.min(offset)), 0..0);
            self.fill((offset - self.start).min(READ_BYTES as u64) as usize)?;
        }
        self.held.start += offset.saturating_sub(self.start) as usize;
        self.start = self.start.max(offset);
        Ok(())
    }

    /// Adds `more` bytes, or all that are left.
    pub fn fill(&mut self, more: usize) -> Result<()> {
        let left = self.text.len().map(|length| length.saturating_sub(self.end()));
        let more = left.map_or(more, |left| left.min(more as u64) as usize);
        if more == 0 {
            return Ok(());
        }
        self.buffer.copy_within(self.held.clone(), 0);
        self.held = 0..self.held.len();
        let end = self.held.end + more;
        self.buffer.resize(end.max(self.buffer.len()), 0);
        if left.is_none() {
            return self.pour(end).map_err(|error| failure_of(error, &self.text.file));
        }
        let offset = self.end() + self.text.packing.mark;
        self.text.file.read_at(&mut self.buffer[self.held.end..end], offset)?;
        self.held.end = end;
        Ok(())
    }

    pub fn fill_to(&mut self, length: usize) -> Result<()> {
        self.fill(length.saturating_sub(self.held.len()))
    }

    fn pour(&mut self, end: usize) -> std::io::Result<()> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => self.stream.insert(self.text.stream()?),
        };
        while self.held.end < end && !self.is_drained {
            let count = stream.read(&mut self.buffer[self.held.end..end])?;
            (self.held.end, self.is_drained) = (self.held.end + count, count == 0);
        }
        Ok(())
    }

    /// Places a failure of `fill` on the last line that was reached, given the line on which the window starts.
    pub fn locate(&self, failure: Failure, line: u64) -> Failure {
        let lines = memchr::memchr_iter(b'\n', self.bytes()).count() as u64;
        failure.at(place(self.text.file.path(), line + lines))
    }
}

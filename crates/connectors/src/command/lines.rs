//! A pipe as lines, in bounded memory.

use tokio::io::{AsyncRead, AsyncReadExt};

const READ_BYTES: usize = 64 << 10;

pub(super) struct Lines<R> {
    stream: R,
    bytes_max: usize,
    buffer: Vec<u8>,
    /// Where the next line begins, and how far its end has been looked for.
    start: usize,
    searched: usize,
    /// Within a line whose beginning has been given already.
    is_skipping: bool,
    has_ended: bool,
}

pub(super) struct Line<'a> {
    pub bytes: &'a [u8],
    /// It was too long, and this is its beginning.
    pub is_cut: bool,
    /// More has been read after it.
    pub is_followed: bool,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(stream: R, bytes_max: usize) -> Lines<R> {
        let buffer = Vec::new();
        Lines { stream, bytes_max, buffer, start: 0, searched: 0, is_skipping: false, has_ended: false }
    }

    /// Waits for more, and gives `false` once there will be none. Loses nothing if it is cancelled.
    pub async fn fill(&mut self) -> bool {
        if self.has_ended {
            return false;
        }
        self.buffer.drain(..self.start);
        (self.start, self.searched) = (0, self.searched - self.start);
        self.buffer.reserve(READ_BYTES);
        matches!(self.stream.read_buf(&mut self.buffer).await, Ok(1..)) || self.end()
    }

    /// Reads no more. Gives whether anything is left to take.
    pub fn end(&mut self) -> bool {
        self.has_ended = true;
        let is_left = self.start < self.buffer.len();
        self.buffer.extend(is_left.then_some(b'\n'));
        is_left
    }

    /// The next line among what has been read.
    pub fn take(&mut self) -> Option<Line<'_>> {
        loop {
            let (start, read) = (self.start, self.buffer.len());
            let found = memchr::memchr(b'\n', &self.buffer[self.searched..]).map(|at| self.searched + at);
            let (end, next) = found.map_or((read, read), |end| (end, end + 1));
            let (is_cut, was_skipping) = (end - start > self.bytes_max, self.is_skipping);
            self.searched = next;
            if found.is_none() && !is_cut {
                return None;
            }
            (self.start, self.is_skipping) = (next, found.is_none());
            if !was_skipping {
                let bytes = &self.buffer[start..end.min(start + self.bytes_max)];
                return Some(Line { bytes, is_cut, is_followed: next < read });
            }
        }
    }
}

impl<'a> Line<'a> {
    /// Fails with the rest of a sentence about the command.
    pub fn text(&self) -> Result<&'a str, String> {
        if self.is_cut {
            return Err(format!("printed a line of over {}MB", self.bytes.len() >> 20));
        }
        simdutf8::basic::from_utf8(self.bytes).map_err(|_| "printed a line that is not UTF-8".to_owned())
    }
}

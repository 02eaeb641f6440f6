use std::io::{self, Write};

use super::Out;

/// Hands on bytes in blocks of one size, however they were written.
pub struct Blocks<F> {
    block: Vec<u8>,
    size: usize,
    take: F,
}

impl<F: FnMut(Vec<u8>) -> io::Result<()>> Blocks<F> {
    pub fn new(size: usize, take: F) -> Blocks<F> {
        Blocks { block: Vec::new(), size, take }
    }

    /// The last block is empty only if it is the first.
    pub fn finish(mut self) -> io::Result<()> {
        (self.take)(self.block)
    }
}

impl<F: FnMut(Vec<u8>) -> io::Result<()>> Write for Blocks<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.block.len() == self.size && !bytes.is_empty() {
            (self.take)(std::mem::replace(&mut self.block, Vec::with_capacity(self.size)))?;
        }
        let length = bytes.len().min(self.size - self.block.len());
        self.block.extend_from_slice(&bytes[..length]);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<F: FnMut(Vec<u8>) -> io::Result<()> + Send> Out for Blocks<F> {}

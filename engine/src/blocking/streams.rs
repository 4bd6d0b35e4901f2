//! The blocking twins of writers, readers and values.

use std::future::poll_fn;
use std::io::{self, BufRead, Read, Write};

use bytes::Bytes;

use super::wait;
use crate::{Codec, Reader, Result, Serde, ShuffleWriter, Value, Values, Writer};

/// A [`Writer`] whose calls block. As an [`io::Write`] it needs no `BufWriter`.
#[derive(Debug)]
#[must_use = "a writer stores nothing until it is finished"]
pub struct BlockingWriter(Writer);

impl BlockingWriter {
    /// See [`Writer::size_hint`].
    pub fn size_hint(self, bytes: u64) -> Self {
        Self(self.0.size_hint(bytes))
    }

    /// See [`Writer::replacing`].
    pub fn replacing(self) -> Self {
        Self(self.0.replacing())
    }

    /// See [`Writer::spare`].
    pub fn spare(&mut self) -> Result<&mut [u8]> {
        wait(self.0.spare())
    }

    /// See [`Writer::advance`].
    pub fn advance(&mut self, count: usize) {
        self.0.advance(count);
    }

    /// See [`Writer::finish`].
    pub fn finish(self) -> Result<u64> {
        wait(self.0.finish())
    }
}

impl Write for BlockingWriter {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.0.try_write(bytes);
        if count < bytes.len() {
            wait(self.0.write(&bytes[count..]))?;
        }
        Ok(bytes.len())
    }

    /// Does nothing: a block is visible only when it is whole.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl From<Writer> for BlockingWriter {
    fn from(writer: Writer) -> Self {
        Self(writer)
    }
}

/// A [`Reader`] whose calls block. As an [`io::BufRead`] it lends the engine's own memory.
#[derive(Debug)]
pub struct BlockingReader(Reader);

impl BlockingReader {
    /// See [`Reader::remaining`].
    pub fn remaining(&self) -> u64 {
        self.0.remaining()
    }

    /// See [`Reader::next_chunk`].
    pub fn next_chunk(&mut self) -> Result<Option<Bytes>> {
        wait(self.0.next_chunk())
    }
}

impl Read for BlockingReader {
    #[inline]
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(out)?;
        self.consume(count);
        Ok(count)
    }
}

impl BufRead for BlockingReader {
    #[inline]
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.0.buffered().is_empty() {
            wait(poll_fn(|cx| self.0.poll_fill(cx)))?;
        }
        Ok(self.0.buffered())
    }

    #[inline]
    fn consume(&mut self, count: usize) {
        self.0.skip(count);
    }
}

impl From<Reader> for BlockingReader {
    fn from(reader: Reader) -> Self {
        Self(reader)
    }
}

/// A [`ShuffleWriter`] whose calls block.
#[derive(Debug)]
#[must_use = "a writer stores nothing until it is committed"]
pub struct BlockingShuffleWriter(ShuffleWriter);

impl BlockingShuffleWriter {
    /// See [`ShuffleWriter::write`].
    #[inline]
    pub fn write(&mut self, partition: u32, record: &[u8]) -> Result<()> {
        match self.0.try_write(partition, record)? {
            [] => Ok(()),
            rest => wait(self.0.write(partition, rest)),
        }
    }

    /// See [`ShuffleWriter::commit`].
    pub fn commit(self) -> Result<Vec<u64>> {
        wait(self.0.commit())
    }
}

impl From<ShuffleWriter> for BlockingShuffleWriter {
    fn from(writer: ShuffleWriter) -> Self {
        Self(writer)
    }
}

/// [`Values`] whose calls block. As an [`Iterator`] it ends after its first error.
#[derive(Debug)]
pub struct BlockingValues<T, C = Serde>(Values<T, C>);

impl<T: Value, C: Codec<T>> BlockingValues<T, C> {
    /// See [`Values::next_batch`].
    pub fn next_batch(&mut self) -> Result<Option<&[T]>> {
        wait(self.0.next_batch())
    }
}

impl<T: Value + Clone, C: Codec<T>> Iterator for BlockingValues<T, C> {
    type Item = Result<T>;

    #[inline]
    fn next(&mut self) -> Option<Result<T>> {
        if let Some(value) = self.0.ready_value() {
            return Some(Ok(value));
        }
        let value = wait(self.0.next_value()).transpose();
        self.0.fuse(value)
    }
}

impl<T, C> From<Values<T, C>> for BlockingValues<T, C> {
    fn from(values: Values<T, C>) -> Self {
        Self(values)
    }
}

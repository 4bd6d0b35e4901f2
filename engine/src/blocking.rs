//! The blocking twins of the engine's calls. They park the thread, and are safe inside any runtime.

use std::future::poll_fn;
use std::io::{self, BufRead, Read, Write};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};

use crate::{
    Block, BlockId, BlockInfo, Engine, ReadOptions, Reader, Result, Stats, StorageLevel, TempBlock,
    Verification, Writer,
};

/// Most calls finish at once, and then need no means of parking the thread.
#[inline]
fn wait<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => futures_lite::future::block_on(future),
    }
}

/// An [`Engine`] whose calls block. [`Engine::blocking`] makes one.
#[derive(Clone, Copy, Debug)]
pub struct Blocking<'a>(pub(crate) &'a Engine);

impl Blocking<'_> {
    /// See [`Engine::put`].
    pub fn put(self, id: &BlockId, data: impl Buf, level: StorageLevel) -> Result<()> {
        wait(self.0.put(id, data, level))
    }

    /// See [`Engine::replace`].
    pub fn replace(self, id: &BlockId, data: impl Buf, level: StorageLevel) -> Result<()> {
        wait(self.0.replace(id, data, level))
    }

    /// See [`Engine::get`].
    #[inline]
    pub fn get(self, id: &BlockId) -> Result<Option<Block>> {
        wait(self.0.get(id))
    }

    /// See [`Engine::get_many`].
    pub fn get_many(self, ids: &[BlockId]) -> Result<Vec<Option<Block>>> {
        wait(self.0.get_many(ids))
    }

    /// See [`Engine::writer`].
    pub fn writer(self, id: &BlockId, level: StorageLevel) -> BlockingWriter {
        BlockingWriter(self.0.writer(id, level))
    }

    /// See [`Engine::reader`].
    pub fn reader(self, id: &BlockId) -> Result<Option<BlockingReader>> {
        self.reader_with(id, ReadOptions::new())
    }

    /// See [`Engine::reader_with`].
    pub fn reader_with(self, id: &BlockId, options: ReadOptions) -> Result<Option<BlockingReader>> {
        Ok(wait(self.0.reader_with(id, options))?.map(BlockingReader))
    }

    /// See [`Engine::remove`].
    pub fn remove(self, id: &BlockId) -> Result<bool> {
        wait(self.0.remove(id))
    }

    /// See [`Engine::remove_many`].
    pub fn remove_many(self, ids: &[BlockId]) -> Result<usize> {
        wait(self.0.remove_many(ids))
    }

    /// See [`Engine::temp`].
    pub fn temp(self) -> TempBlock {
        self.0.temp()
    }

    /// See [`Engine::contains`].
    pub fn contains(self, id: &BlockId) -> Result<bool> {
        self.0.contains(id)
    }

    /// See [`Engine::info`].
    pub fn info(self, id: &BlockId) -> Result<Option<BlockInfo>> {
        self.0.info(id)
    }

    /// See [`Engine::list`].
    pub fn list(self, prefix: &str) -> Result<Vec<BlockInfo>> {
        self.0.list(prefix)
    }

    /// See [`Engine::stats`].
    pub fn stats(self) -> Stats {
        self.0.stats()
    }

    /// See [`Engine::verify`].
    pub fn verify(self, progress: impl FnMut(u64)) -> Result<Verification> {
        wait(self.0.verify(progress))
    }

    /// See [`Engine::flush`].
    pub fn flush(self) -> Result<()> {
        wait(self.0.flush())
    }

    /// See [`Engine::close`].
    pub fn close(self) -> Result<()> {
        wait(self.0.close())
    }
}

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

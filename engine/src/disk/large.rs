//! A file that holds one block: a directory page, the frames, their table, and the directory again.

use std::collections::VecDeque;
use std::sync::Arc;

use super::batch::push_pages;
use super::names::FileKind;
use super::usage::Phase;
use super::{DataFile, DiskStore, Extent};
use crate::codec::{BlockMeta, BlockRecord, Directory, DirectoryKind, FrameTable, Record, Scope};
use crate::io::Task;
use crate::limits::{FRAME_BYTES, IO_DEPTH, PAGE_BYTES, round_up_to_page};
use crate::{Block, Result};

const PAGE: u64 = PAGE_BYTES as u64;

pub(super) fn file_bytes(len: u64, frames: u64) -> u64 {
    round_up_to_page(len.saturating_add(FrameTable::stored_bytes(frames))).saturating_add(2 * PAGE)
}

/// A large file that is being written. It is hidden until it is whole, and dropping it removes it.
pub(crate) struct LargeFile {
    store: Arc<DiskStore>,
    file: Arc<DataFile>,
    allocated_bytes: u64,
    /// Where the next frame goes.
    end: u64,
    /// Writes run on the cores, so they finish and free their memory even if nobody polls.
    writes: VecDeque<Task<()>>,
}

impl LargeFile {
    pub(crate) fn new(store: &Arc<DiskStore>) -> Self {
        Self {
            store: Arc::clone(store),
            file: DataFile::hidden(&store.folder, store.take_number(), FileKind::Large),
            allocated_bytes: 0,
            end: PAGE,
            writes: VecDeque::new(),
        }
    }

    /// Lets tombstones name the file. From here on, call [`LargeFile::finish`] whatever happens.
    pub(crate) fn enlist(&self) -> &Arc<DataFile> {
        self.store.register(&self.file);
        &self.file
    }

    /// Undoes [`LargeFile::enlist`] for a file that nothing was written to.
    pub(crate) fn withdraw(self) {
        self.store.unregister(&self.file);
    }

    /// Creates the file if need be, and gives it space for a block of `len` bytes.
    pub(crate) async fn allocate(&mut self, len: u64) -> Result<()> {
        let range = self.allocated_bytes..file_bytes(len, len.div_ceil(FRAME_BYTES as u64));
        if range.is_empty() {
            return Ok(());
        }
        let (file, end) = (Arc::clone(&self.file), range.end);
        let allocate = async move {
            if range.start == 0 {
                file.create().await?;
            }
            file.allocate(range).await
        };
        self.spawn(allocate).await?;
        self.allocated_bytes = end;
        Ok(())
    }

    /// Starts writing `bytes`, which are whole pages, leaving at most `depth` writes running.
    pub(crate) async fn append(&mut self, bytes: &Block, depth: usize) -> Result<()> {
        let piece_bytes = self.store.folder.pool.sizes.transfer_bytes();
        for start in (0..bytes.len()).step_by(piece_bytes) {
            let end = bytes.len().min(start + piece_bytes as u64);
            self.end += self.start_write(self.end, &bytes.slice(start..end), &[])?;
            self.settle(depth).await?;
        }
        Ok(())
    }

    /// Writes the `rest` of the block, and puts the file into the store durably.
    pub(crate) async fn finish(
        mut self,
        meta: &BlockMeta,
        frames: &FrameTable,
        rest: Block,
    ) -> Result<Extent> {
        let result = self.complete(meta, frames, rest).await;
        if result.is_err() {
            // The writes that are still running hold the file, and end before it is unlinked.
            if self.file.is_hidden() {
                self.store.unregister(&self.file);
            } else {
                self.store.cancel(meta, self.file.number, Scope::Copy);
                self.store.note_garbage(&self.file);
            }
        }
        result
    }

    async fn complete(
        &mut self,
        meta: &BlockMeta,
        frames: &FrameTable,
        rest: Block,
    ) -> Result<Extent> {
        self.allocate(meta.len).await?;
        let whole_bytes = rest.len() / PAGE * PAGE;
        self.append(&rest.slice(..whole_bytes), IO_DEPTH).await?;
        self.start_write(self.end, &rest.slice(whole_bytes..), frames.encoded())?;

        let (body, size) = (frames.body_at(PAGE as u32), file_bytes(meta.len, frames.len()));
        let (mut record, meta) = (Vec::new(), meta.clone());
        Record::Block(BlockRecord { meta, body }).encode(&mut record);
        let directory = Directory { kind: DirectoryKind::Large, end: size, synced: size };
        for offset in [0, size - PAGE] {
            let header = directory.header(self.file.origin(offset), &record);
            self.start_write(offset, &rest.slice(..0), &[&header[..], &record].concat())?;
        }
        drop(rest);
        self.settle(0).await?;

        let _permit = self.store.folder.descriptors.large_writes.acquire().await;
        if self.allocated_bytes > size {
            self.file.truncate(size).await?;
        }
        self.file.sync().await?;
        self.file.set_hidden(false).await?;
        self.file.resize(size);
        self.file.set_phase(Phase::Sealed);
        self.store.folder.sync().await?;
        let file = Arc::clone(&self.file);
        Ok(Extent { file, body })
    }

    /// Returns how many bytes it writes.
    fn start_write(&mut self, offset: u64, bytes: &Block, trailer: &[u8]) -> Result<u64> {
        let (file, mut parts) = (Arc::clone(&self.file), Vec::new());
        push_pages(&file.folder.pool, bytes, trailer, &mut parts)?;
        let len = parts.iter().map(Block::len).sum();
        if len > 0 {
            let write = self.spawn(async move { file.write(offset, parts, false).await });
            self.writes.push_back(write);
        }
        Ok(len)
    }

    /// Waits until at most `depth` writes are running.
    pub(crate) async fn settle(&mut self, depth: usize) -> Result<()> {
        while self.writes.len() > depth
            && let Some(write) = self.writes.pop_front()
        {
            write.await?;
        }
        Ok(())
    }

    fn spawn(&self, work: impl Future<Output = Result<()>> + Send + 'static) -> Task<()> {
        let (folder, key) = (Arc::clone(&self.store.folder), self.file.number.0 as usize);
        self.store.folder.io.cores.spawn_on(key, async move {
            let _permit = folder.descriptors.large_writes.acquire().await;
            work.await
        })
    }
}

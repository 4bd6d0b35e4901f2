//! A file per block, through tokio-uring: what a pipeline would write for itself.

use std::{fs, iter, os::unix::fs::OpenOptionsExt, path::PathBuf};

use anyhow::Result;
use rustix::fs::OFlags;
use tokio_uring::{
    buf::{BoundedBuf, Slice},
    fs::{File, OpenOptions},
};

use super::{Fetched, PAGE_BYTES, Store};
use crate::{
    payloads::{Key, Payloads},
    trial::Trial,
};

pub(super) struct Files {
    dir: PathBuf,
    /// Stands in for an index of lengths, which spares each read a `statx`.
    lengths: Payloads,
}

impl Files {
    fn path(&self, key: Key) -> PathBuf {
        self.dir.join(key.to_string())
    }
}

impl Store for Files {
    type Block = Slice<Vec<u8>>;

    const PUTS_IN_FLIGHT: usize = 16;

    fn open(trial: &Trial) -> Result<Self> {
        Ok(Self { dir: trial.dir().to_owned(), lengths: Payloads::new(trial.case.size) })
    }

    fn drive<F: Future>(&self, future: F) -> F::Output {
        tokio_uring::start(future)
    }

    async fn put(&self, key: Key, payload: &[u8]) -> Result<()> {
        let file = File::create(self.path(key)).await?;
        file.write_all_at(payload.to_vec(), 0).await.0?;
        Ok(file.close().await?)
    }

    /// Reads directly, so that the page cache cannot answer.
    async fn get(&self, key: Key) -> Result<Option<Self::Block>> {
        let mut options = OpenOptions::new();
        options.read(true).custom_flags(OFlags::DIRECT.bits() as i32);
        let file = options.open(self.path(key)).await?;
        let padded_bytes = self.lengths.len(key).next_multiple_of(PAGE_BYTES);
        let mut buffer = Vec::<u8>::with_capacity(PAGE_BYTES + padded_bytes);
        let start = buffer.as_ptr().align_offset(PAGE_BYTES);
        buffer.resize(start, 0);
        let (read, block) = file.read_at(buffer.slice(start..start + padded_bytes), 0).await;
        read?;
        file.close().await?;
        Ok(Some(block))
    }

    fn contains(&self, key: Key) -> Result<bool> {
        Ok(fs::exists(self.path(key))?)
    }

    async fn flush(&self) -> Result<()> {
        Ok(rustix::fs::syncfs(fs::File::open(&self.dir)?)?)
    }
}

impl Fetched for Slice<Vec<u8>> {
    fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        iter::once(&**self)
    }

    fn came_from_disk(&self) -> bool {
        true
    }
}

//! Blockyard, through its public API and with default settings.

use anyhow::{Result, ensure};
use blockyard::{Block, BlockId, Engine, Source, StorageLevel};

use super::{Contender, Fetched, Store};
use crate::{payloads::Key, trial::Trial};

pub(crate) struct Blockyard {
    pub(crate) engine: Engine,
    level: StorageLevel,
}

/// The same, with runs of gets made as one `get_many`.
pub(super) struct Batched(Blockyard);

#[inline]
fn id(key: Key) -> BlockId {
    BlockId::rdd(1, key)
}

impl Store for Blockyard {
    type Block = Block;

    fn open(trial: &Trial) -> Result<Self> {
        let builder = Engine::builder().memory(trial.budget_bytes() as u64).io(trial.settings.io);
        let builder = match trial.contender {
            Contender::BlockyardDir => builder.dir(trial.dir()),
            _ => builder.scratch(trial.dir()),
        };
        Ok(Self { engine: builder.open()?, level: trial.level() })
    }

    #[inline]
    async fn put(&self, key: Key, payload: &[u8]) -> Result<()> {
        Ok(self.engine.put(&id(key), payload, self.level).await?)
    }

    #[inline]
    async fn get(&self, key: Key) -> Result<Option<Block>> {
        Ok(self.engine.get(&id(key)).await?)
    }

    fn contains(&self, key: Key) -> Result<bool> {
        Ok(self.engine.contains(&id(key))?)
    }

    async fn flush(&self) -> Result<()> {
        Ok(self.engine.flush().await?)
    }
}

impl Store for Batched {
    type Block = Block;

    fn open(trial: &Trial) -> Result<Self> {
        Blockyard::open(trial).map(Self)
    }

    async fn put(&self, key: Key, payload: &[u8]) -> Result<()> {
        self.0.put(key, payload).await
    }

    async fn get(&self, key: Key) -> Result<Option<Block>> {
        self.0.get(key).await
    }

    async fn get_each(
        &self,
        keys: &[Key],
        mut each: impl FnMut(Key, Option<&Block>) -> Result<()>,
    ) -> Result<()> {
        let ids: Vec<BlockId> = keys.iter().copied().map(id).collect();
        let blocks = self.0.engine.get_many(&ids).await?;
        ensure!(blocks.len() == ids.len(), "get_many did not answer once for each id");
        keys.iter().zip(&blocks).try_for_each(|(&key, block)| each(key, block.as_ref()))
    }

    fn contains(&self, key: Key) -> Result<bool> {
        self.0.contains(key)
    }

    async fn flush(&self) -> Result<()> {
        self.0.flush().await
    }
}

impl Fetched for Block {
    fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        Block::chunks(self)
    }

    #[inline]
    fn len(&self) -> usize {
        Block::len(self) as usize
    }

    fn came_from_disk(&self) -> bool {
        matches!(self.source(), Source::Disk)
    }
}

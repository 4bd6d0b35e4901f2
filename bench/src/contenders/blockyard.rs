//! Blockyard, through its public API and with default settings.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use blockyard::{Block, BlockId, Engine, PutOptions, Reader, ShuffleRead, Source};

use super::{Contender, Fetched, Store};
use crate::{
    payloads::Key,
    samples::Item,
    trial::Trial,
    workloads::{
        shuffle::{PARTITIONS, Shuffler},
        values::ValueStore,
    },
};

const SHUFFLE: u32 = 1;
const VALUES_ID: BlockId = BlockId::rdd(2, 0);

pub(crate) struct Blockyard {
    pub(crate) engine: Engine,
    options: PutOptions,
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
        Ok(Self { engine: builder.open()?, options: trial.level().compressed(trial.compression()) })
    }

    #[inline]
    async fn put(&self, key: Key, payload: &[u8]) -> Result<()> {
        Ok(self.engine.put(&id(key), payload, self.options).await?)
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

impl Shuffler for Blockyard {
    type Reducer = Reader;

    fn create(trial: &Trial) -> Result<Self> {
        Self::open(trial)
    }

    async fn write_map<'a>(
        &self,
        map: u32,
        records: impl Iterator<Item = (u32, &'a [u8])>,
    ) -> Result<()> {
        let mut writer =
            self.engine.shuffle_writer(SHUFFLE, map.into(), PARTITIONS, self.options)?;
        for (partition, record) in records {
            writer.write(partition, record).await?;
        }
        writer.commit().await?;
        Ok(())
    }

    async fn finish_writing(&self) -> Result<()> {
        self.flush().await
    }

    async fn open_reducer(&self, maps: u32, partitions: Range<u32>) -> Result<Reader> {
        let read = ShuffleRead::new(SHUFFLE, 0..maps.into(), partitions);
        Ok(self.engine.shuffle_reader(&read).await?)
    }

    async fn drain(&self, mut reader: Reader, mut each: impl FnMut(&[u8])) -> Result<()> {
        while let Some(chunk) = reader.next_chunk().await? {
            each(&chunk);
        }
        Ok(())
    }
}

impl ValueStore for Blockyard {
    fn create(trial: &Trial, _encoded_bytes: usize) -> Result<Self> {
        Self::open(trial)
    }

    async fn put_all<T: Item>(&mut self, items: impl Iterator<Item = T>) -> Result<()> {
        self.engine.put_values(&VALUES_ID, items, self.options).await?.stored()?;
        Ok(())
    }

    async fn for_each<T: Item>(&self, mut each: impl FnMut(&T)) -> Result<()> {
        let values = self.engine.get_values::<T>(&VALUES_ID).await?;
        let mut values = values.context("the block of values is gone")?;
        while let Some(batch) = values.next_batch().await? {
            batch.iter().for_each(&mut each);
        }
        Ok(())
    }

    async fn clear(&mut self) -> Result<()> {
        self.engine.remove(&VALUES_ID).await?;
        Ok(())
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

//! quick_cache, holding each block in a single allocation.

use std::{iter, sync::Arc};

use anyhow::Result;
use quick_cache::{Weighter, sync::Cache};

use super::{Fetched, Store};
use crate::{payloads::Key, trial::Trial};

pub(super) struct QuickCache(Cache<Key, Arc<[u8]>, ByLength>);

#[derive(Clone)]
struct ByLength;

impl Weighter<Key, Arc<[u8]>> for ByLength {
    fn weight(&self, _: &Key, block: &Arc<[u8]>) -> u64 {
        Trial::weight_bytes(block.len()) as u64
    }
}

impl Store for QuickCache {
    type Block = Arc<[u8]>;

    fn open(trial: &Trial) -> Result<Self> {
        let (blocks, bytes) = (trial.room_blocks() as usize, trial.budget_bytes() as u64);
        Ok(Self(Cache::with_weighter(blocks, bytes, ByLength)))
    }

    #[inline]
    async fn put(&self, key: Key, payload: &[u8]) -> Result<()> {
        self.0.insert(key, payload.into());
        Ok(())
    }

    #[inline]
    async fn get(&self, key: Key) -> Result<Option<Self::Block>> {
        Ok(self.0.get(&key))
    }

    fn contains(&self, key: Key) -> Result<bool> {
        Ok(self.0.contains_key(&key))
    }
}

impl Fetched for Arc<[u8]> {
    #[inline]
    fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        iter::once(&**self)
    }
}

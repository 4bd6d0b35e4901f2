//! Foyer, with the fastest settings found for it that lose nothing.

use std::{
    fs::{self, File},
    io, iter,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::Result;
use foldhash::fast::RandomState;
use foyer::{
    BlockEngineConfig, Cache, CacheBuilder, CacheEntry, DeviceBuilder, EvictionConfig, FifoConfig,
    FsDeviceBuilder, HybridCache, HybridCacheBuilder, HybridCacheEntry, HybridCachePolicy,
    IoEngineConfig, LfuConfig, LruConfig, PsyncIoEngineConfig, RecoverMode, S3FifoConfig,
    SieveConfig, UringIoEngineConfig,
};
use tokio::{runtime::Runtime, task::JoinHandle};

use super::{Contender, Fetched, PAGE_BYTES, Store, limits::preallocate};
use crate::{payloads::Key, scenario::Scenario, trial::Trial};

/// The producer runs at most two windows ahead of the flusher. More flushers were no faster.
const WINDOW_BYTES: usize = 16 << 20;
const FILE_BYTES: usize = 64 << 20;
const MAX_SHARDS: usize = 8;
const READ_THREADS: usize = 16;
/// An upper bound on what foyer stores beside a payload.
const HEADER_BYTES: usize = 64;

/// FIFO is the fastest policy, so it is used wherever the choice of victim does not matter.
fn policy(trial: &Trial) -> EvictionConfig {
    match (trial.contender, trial.scenario) {
        (Contender::FoyerLru, _) => LruConfig::default().into(),
        (Contender::FoyerLfu, _) => LfuConfig::default().into(),
        (Contender::FoyerSieve, _) => SieveConfig.into(),
        (Contender::FoyerS3fifo, _) | (_, Scenario::Mixed) => S3FifoConfig::default().into(),
        _ => FifoConfig::default().into(),
    }
}

/// Shards split the budget evenly, so one gives the most hits and large blocks need few.
fn shards(trial: &Trial) -> usize {
    match trial.scenario {
        Scenario::HitRatio => 1,
        _ => (trial.budget_bytes() / trial.case.size.largest_bytes() / 32).clamp(1, MAX_SHARDS),
    }
}

/// Reads are twice as fast without hops between workers. Writes need a worker beside the producer.
fn runtime(trial: &Trial) -> io::Result<Runtime> {
    if trial.scenario != Scenario::ReadBack || trial.contender == Contender::FoyerDefault {
        return Runtime::new();
    }
    tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(READ_THREADS)
        .enable_all()
        .build()
}

pub(super) struct Memory(Cache<Key, Vec<u8>, RandomState>);

impl Store for Memory {
    type Block = CacheEntry<Key, Vec<u8>, RandomState>;

    fn open(trial: &Trial) -> Result<Self> {
        let builder = CacheBuilder::new(trial.budget_bytes())
            .with_shards(shards(trial))
            .with_eviction_config(policy(trial))
            .with_hash_builder(RandomState::default())
            .with_weighter(|_: &Key, block: &Vec<u8>| Trial::weight_bytes(block.len()));
        Ok(Self(builder.build()))
    }

    #[inline]
    async fn put(&self, key: Key, payload: &[u8]) -> Result<()> {
        self.0.insert(key, payload.to_vec());
        Ok(())
    }

    #[inline]
    async fn get(&self, key: Key) -> Result<Option<Self::Block>> {
        Ok(self.0.get(&key))
    }

    fn contains(&self, key: Key) -> Result<bool> {
        Ok(self.0.contains(&key))
    }
}

impl Fetched for CacheEntry<Key, Vec<u8>, RandomState> {
    #[inline]
    fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        iter::once(self.value().as_slice())
    }
}

/// Foyer drops what its flusher has no room for, so this store paces the producer.
pub(super) struct Hybrid {
    cache: HybridCache<Key, Vec<u8>, RandomState>,
    /// How much of the current window has been put.
    queued_bytes: AtomicUsize,
    /// Ends once the previous window is on the device.
    previous_window: Mutex<Option<JoinHandle<()>>>,
    runtime: Runtime,
}

pub(super) struct HybridBlock {
    entry: HybridCacheEntry<Key, Vec<u8>, RandomState>,
    from_disk: bool,
}

fn on_disk_bytes(block_bytes: usize) -> usize {
    (block_bytes + HEADER_BYTES).next_multiple_of(PAGE_BYTES)
}

impl Store for Hybrid {
    type Block = HybridBlock;

    fn open(trial: &Trial) -> Result<Self> {
        let largest_bytes = on_disk_bytes(trial.case.size.largest_bytes());
        let file_bytes = FILE_BYTES.max(2 * largest_bytes + PAGE_BYTES);
        let buffer_bytes = 2 * (WINDOW_BYTES + largest_bytes);
        // Spare room keeps the reclaimer from discarding blocks.
        let blocks = (trial.blocks() + trial.room_blocks()) as usize;
        let data_bytes = blocks * on_disk_bytes(trial.case.size.mean_bytes());
        let device = FsDeviceBuilder::new(trial.dir())
            .with_capacity(data_bytes * 5 / 4 + 8 * file_bytes)
            .with_direct(true)
            .build()?;
        let engine = BlockEngineConfig::new(device)
            .with_block_size(file_bytes)
            .with_buffer_pool_size(buffer_bytes)
            .with_submit_queue_size_threshold(buffer_bytes);
        let io_engine: Box<dyn IoEngineConfig> = match trial.contender {
            Contender::FoyerUring => Box::new(UringIoEngineConfig::new()),
            _ => Box::new(PsyncIoEngineConfig::new()),
        };
        let builder = HybridCacheBuilder::new()
            .with_policy(HybridCachePolicy::WriteOnInsertion)
            .with_flush_on_close(false)
            .memory(trial.budget_bytes())
            .with_shards(shards(trial))
            .with_eviction_config(policy(trial))
            .with_hash_builder(RandomState::default())
            .with_weighter(|_: &Key, block: &Vec<u8>| Trial::weight_bytes(block.len()))
            .storage()
            .with_io_engine_config(io_engine)
            .with_engine_config(engine)
            .with_recover_mode(RecoverMode::None);
        let runtime = runtime(trial)?;
        let cache = runtime.block_on(builder.build())?;
        // Foyer leaves its files sparse. They get the same head start as fio's.
        for file in fs::read_dir(trial.dir())? {
            preallocate(&File::options().write(true).open(file?.path())?, file_bytes)?;
        }
        Ok(Self {
            cache,
            queued_bytes: AtomicUsize::new(0),
            previous_window: Mutex::new(None),
            runtime,
        })
    }

    fn drive<F: Future>(&self, future: F) -> F::Output {
        self.runtime.block_on(future)
    }

    async fn put(&self, key: Key, payload: &[u8]) -> Result<()> {
        self.cache.insert(key, payload.to_vec());
        let bytes = on_disk_bytes(payload.len());
        if self.queued_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes >= WINDOW_BYTES {
            self.queued_bytes.store(0, Ordering::Relaxed);
            let storage = self.cache.storage().clone();
            let window = self.runtime.spawn(async move { storage.wait().await });
            let previous = self.previous_window.lock().expect("no holder panics").replace(window);
            if let Some(previous) = previous {
                previous.await?;
            }
        }
        Ok(())
    }

    async fn get(&self, key: Key) -> Result<Option<HybridBlock>> {
        // Asking memory directly spares a hit the hybrid get's allocations.
        if let Some(entry) = self.cache.memory().get(&key) {
            return Ok(Some(HybridBlock { entry, from_disk: false }));
        }
        let entry = self.cache.get(&key).await?;
        Ok(entry.map(|entry| HybridBlock { entry, from_disk: true }))
    }

    /// Asks only the disk, since a block that never got there is lost at its eviction.
    fn contains(&self, key: Key) -> Result<bool> {
        Ok(self.cache.storage().may_contains(&key))
    }

    async fn flush(&self) -> Result<()> {
        self.cache.storage().wait().await;
        Ok(())
    }
}

impl Fetched for HybridBlock {
    fn chunks(&self) -> impl Iterator<Item = &[u8]> {
        iter::once(self.entry.value().as_slice())
    }

    fn came_from_disk(&self) -> bool {
        self.from_disk
    }
}

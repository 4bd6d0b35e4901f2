//! The cost of what a task does beyond bytes by id: shuffles, values, compression and groups.

use std::time::{Duration, Instant};

use blockyard::{BlockId, Compression, Engine, ShuffleRead, StorageLevel};
use criterion::{BatchSize, BenchmarkId, Criterion, Throughput};
use futures_lite::future::block_on;

use crate::{
    BUDGET_BYTES, SPILL_BYTES, bench_async, fresh_ids, group, open, payload,
    samples::{GROUP_BLOCKS, Grouping, Item, Pair, Visit, fill_with_log_lines, items},
};

pub(crate) const BENCHES: [fn(&mut Criterion); 5] =
    [shuffle, values::<Pair>, values::<Visit>, compressed_spill, remove_group];

const RECORD_BYTES: usize = 100;
const MAP_BYTES: usize = BUDGET_BYTES / 8 / RECORD_BYTES * RECORD_BYTES;
const MAPS: u64 = 16;
const PARTITIONS: u32 = 250;
const VALUES: usize = 100_000;

/// Twice the budget, written into a fresh engine each time, and read from disk.
fn shuffle(criterion: &mut Criterion) {
    let all_bytes = MAPS * MAP_BYTES as u64;
    let mut group = group(criterion, "shuffle", Throughput::Bytes(all_bytes));
    let records = payload(MAP_BYTES);
    group.bench_function("write", |bencher| {
        let write = |engine: &mut Engine| {
            block_on(write_maps(engine, &records, StorageLevel::MEMORY_AND_DISK));
        };
        bencher.iter_batched_ref(open, write, BatchSize::PerIteration);
    });
    let engine = open();
    block_on(write_maps(&engine, &records, StorageLevel::DISK_ONLY));
    for width in [1, 10] {
        bench_async(&mut group, BenchmarkId::new("read", width), async || {
            let mut read_bytes = 0;
            for first in (0..PARTITIONS).step_by(width as usize) {
                let read = ShuffleRead::new(1, 0..MAPS, first..first + width);
                let mut reader = engine.shuffle_reader(&read).await.unwrap();
                while let Some(chunk) = reader.next_chunk().await.unwrap() {
                    read_bytes += chunk.len() as u64;
                }
            }
            assert_eq!(read_bytes, all_bytes);
        });
    }
}

async fn write_maps(engine: &Engine, records: &[u8], level: StorageLevel) {
    let mut rng = fastrand::Rng::with_seed(0);
    for map in 0..MAPS {
        let mut writer = engine.shuffle_writer(1, map, PARTITIONS, level).unwrap();
        for record in records.chunks(RECORD_BYTES) {
            writer.write(rng.u32(..PARTITIONS), record).await.unwrap();
        }
        writer.commit().await.unwrap();
    }
    engine.flush().await.unwrap();
}

/// As bytes and as live objects. Cloning the items and removing the block before are part of a put.
fn values<T: Item>(criterion: &mut Criterion) {
    let name = format!("values/{}", T::type_name());
    let mut group = group(criterion, &name, Throughput::Elements(VALUES as u64));
    let (id, items) = (BlockId::rdd(1, 0), items::<T>(VALUES));
    let add_digests = |sum, items: &[T]| items.iter().map(T::digest).fold(sum, u64::wrapping_add);
    let wanted_digest = add_digests(0, &items);
    for level in [StorageLevel::MEMORY_ONLY_SER, StorageLevel::MEMORY_ONLY] {
        let engine = open();
        let put = async || {
            engine.remove(&id).await.unwrap();
            let outcome = engine.put_values(&id, items.iter().cloned(), level).await.unwrap();
            assert_eq!(outcome.stored().unwrap(), VALUES as u64);
        };
        block_on(put());
        bench_async(&mut group, BenchmarkId::new("put", level), put);
        bench_async(&mut group, BenchmarkId::new("get", level), async || {
            let mut values = engine.get_values::<T>(&id).await.unwrap().expect("it was stored");
            let mut digest = 0;
            while let Some(batch) = values.next_batch().await.unwrap() {
                digest = add_digests(digest, batch);
            }
            assert_eq!(digest, wanted_digest);
        });
    }
}

/// Four budgets' worth of log lines and a flush, into a fresh engine each time.
fn compressed_spill(criterion: &mut Criterion) {
    let mut group = group(criterion, "compressed_spill", Throughput::Bytes(SPILL_BYTES as u64));
    for size in [64 << 10, 1 << 20] {
        let mut lines = vec![0; size];
        fill_with_log_lines(&mut lines);
        for compression in [Compression::Lz4, Compression::Zstd] {
            let options = StorageLevel::MEMORY_AND_DISK.compressed(compression);
            let spill = |engine: &mut Engine| {
                for id in fresh_ids().take(SPILL_BYTES / size) {
                    engine.blocking().put(&id, &lines[..], options).unwrap();
                }
                engine.blocking().flush().unwrap();
            };
            group.bench_function(BenchmarkId::new(compression.to_string(), size), |bencher| {
                bencher.iter_batched_ref(open, spill, BatchSize::PerIteration);
            });
        }
    }
}

/// One group out of 10 and out of 100. Putting it back is not timed.
fn remove_group(criterion: &mut Criterion) {
    let mut group = group(criterion, "remove_group", Throughput::Elements(GROUP_BLOCKS.into()));
    let payload = payload(RECORD_BYTES);
    let groupings =
        [("rdd", Grouping::RDD), ("shuffle", Grouping::SHUFFLE), ("prefix", Grouping::PREFIX)];
    for (name, grouping) in groupings {
        for groups in [10, 100] {
            let engine = open();
            let put =
                |id| engine.blocking().put(&id, &payload[..], StorageLevel::MEMORY_ONLY).unwrap();
            grouping.interleaved(groups).for_each(put);
            let remove = |number| {
                let (doomed, began) = ((grouping.group)(number), Instant::now());
                let removed = block_on(engine.remove_group(&doomed)).unwrap();
                let took = began.elapsed();
                assert_eq!(removed, GROUP_BLOCKS as usize);
                grouping.members(number).for_each(put);
                took
            };
            let mut numbers = (0..groups).cycle();
            group.bench_function(BenchmarkId::new(name, groups * GROUP_BLOCKS), |bencher| {
                bencher.iter_custom(|iterations| {
                    numbers.by_ref().take(iterations as usize).map(remove).sum::<Duration>()
                });
            });
        }
    }
}

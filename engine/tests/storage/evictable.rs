//! Evictable blocks are dropped, coldest first, before any put fails as full.

use blockyard::{Compression, Engine, Error, PutOptions, Source, StorageLevel};

use crate::sample::{CALLS, Call, Sample, Texture, assert_holds, fill, put_all};
use crate::site::{Site, disk_use_bytes, each_mode};
use crate::support::{KIB, MIB};

const DISK_BYTES: usize = 8 * MIB;

/// A size that is packed into a segment, and one that gets a file of its own.
const SMALL_BYTES: usize = 50_000;
const LARGE_BYTES: usize = 200_000;

const ON_DISK: PutOptions = StorageLevel::DISK_ONLY.evictable();
const CACHED: PutOptions = StorageLevel::MEMORY_AND_DISK.evictable();

fn scratch(site: &Site, memory_bytes: usize) -> Engine {
    site.scratch(memory_bytes).disk(DISK_BYTES as u64).open().unwrap()
}

fn dir(site: &Site) -> Engine {
    site.dir(MIB).disk(DISK_BYTES as u64).open().unwrap()
}

/// Puts lasting blocks until some others have been dropped.
fn press(engine: &Engine) -> Vec<Sample> {
    let mut blocks = Vec::new();
    while engine.stats().dropped_blocks == 0 {
        let number = 1000 + blocks.len();
        blocks.extend(put_all(engine, number..number + 1, LARGE_BYTES, StorageLevel::DISK_ONLY));
    }
    blocks
}

/// Asserts that some of the blocks have gone and some have not, and that those were the first.
#[track_caller]
fn assert_dropped_in_order(engine: &Engine, coldest_first: &[Sample]) {
    let present: Vec<_> = coldest_first.iter().map(|block| block.is_in(engine)).collect();
    assert!(present.is_sorted() && !present[0] && present[present.len() - 1], "{present:?}");
}

#[test]
fn a_hit_on_disk_or_in_memory_makes_a_block_warm() {
    each_mode(|site| {
        for (options, source) in [(ON_DISK, Source::Disk), (CACHED, Source::Memory)] {
            for len in [SMALL_BYTES, LARGE_BYTES] {
                let engine = scratch(site, 32 * MIB);
                let mut blocks = put_all(&engine, 0..5 * MIB / len, len, options);
                for block in &blocks[..5] {
                    let found = engine.blocking().get(&block.id).unwrap().unwrap();
                    assert_eq!(found.source(), source);
                }
                blocks.rotate_left(5);
                press(&engine);
                assert_dropped_in_order(&engine, &blocks);
            }
        }
    });
}

#[test]
fn one_old_hit_in_memory_does_not_keep_a_block_for_good() {
    each_mode(|site| {
        let engine = scratch(site, 64 * MIB);
        let stale = put_all(&engine, 0..20, LARGE_BYTES, CACHED);
        stale.iter().for_each(|block| block.assert_in(&engine));
        // The disk turns over five times, and nobody reads the first blocks again.
        put_all(&engine, 20..220, LARGE_BYTES, ON_DISK);
        assert_eq!(stale.iter().filter(|block| block.is_in(&engine)).count(), 0);
    });
}

#[test]
fn every_evictable_block_goes_before_a_put_fails_and_no_other_does() {
    each_mode(|site| {
        for len in [SMALL_BYTES, LARGE_BYTES] {
            let (engine, level) = (scratch(site, MIB), StorageLevel::MEMORY_AND_DISK);
            let mut lasting = Vec::new();
            for first in (0..60).step_by(3) {
                put_all(&engine, first..first + 2, SMALL_BYTES, CACHED);
                lasting.extend(put_all(&engine, first + 2..first + 3, SMALL_BYTES, level));
            }
            lasting.extend(fill(&engine, 100, len, level));
            lasting.iter().for_each(|block| block.assert_in(&engine));
            let stats = engine.stats();
            let evictable_bytes = (40 - stats.dropped_blocks as usize) * SMALL_BYTES;
            assert!(evictable_bytes < len, "{stats:?}");
            assert!(stats.block_bytes as usize > DISK_BYTES * 2 / 3, "{stats:?}");
        }
    });
}

#[test]
fn every_kind_of_put_makes_room() {
    each_mode(|site| {
        for call in CALLS {
            for compression in [Compression::None, Compression::Lz4] {
                let engine = scratch(site, MIB);
                put_all(&engine, 1..130, SMALL_BYTES, CACHED);
                let block = Sample::noise(0, 5 * MIB);
                block
                    .store(&engine, call, StorageLevel::DISK_ONLY.compressed(compression))
                    .unwrap();
                block.assert_in(&engine);
            }
        }
    });
}

#[test]
fn nothing_is_dropped_for_a_put_that_cannot_fit() {
    each_mode(|site| {
        // Compressed blocks free less than their size.
        for compression in [Compression::None, Compression::Lz4] {
            let engine = scratch(site, MIB);
            put_all(&engine, 100..104, MIB, StorageLevel::DISK_ONLY);
            for number in 0..10 {
                let block = Sample::new(number, LARGE_BYTES, Texture::Sparse);
                block.put(&engine, ON_DISK.compressed(compression)).unwrap();
            }
            for call in [Call::Put, Call::Replace, Call::HintedWriter] {
                for len in [DISK_BYTES + 1, 3 * MIB + 256 * KIB] {
                    let refused = Sample::noise(200, len).store(&engine, call, ON_DISK);
                    assert!(matches!(refused, Err(Error::DiskFull { .. })), "{refused:?}");
                    assert_eq!(engine.stats().dropped_blocks, 0, "{call:?} {len} {compression}");
                }
            }
        }
    });
}

#[test]
fn after_a_restart_the_oldest_go_first_and_stay_gone() {
    each_mode(|site| {
        let engine = dir(site);
        let mut blocks = put_all(&engine, 0..100, SMALL_BYTES, CACHED);
        engine.blocking().close().unwrap();

        let engine = dir(site);
        assert!(engine.info(&blocks[0].id).unwrap().unwrap().evictable);
        // A replace decides anew whether a block is evictable.
        let mut lasting = vec![blocks.remove(0)];
        lasting[0].store(&engine, Call::Replace, StorageLevel::DISK_ONLY).unwrap();
        lasting.extend(press(&engine));
        assert_dropped_in_order(&engine, &blocks);
        blocks.retain(|block| block.is_in(&engine));
        engine.blocking().close().unwrap();
        assert_holds(&dir(site), &[lasting, blocks].concat());
    });
}

#[test]
fn a_long_run_as_a_cache_stays_full_and_copies_little() {
    each_mode(|site| {
        let (engine, mut rng) = (dir(site), fastrand::Rng::with_seed(1));
        let hot = put_all(&engine, 0..20, 20_000, CACHED);
        let (mut number, mut put_bytes) = (hot.len(), 0);
        while put_bytes < 6 * DISK_BYTES {
            let block = Sample::noise(number, rng.usize(100..60_000));
            block.put(&engine, CACHED).unwrap();
            hot[number % hot.len()].assert_in(&engine);
            (number, put_bytes) = (number + 1, put_bytes + block.len);
            if number.is_multiple_of(50) {
                assert!(disk_use_bytes(&site.store()) <= DISK_BYTES);
            }
        }
        let stats = engine.stats();
        assert!(stats.block_bytes as usize > DISK_BYTES / 2, "{stats:?}");
        assert!((stats.compacted_bytes as usize) < put_bytes / 2, "{stats:?}");
        assert!((stats.disk_written_bytes as usize) < 2 * put_bytes, "{stats:?}");
    });
}

#[test]
fn writers_that_share_a_cache_never_find_it_full() {
    each_mode(|site| {
        let engine = &scratch(site, 2 * MIB);
        std::thread::scope(|scope| {
            for (writer, len) in [9000, SMALL_BYTES, LARGE_BYTES, MIB].into_iter().enumerate() {
                let numbers = writer * 10_000..writer * 10_000 + DISK_BYTES / len;
                scope.spawn(move || put_all(engine, numbers, len, CACHED));
            }
        });
        assert_eq!(engine.blocking().verify(|_| ()).unwrap().damage, []);
    });
}

#[test]
fn nothing_is_dropped_for_the_size_that_a_block_has_before_compression() {
    each_mode(|site| {
        let engine = scratch(site, 64 * MIB);
        let cached = put_all(&engine, 0..20, LARGE_BYTES, ON_DISK);
        let zstd = StorageLevel::DISK_ONLY.compressed(Compression::Zstd);
        engine.blocking().put(&"zeros".parse().unwrap(), &vec![0; 4 * MIB][..], zstd).unwrap();
        cached.iter().for_each(|block| block.assert_in(&engine));
    });
}

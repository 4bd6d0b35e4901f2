//! A compressed block reads back as it was put, and takes less disk.

use blockyard::{Compression, Error, StorageLevel};

use crate::sample::{ALGORITHMS, CALLS, FRAME_BYTES, Sample, Texture, assert_holds, remove_all};
use crate::site::{Site, disk_use_bytes, each_mode, eventually};
use crate::support::{KIB, MIB};

const LEVELS: [StorageLevel; 2] = [StorageLevel::DISK_ONLY, StorageLevel::MEMORY_AND_DISK];

#[test]
fn every_size_reads_back_however_it_was_stored() {
    each_mode(|site| {
        // With this budget: a page, whole pages, a frame, a segment's largest, memory's largest.
        let edges = [1, 4 * KIB, 32 * KIB, FRAME_BYTES, 128 * KIB, 512 * KIB];
        let sizes = edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]);
        let textures = [Texture::Noise, Texture::Sparse, Texture::Striped, Texture::Zeros];
        let (engine, mut blocks) = (site.dir(MIB).open().unwrap(), Vec::new());
        for (turn, len) in sizes.chain([16 * KIB, MIB + 3]).enumerate() {
            for (call, &texture) in CALLS.into_iter().zip(textures.iter().cycle().skip(turn)) {
                for options in
                    LEVELS.map(|level| ALGORITHMS.map(|with| level.compressed(with))).concat()
                {
                    let block = Sample::new(blocks.len(), len, texture);
                    block.store(&engine, call, options).unwrap();
                    block.assert_in(&engine);
                    blocks.push(block);
                }
            }
        }
        engine.blocking().close().unwrap();
        let engine = site.dir(MIB).open().unwrap();
        for block in &blocks {
            assert!(block.read(&engine, 0..block.len).unwrap() == block.bytes(), "{block:?}");
        }
        assert_holds(&engine, &blocks);
    });
}

#[test]
fn a_range_reads_only_its_own_frames() {
    each_mode(|site| {
        let mut rng = fastrand::Rng::with_seed(1);
        for memory_bytes in [MIB, 64 * MIB] {
            let engine = site.scratch(memory_bytes).open().unwrap();
            for (number, compression) in ALGORITHMS.into_iter().enumerate() {
                let block = Sample::new(number, 3 * MIB + 5, Texture::Striped);
                block.put(&engine, StorageLevel::DISK_ONLY.compressed(compression)).unwrap();
                let bytes = block.bytes();
                let edges = (FRAME_BYTES..6 * FRAME_BYTES).step_by(FRAME_BYTES);
                let at_edges =
                    edges.flat_map(|at| [at - 1..at, at - 1..at + 1, at..at, at..at + 1]);
                let starts: Vec<_> = (0..20).map(|_| rng.usize(..block.len)).collect();
                let anywhere = starts.iter().map(|&at| at..block.len.min(at + rng.usize(..MIB)));
                for range in at_edges.chain(anywhere) {
                    let before_bytes = engine.stats().disk_read_bytes;
                    let read = block.read(&engine, range.clone()).unwrap();
                    assert!(read == bytes[range.clone()], "{range:?} with {compression}");
                    let read_bytes = (engine.stats().disk_read_bytes - before_bytes) as usize;
                    assert!(
                        read_bytes < range.len() + 3 * FRAME_BYTES,
                        "{read_bytes} for {range:?}"
                    );
                }
            }
        }
    });
}

/// The disk space of a closed store that holds 4 MiB in blocks of `len`.
fn stored_bytes(site: &Site, len: usize, texture: Texture, compression: Compression) -> usize {
    let folder = site.root.join(format!("{len}-{texture:?}-{compression}"));
    let engine = site.builder(4 * MIB).dir(&folder).open().unwrap();
    for number in 0..4 * MIB / len {
        let options = StorageLevel::MEMORY_AND_DISK.compressed(compression);
        Sample::new(number, len, texture).put(&engine, options).unwrap();
    }
    engine.blocking().close().unwrap();
    std::fs::remove_file(folder.join("reserve")).unwrap();
    disk_use_bytes(&folder)
}

#[test]
fn what_shrinks_takes_less_disk_and_what_does_not_takes_no_more() {
    each_mode(|site| {
        for len in [4 * KIB, 256 * KIB, 4 * MIB] {
            for compression in ALGORITHMS {
                let sparse_bytes = stored_bytes(site, len, Texture::Sparse, compression);
                assert!(sparse_bytes < 2 * MIB, "{sparse_bytes} in blocks of {len}, {compression}");
                let noise_bytes = stored_bytes(site, len, Texture::Noise, compression);
                assert!(noise_bytes < 5 * MIB, "{noise_bytes} in blocks of {len}, {compression}");
            }
        }
    });
}

#[test]
fn a_block_above_the_disk_limit_fits_if_it_shrinks() {
    each_mode(|site| {
        // The first budget is below the block, and the second could cache it.
        for memory_bytes in [MIB, 64 * MIB] {
            for (call, level) in CALLS.into_iter().flat_map(|call| LEVELS.map(|l| (call, l))) {
                eprintln!("{call:?} at {level} with {memory_bytes} bytes of memory");
                let engine = site.scratch(memory_bytes).disk(4 * MIB as u64).open().unwrap();
                let options = level.compressed(Compression::Lz4);
                let refused = Sample::noise(0, 5 * MIB).store(&engine, call, options);
                assert!(matches!(refused, Err(Error::DiskFull { .. })), "{refused:?}");
                let block = Sample::new(1, 5 * MIB, Texture::Sparse);
                block.store(&engine, call, options).unwrap();
                assert_holds(&engine, &[block]);
            }
        }
    });
}

#[test]
fn blocks_that_are_written_behind_count_at_their_stored_size() {
    each_mode(|site| {
        let engine = site.scratch(64 * MIB).disk(4 * MIB as u64).open().unwrap();
        let blocks: Vec<_> = (0..200).map(|n| Sample::new(n, 30_000, Texture::Sparse)).collect();
        for block in &blocks {
            block.put(&engine, StorageLevel::MEMORY_AND_DISK.compressed(Compression::Lz4)).unwrap();
        }
        assert_holds(&engine, &blocks);
    });
}

#[test]
fn compaction_keeps_blocks_compressed() {
    each_mode(|site| {
        let open = || site.dir(4 * MIB).disk(16 * MIB as u64).open().unwrap();
        let engine = open();
        let blocks: Vec<_> = (0..240).map(|n| Sample::new(n, 500 * n, Texture::Sparse)).collect();
        for (block, &compression) in blocks.iter().zip(ALGORITHMS.iter().cycle()) {
            block.put(&engine, StorageLevel::MEMORY_AND_DISK.compressed(compression)).unwrap();
        }
        engine.blocking().flush().unwrap();
        let (kept, removed): (Vec<_>, _) = blocks.into_iter().partition(|b| b.seed % 5 == 0);
        remove_all(&engine, &removed);
        assert!(eventually(|| engine.stats().compacted_bytes > MIB as u64));
        engine.blocking().close().unwrap();

        let engine = open();
        assert_holds(&engine, &kept);
        let stats = engine.stats();
        assert!(stats.folders[0].live_bytes < stats.block_bytes / 2, "{stats:?}");
        for block in &kept {
            let compression = engine.info(&block.id).unwrap().unwrap().compression;
            assert_eq!(compression, ALGORITHMS[block.seed as usize % 2]);
        }
    });
}

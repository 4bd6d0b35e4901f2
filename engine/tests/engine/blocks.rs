//! `Block`: a pinned view that slices and converts without a copy.

use std::io::IoSlice;

use blockyard::{Block, Engine};
use bytes::Buf;

use crate::numbered::*;
use crate::site::{Site, each_mode};
use crate::support::{KIB, MIB, assert_payload, payload};

const CHUNKED: u64 = 1000;
const CHUNKED_BYTES: usize = MIB + 123;

/// A block in several chunks, forced by pinning every other 64 KiB of the arena.
fn chunked_block(site: &Site) -> (Engine, Block) {
    let engine = site.scratch(4 * MIB).open().unwrap();
    put_all(&engine, 0..56, 64 * KIB, MEMORY_ONLY);
    let _pins: Vec<_> = (0..56).step_by(2).map(|n| get(&engine, n)).collect();
    remove_all(&engine, 0..56);
    put(&engine, CHUNKED, CHUNKED_BYTES, MEMORY_ONLY);
    let block = check(&engine, CHUNKED, CHUNKED_BYTES);
    assert!(block.chunks().count() > 1);
    (engine, block)
}

fn addresses(chunks: impl Iterator<Item = impl AsRef<[u8]>>) -> Vec<*const u8> {
    chunks.map(|chunk| chunk.as_ref().as_ptr()).collect()
}

#[test]
fn buf_walks_every_byte_across_chunks() {
    each_mode(|site| {
        let (_engine, mut block) = chunked_block(site);
        let expected = payload(CHUNKED, CHUNKED_BYTES);
        let mut expected = &expected[..];
        let mut rng = fastrand::Rng::with_seed(1);
        while expected.has_remaining() {
            let mut slices = [IoSlice::new(&[]); 256];
            let count = block.chunks_vectored(&mut slices);
            assert!(slices[..count].iter().map(|s| &**s).eq(block.chunks()));
            assert!(!block.chunk().is_empty() && expected.starts_with(block.chunk()));

            let step = rng.usize(..=expected.len().min(100 * KIB));
            if rng.bool() {
                assert!(block.copy_to_bytes(step) == expected[..step]);
            } else {
                block.advance(step);
            }
            expected.advance(step);
            assert_eq!(block.remaining(), expected.len());
        }
        assert!(block.is_empty() && block.chunk().is_empty());
    });
}

#[test]
fn slices_of_slices_match_those_of_a_vec() {
    each_mode(|site| {
        let (_engine, block) = chunked_block(site);
        let expected = payload(CHUNKED, CHUNKED_BYTES);
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..50 {
            let (mut block, mut expected) = (block.clone(), &expected[..]);
            while !expected.is_empty() {
                let start = rng.usize(..=expected.len());
                let end = rng.usize(start..=expected.len());
                block = block.slice(start as u64..end as u64);
                expected = &expected[start..end];
                assert!(block.to_vec() == expected);
                assert!(block.chunks().all(|chunk| !chunk.is_empty()));
            }
        }
        assert!(block.slice(..=9).to_vec() == expected[..=9]);
        assert!(block.slice(block.len()..).is_empty());
    });
}

#[test]
#[should_panic = "range 5..11 is outside a block of 10 bytes"]
fn a_slice_past_the_end_panics() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        put(&engine, 0, 10, MEMORY_ONLY);
        let _ = get(&engine, 0).slice(5..11);
    });
}

#[test]
fn only_joining_chunks_copies() {
    each_mode(|site| {
        let (engine, block) = chunked_block(site);
        let copied_before = engine.stats().copied_bytes;

        let shared = addresses(block.clone().into_chunks());
        assert_eq!(shared, addresses(block.chunks()));
        assert_payload(block.clone().into_chunks(), CHUNKED, CHUNKED_BYTES);
        let inside_one_chunk = block.slice(3..50).try_into_bytes().unwrap();
        assert_eq!(inside_one_chunk.as_ptr(), block.chunk()[3..].as_ptr());
        let block = block.try_into_bytes().unwrap_err();
        assert_eq!(engine.stats().copied_bytes, copied_before);

        assert_payload([block.into_bytes()], CHUNKED, CHUNKED_BYTES);
        let copied = engine.stats().copied_bytes - copied_before;
        assert_eq!(copied, CHUNKED_BYTES as u64);
    });
}

#[test]
fn chunks_are_aligned_for_arrow_wherever_they_come_from() {
    each_mode(|site| {
        let is_aligned = |block: &Block| block.chunks().all(|c| c.as_ptr().addr() % 64 == 0);
        let (engine, chunked) = chunked_block(site);
        assert!(is_aligned(&chunked));
        let mut numbers = 0..;
        for len in [1, 63, 65, 1000, 4097, 40_000, 700_001, 5 * MIB + 1] {
            for level in LEVELS.into_iter().filter(|l| l.uses_disk() || len < MIB) {
                let number = numbers.next().unwrap();
                put(&engine, number, len, level);
                assert!(is_aligned(&check(&engine, number, len)), "{len} at {level}");
            }
        }
    });
}

#[test]
fn held_bytes_outlive_replace_remove_eviction_and_the_engine() {
    each_mode(|site| {
        const LEN: usize = 50 * KIB;
        let engine = site.dir(2 * MIB).open().unwrap();
        for number in 0..9 {
            put(&engine, number, LEN, LEVELS[number as usize % 3]);
        }
        let blocks: Vec<_> = (0..9).map(|number| get(&engine, number)).collect();
        let bytes: Vec<_> = blocks.into_iter().map(Block::into_bytes).collect();
        remove_all(&engine, 0..3);
        for number in 3..6 {
            (engine.blocking()).replace(&id(number), &[0; LEN][..], MEMORY_ONLY).unwrap();
        }
        put_all(&engine, 100..300, LEN, MEMORY_AND_DISK);
        engine.blocking().close().unwrap();
        drop(engine);

        for (number, bytes) in (0..).zip(bytes) {
            assert_payload([bytes], number, LEN);
        }
    });
}

#[test]
fn memory_is_pinned_until_the_last_view_goes() {
    each_mode(|site| {
        let engine = site.scratch(4 * MIB).open().unwrap();
        put(&engine, 0, MIB, MEMORY_ONLY);
        assert_eq!(engine.stats().pinned_bytes, 0);
        let one_byte = get(&engine, 0).slice(7..8).into_bytes();
        assert!(engine.stats().pinned_bytes >= MIB as u64);
        remove_all(&engine, [0]);
        assert!(engine.stats().pinned_bytes >= MIB as u64);
        drop(one_byte);
        let stats = engine.stats();
        assert_eq!((stats.pinned_bytes, stats.memory_used_bytes), (0, 0));
    });
}

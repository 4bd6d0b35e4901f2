//! Blocks of any size come back whole, at every level and in every layout of folders.

use std::time::Duration;

use blockyard::{Builder, Error, ReadOptions, StorageLevel};

use crate::numbered::*;
use crate::site::{each_mode, each_mode_within, paths_under};
use crate::support::{KIB, MIB, assert_payload, fill_payload, is_payload, payload};

const BUDGET_BYTES: usize = 4 * MIB;

/// Sizes at which the engine changes its method: a cache line, a page, page-aligned blocks, one and
/// two frames, a file of one's own, the largest cached block, and the budget.
const BOUNDARIES: [usize; 9] = [
    1,
    64,
    4 * KIB,
    32 * KIB,
    64 * KIB,
    128 * KIB,
    BUDGET_BYTES / 8,
    BUDGET_BYTES / 2,
    BUDGET_BYTES,
];

fn cases() -> impl Iterator<Item = (u64, (usize, StorageLevel))> {
    let sizes = BOUNDARIES.into_iter().flat_map(|len| len - 1..=len + 1);
    let cases = sizes.flat_map(|len| LEVELS.map(|level| (len, level)));
    (0..).zip(cases.filter(|&(len, level)| level.uses_disk() || len < BUDGET_BYTES - 1))
}

fn store_every_size(builder: Builder, survives: bool) {
    let engine = builder.clone().open().unwrap();
    for (number, (len, level)) in cases() {
        put(&engine, number, len, level);
        check(&engine, number, len);
    }
    let on_disk = || cases().filter(|(_, (_, level))| level.uses_disk());
    on_disk().for_each(|(number, (len, _))| check_streamed(&engine, number, len));
    engine.blocking().flush().unwrap();
    for folder in engine.stats().folders {
        assert!(folder.live_bytes > 0, "{:?} is unused", folder.path);
        assert_eq!(folder.durable, survives);
    }
    engine.blocking().close().unwrap();

    let engine = builder.open().unwrap();
    let expected: Vec<_> = on_disk().filter(|_| survives).collect();
    assert_eq!(engine.list("").unwrap().len(), expected.len());
    for &(number, (len, _)) in &expected {
        check(&engine, number, len);
    }
    let found = engine.blocking().verify(|_| {}).unwrap();
    assert_eq!(found.damage, []);
    assert_eq!(found.blocks, expected.len() as u64);
}

#[test]
fn every_size_in_a_dir() {
    each_mode(|site| store_every_size(site.dir(BUDGET_BYTES), true));
}

#[test]
fn every_size_in_two_dirs() {
    each_mode(|site| store_every_size(site.dir(BUDGET_BYTES).dir(site.root.join("second")), true));
}

#[test]
fn every_size_in_scratch() {
    each_mode(|site| {
        store_every_size(site.scratch(BUDGET_BYTES), false);
        assert_eq!(paths_under(&site.root), [site.store()]);
    });
}

#[test]
fn every_size_in_two_scratch_folders() {
    each_mode(|site| {
        let second = site.root.join("second");
        store_every_size(site.scratch(BUDGET_BYTES).scratch(&second), false);
        assert_eq!(paths_under(&site.root), [second, site.store()]);
    });
}

#[test]
fn every_size_through_a_writer() {
    each_mode(|site| {
        let engine = site.scratch(BUDGET_BYTES).open().unwrap();
        for (number, (len, level)) in cases() {
            let mut writer = engine.blocking().writer(&id(number), level);
            std::io::copy(&mut &payload(number, len)[..], &mut writer).unwrap();
            assert_eq!(writer.finish().unwrap(), len as u64);
            check(&engine, number, len);
        }
    });
}

#[test]
fn sizes_around_the_largest_packed_block() {
    each_mode(|site| {
        let sizes = || (0..).zip(8 * MIB - 1..=8 * MIB + 1);
        let engine = site.dir(128 * MIB).open().unwrap();
        sizes().for_each(|(number, len)| put(&engine, number, len, MEMORY_AND_DISK));
        drop(engine);
        // A small budget must read what a large one packed.
        let engine = site.dir(MIB).open().unwrap();
        for (number, len) in sizes() {
            check(&engine, number, len);
            check_streamed(&engine, number, len);
        }
    });
}

#[test]
fn a_memory_only_block_larger_than_memory_fails_and_evicts_nothing() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        put(&engine, 0, KIB, MEMORY_ONLY);
        let error = try_put(&engine, 1, MIB + 1, MEMORY_ONLY).unwrap_err();
        assert!(matches!(error, Error::MemoryFull { .. }), "{error}");
        assert!(error.is_full() && !has(&engine, 1));
        check(&engine, 0, KIB);
    });
}

#[test]
#[ignore = "writes 4 GiB for each I/O mode"]
fn a_block_over_4_gib_passes_through_64_mib() {
    each_mode_within(Duration::from_secs(900), |site| {
        const LEN: u64 = (1 << 32) + 1;
        let engine = site.dir(64 * MIB).open().unwrap();
        let mut writer = engine.blocking().writer(&id(0), MEMORY_AND_DISK);
        let mut offset = 0;
        while offset < LEN {
            let spare = writer.spare().unwrap();
            let count = spare.len().min((LEN - offset) as usize);
            fill_payload(0, offset, &mut spare[..count]);
            writer.advance(count);
            offset += count as u64;
        }
        assert_eq!(writer.finish().unwrap(), LEN);
        engine.blocking().close().unwrap();

        let engine = site.dir(64 * MIB).open().unwrap();
        assert_eq!(engine.info(&id(0)).unwrap().unwrap().size, LEN);
        let mut reader = engine.blocking().reader(&id(0)).unwrap().unwrap();
        let chunks = std::iter::from_fn(|| reader.next_chunk().unwrap());
        assert_payload(chunks, 0, LEN as usize);

        let across = ReadOptions::new().range(LEN - 100..);
        let reader = engine.blocking().reader_with(&id(0), across).unwrap();
        let mut tail = Vec::new();
        std::io::copy(&mut reader.unwrap(), &mut tail).unwrap();
        assert!(tail.len() == 100 && is_payload(0, LEN - 100, &tail));
    });
}

//! Storage levels: their spellings, and where each keeps a block.

use std::num::NonZeroU8;

use blockyard::{Error, Source, StorageLevel, Tier};

use crate::numbered::*;
use crate::site::each_mode;
use crate::support::{KIB, MIB};

fn copies(level: StorageLevel, count: u8) -> StorageLevel {
    level.with_copies(NonZeroU8::new(count).unwrap())
}

#[test]
fn levels_parse_from_our_spelling_and_sparks() {
    for (text, level) in [
        ("memory-only", MEMORY_ONLY),
        ("MEMORY_ONLY_SER", MEMORY_ONLY_SER),
        ("Memory_And-Disk", StorageLevel::default()),
        ("MEMORY_AND_DISK_2", copies(MEMORY_AND_DISK, 2)),
        ("MEMORY_AND_DISK_SER_2", copies(MEMORY_AND_DISK_SER, 2)),
        ("DISK_ONLY_3", copies(DISK_ONLY, 3)),
    ] {
        assert_eq!(text.parse::<StorageLevel>().unwrap(), level);
    }
    assert_eq!(copies(DISK_ONLY, 2).to_string(), "disk-only-2");
    for level in VALUE_LEVELS {
        for level in (1..=u8::MAX).map(|count| copies(level, count)) {
            assert_eq!(level.to_string().parse::<StorageLevel>().unwrap(), level);
        }
    }
}

#[test]
fn bad_levels_are_refused_with_the_choices() {
    for text in ["", "disk", "NONE", "disk-only-0", "disk-only-256", "disk-only2", "disk-only-ser"]
    {
        let error = text.parse::<StorageLevel>().unwrap_err();
        assert!(matches!(error, Error::InvalidLevel { .. }), "{error}");
        assert!(error.to_string().contains("memory-and-disk"), "{error}");
    }
}

#[test]
fn each_level_keeps_a_block_where_it_says() {
    each_mode(|site| {
        let engine = site.dir(8 * MIB).open().unwrap();
        for (number, level, flushed_tier, source) in [
            (0, MEMORY_ONLY, Tier::Memory, Source::Memory),
            (1, MEMORY_AND_DISK, Tier::MemoryAndDisk, Source::Memory),
            (2, DISK_ONLY, Tier::Disk, Source::Disk),
            (3, MEMORY_ONLY_SER, Tier::Memory, Source::Memory),
            (4, MEMORY_AND_DISK_SER, Tier::MemoryAndDisk, Source::Memory),
        ] {
            put(&engine, number, 10 * KIB, level);
            engine.blocking().flush().unwrap();
            for _ in 0..3 {
                assert_eq!(check(&engine, number, 10 * KIB).source(), source);
                assert_eq!(tier(&engine, number), flushed_tier);
            }
            assert_eq!(level.uses_memory(), flushed_tier != Tier::Disk);
            assert_eq!(level.uses_disk(), flushed_tier != Tier::Memory);
        }
    });
}

#[test]
fn only_memory_only_blocks_are_dropped_under_pressure() {
    each_mode(|site| {
        let engine = site.scratch(2 * MIB).open().unwrap();
        let level = |number: u64| LEVELS[number as usize % LEVELS.len()];
        (0..600).for_each(|number| put(&engine, number, 20 * KIB, level(number)));

        let (kept, dropped): (Vec<_>, Vec<_>) = (0..600).partition(|&n| has(&engine, n));
        assert!(dropped.len() >= 100);
        assert!(dropped.iter().all(|&number| level(number) == MEMORY_ONLY));
        assert_eq!(engine.stats().dropped_blocks, dropped.len() as u64);
        let on_disk = kept.into_iter().filter(|&n| level(n).uses_disk());
        check_all(&engine, on_disk, 20 * KIB);
        put(&engine, dropped[0], KIB, MEMORY_ONLY);
    });
}

#[test]
fn a_level_and_its_copies_survive_a_restart() {
    each_mode(|site| {
        for (number, level) in [(0, copies(MEMORY_AND_DISK, 3)), (1, MEMORY_AND_DISK_SER)] {
            put(&site.dir(MIB).open().unwrap(), number, KIB, level);
            let engine = site.dir(MIB).open().unwrap();
            assert_eq!(engine.info(&id(number)).unwrap().unwrap().level, level);
        }
    });
}

//! Blocks spread over folders by free space and load, and a full folder stops nothing.

use std::path::PathBuf;

use blockyard::{BlockId, Builder, Engine, StorageLevel};

use crate::sample::{CALLS, Call, Sample, assert_holds, fill, put_all, remove_all};
use crate::site::{Site, each_mode};
use crate::support::MIB;

const DISK_BYTES: u64 = 8 * MIB as u64;
const BLOCK_BYTES: usize = 50_000;

/// In the order in which the engine reports them.
pub(crate) fn folders(site: &Site) -> [PathBuf; 2] {
    ["a", "b"].map(|name| site.root.canonicalize().unwrap().join(name))
}

pub(crate) fn both(site: &Site, memory_bytes: usize) -> Builder {
    folders(site).into_iter().fold(site.builder(memory_bytes), Builder::dir)
}

fn small_disks(site: &Site) -> Engine {
    both(site, MIB).disk(DISK_BYTES).open().unwrap()
}

fn first_alone(site: &Site) -> Engine {
    site.builder(MIB).dir(&folders(site)[0]).disk(DISK_BYTES).open().unwrap()
}

fn live_bytes(engine: &Engine) -> [u64; 2] {
    engine.blocking().flush().unwrap();
    let folders = engine.stats().folders;
    [folders[0].live_bytes, folders[1].live_bytes]
}

#[test]
fn equal_folders_share_the_blocks_and_all_are_there_after_a_restart() {
    each_mode(|site| {
        let engine = small_disks(site);
        let mut blocks = put_all(&engine, 0..100, BLOCK_BYTES, StorageLevel::MEMORY_AND_DISK);
        let [first, second] = live_bytes(&engine);
        assert!(first.abs_diff(second) < (first + second) / 4, "{first} and {second}");
        // About half of these move to the other folder.
        for block in &mut blocks[..40] {
            block.seed += 1000;
            block.store(&engine, Call::Replace, StorageLevel::DISK_ONLY).unwrap();
        }
        remove_all(&engine, &blocks.drain(..20).collect::<Vec<_>>());
        engine.blocking().close().unwrap();
        assert_holds(&small_disks(site), &blocks);
    });
}

#[test]
fn the_emptier_folder_gets_more() {
    each_mode(|site| {
        put_all(&first_alone(site), 0..1, 5 * MIB, StorageLevel::DISK_ONLY);
        let engine = small_disks(site);
        let [before, _] = live_bytes(&engine);
        put_all(&engine, 1..61, BLOCK_BYTES, StorageLevel::MEMORY_AND_DISK);
        let [first, second] = live_bytes(&engine);
        assert!(first > before && second > 2 * (first - before), "{before}, {first} and {second}");
    });
}

#[test]
fn a_folder_with_much_left_to_write_gets_less() {
    each_mode(|site| {
        let engine = both(site, MIB).disk(1 << 30).open().unwrap();
        // This takes little of its folder's free space, but is many times the usual backlog.
        let writer = engine.blocking().writer(&BlockId::broadcast(0), StorageLevel::DISK_ONLY);
        let mut writer = writer.size_hint(8 * MIB as u64);
        writer.spare().unwrap();
        put_all(&engine, 0..40, 5000, StorageLevel::DISK_ONLY);
        let before = live_bytes(&engine);
        writer.finish().unwrap();
        let busy = usize::from(live_bytes(&engine)[1] > before[1]);
        assert!(before[1 - busy] > 4 * before[busy], "{before:?}, with {busy} busy");
    });
}

#[test]
fn every_kind_of_put_passes_a_full_folder_until_both_are_full() {
    each_mode(|site| {
        let mut blocks = fill(&first_alone(site), 0, BLOCK_BYTES, StorageLevel::MEMORY_AND_DISK);
        let (fit_in_one, engine) = (blocks.len(), small_disks(site));
        for call in CALLS {
            for len in [100, BLOCK_BYTES, MIB + 1] {
                let block = Sample::noise(blocks.len(), len);
                block.store(&engine, call, StorageLevel::DISK_ONLY).unwrap();
                blocks.push(block);
            }
        }
        blocks.extend(fill(&engine, blocks.len(), BLOCK_BYTES, StorageLevel::MEMORY_AND_DISK));
        assert!(engine.stats().block_bytes as usize > fit_in_one * BLOCK_BYTES * 19 / 10);

        remove_all(&engine, &blocks.drain(..40).collect::<Vec<_>>());
        blocks.extend(put_all(&engine, 1000..1030, BLOCK_BYTES, StorageLevel::MEMORY_AND_DISK));
        assert_holds(&engine, &blocks);
    });
}

#[test]
fn a_full_folder_does_not_drop_the_evictable_blocks_of_another_in_vain() {
    each_mode(|site| {
        fill(&first_alone(site), 1000, BLOCK_BYTES, StorageLevel::MEMORY_AND_DISK);
        let engine = small_disks(site);
        for number in 0..300 {
            put_all(
                &engine,
                number..number + 1,
                BLOCK_BYTES,
                StorageLevel::MEMORY_AND_DISK.evictable(),
            );
            let cached = (number + 1) - engine.stats().dropped_blocks as usize;
            assert!(cached > number.min(60), "{cached} blocks are left after put {number}");
        }
    });
}

#[test]
fn a_copy_or_another_store_is_refused_beside_a_store_and_keeps_its_blocks() {
    each_mode(|site| {
        let [first, second] = folders(site);
        let alone = |path: &PathBuf| Engine::builder().memory(MIB as u64).dir(path).open().unwrap();
        let blocks = put_all(&alone(&first), 0..3, 1000, StorageLevel::DISK_ONLY);
        let assert_refused = || {
            let error = both(site, MIB).open().unwrap_err();
            assert!(error.to_string().contains("separate stores"), "{error}");
            [&first, &second].into_iter().for_each(|path| assert_holds(&alone(path), &blocks));
        };

        put_all(&alone(&second), 0..3, 1000, StorageLevel::DISK_ONLY);
        assert_refused();

        std::fs::remove_dir_all(&second).unwrap();
        let copied = std::process::Command::new("cp").arg("-r").args([&first, &second]).status();
        assert!(copied.unwrap().success());
        assert_refused();
    });
}

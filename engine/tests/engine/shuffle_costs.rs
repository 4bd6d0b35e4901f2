//! What a shuffle costs in reads, copies, descriptors and memory, by counting.

use std::time::Duration;

use blockyard::faults::{CallKind, Calls, Faults};
use blockyard::{BlockId, Engine, ShuffleRead, StorageLevel};
use bytes::Buf;
use rustix::process::Resource;

use crate::child::{in_child, set_limit};
use crate::map_model::*;
use crate::numbered::*;
use crate::resident::assert_resident_within_formula;
use crate::site::each_mode;
use crate::support::{KIB, MIB, assert_payload, payload};

const PAGE_BYTES: usize = 4 * KIB;

fn even_map(
    engine: &Engine,
    map: u64,
    partitions: u32,
    len: usize,
    level: StorageLevel,
) -> MapModel {
    let mut attempt = Attempt::start(engine, map, partitions, level, map);
    (0..partitions).rev().for_each(|partition| attempt.write(partition, len));
    attempt.commit().unwrap()
}

#[test]
fn a_partition_or_a_run_of_them_costs_one_read_of_each_map_and_no_copy() {
    each_mode(|site| {
        const LEN: usize = 3000;
        let faults = Faults::new(&site.root, 0).unwrap();
        let engine = site.scratch(16 * MIB).faults(faults.clone()).open().unwrap();
        // The first is packed, the second has a file of its own, and the third is merged from runs.
        let models = [(0, 200), (1, 1000), (2, 3000)]
            .map(|(map, count)| even_map(&engine, map, count, LEN, DISK_ONLY));
        check_reducer(&engine, &models, 0..1);

        for partitions in [1..2, 63..64, 64..65, 199..200, 100..130] {
            let reads = faults.slow(Calls::of(&[CallKind::Read]), Duration::ZERO);
            let before = engine.stats();
            check_reducer(&engine, &models, partitions.clone());
            let batch = BlockId::shuffle_batch(SHUFFLE, 2, partitions.start, partitions.end);
            engine.blocking().get(&batch).unwrap().unwrap();
            let after = engine.stats();
            assert_eq!(reads.hits(), 4, "partitions {partitions:?}");
            let read_bytes = (after.disk_read_bytes - before.disk_read_bytes) as usize;
            assert!(read_bytes <= 4 * (partitions.len() * LEN + 2 * PAGE_BYTES), "{read_bytes}");
            assert_eq!((after.copied_bytes, after.caller_owned_bytes), (before.copied_bytes, 0));
        }
    });
}

#[test]
fn partitions_in_memory_are_slices_of_their_map_output() {
    each_mode(|site| {
        let engine = site.scratch(16 * MIB).open().unwrap();
        even_map(&engine, 0, 100, 1000, MEMORY_AND_DISK);
        let get = |id| engine.blocking().get(&id).unwrap().unwrap();
        let place = get(BlockId::map_output(SHUFFLE, 0)).chunk()[7000..8000].as_ptr_range();
        assert_eq!(get(BlockId::shuffle(SHUFFLE, 0, 7)).chunk().as_ptr_range(), place);
        let mut reader =
            engine.blocking().shuffle_reader(&ShuffleRead::new(SHUFFLE, [0], 7..8)).unwrap();
        assert_eq!(reader.next_chunk().unwrap().unwrap().as_ptr_range(), place);
        assert_eq!((engine.stats().copied_bytes, engine.stats().disk_read_bytes), (0, 0));
    });
}

#[test]
fn a_reducer_reads_ahead_up_to_its_limit() {
    each_mode(|site| {
        const LEN: usize = 32 * KIB;
        const FRAME_BYTES: usize = 64 * KIB;
        let engine = site.scratch(8 * MIB).open().unwrap();
        let models: Vec<_> = (0..48).map(|map| even_map(&engine, map, 2, LEN, DISK_ONLY)).collect();
        check_reducer(&engine, &models, 0..1);
        for (prefetch_bytes, limit_bytes) in
            [(0, FRAME_BYTES), (256 * KIB, 256 * KIB), (usize::MAX, MIB)]
        {
            let idle_bytes = engine.stats().memory_used_bytes;
            let read = ShuffleRead::new(SHUFFLE, 0..48, 1..2).prefetch(prefetch_bytes as u64);
            let mut reader = engine.blocking().shuffle_reader(&read).unwrap();
            let held_bytes = || (engine.stats().memory_used_bytes - idle_bytes) as usize;
            assert!(held_bytes() >= limit_bytes / 2, "{} of {limit_bytes}", held_bytes());
            while reader.next_chunk().unwrap().is_some() {
                // Each read is rounded out to whole pages.
                assert!(held_bytes() <= limit_bytes * 5 / 4, "{} of {limit_bytes}", held_bytes());
            }
        }
    });
}

#[test]
fn ten_thousand_partitions_need_few_descriptors_and_little_memory() {
    in_child(|site| {
        const PARTITIONS: u32 = 10_000;
        const MAPS: u64 = 3;
        const LEN: usize = 600;
        let seed = |map: u64, partition: u32| map << 32 | u64::from(partition);
        set_limit(Resource::Nofile, 256);
        assert_resident_within_formula(8 * MIB, MAPS, || {
            let engine = site.dir(8 * MIB).open().unwrap();
            for map in 0..MAPS {
                let mut writer = (engine.blocking())
                    .shuffle_writer(SHUFFLE, map, PARTITIONS, MEMORY_AND_DISK)
                    .unwrap();
                for partition in (0..PARTITIONS).map(|step| step * 7919 % PARTITIONS) {
                    writer.write(partition, &payload(seed(map, partition), LEN)).unwrap();
                }
                writer.commit().unwrap();
            }
            drop(engine);

            let engine = site.dir(8 * MIB).open().unwrap();
            for partition in 0..PARTITIONS {
                let read = ShuffleRead::new(SHUFFLE, 0..MAPS, partition..partition + 1);
                let bytes = read_to_end(engine.blocking().shuffle_reader(&read).unwrap());
                for map in 0..MAPS {
                    assert_payload(
                        [&bytes[map as usize * LEN..][..LEN]],
                        seed(map, partition),
                        LEN,
                    );
                }
            }
        });
    });
}

#[test]
fn a_reducer_reads_more_files_than_it_has_descriptors() {
    in_child(|site| {
        const MAPS: u64 = 80;
        set_limit(Resource::Nofile, 64);
        let engine = site.dir(MIB).open().unwrap();
        let models: Vec<_> =
            (0..MAPS).map(|map| even_map(&engine, map, 10, 14 * KIB, DISK_ONLY)).collect();
        assert!(engine.stats().folders[0].files >= MAPS);
        check_reducer(&engine, &models, 3..4);
        drop(engine);
        check_reducer(&site.dir(MIB).read_only(true).open().unwrap(), &models, 3..4);
    });
}

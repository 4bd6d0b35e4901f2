//! Reducers read exactly what map tasks wrote, however that was sorted, merged and stored.

use std::thread;

use blockyard::{BlockId, Compression, Engine, Error, PutOptions, ReadOptions, ShuffleRead, Tier};

use crate::map_model::*;
use crate::numbered::*;
use crate::site::{Site, each_mode, eventually};
use crate::support::{KIB, MIB};

/// What a writer did to keep within its budget, before it committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Effort {
    NoRuns,
    Runs,
    MergedRuns,
}

fn write_watching(engine: &Engine, attempt: &mut Attempt, len: usize) -> Effort {
    const STEP_BYTES: usize = 100 * KIB;
    let (mut effort, mut runs) = (Effort::NoRuns, 0);
    for _ in 0..len / STEP_BYTES {
        attempt.write_randomly(STEP_BYTES);
        effort = effort.max(match run_count(engine) {
            0 => Effort::NoRuns,
            now if now < std::mem::replace(&mut runs, now) => Effort::MergedRuns,
            _ => Effort::Runs,
        });
    }
    effort
}

fn check_against_model(site: &Site, budget_bytes: usize, len: usize, effort: Effort) {
    let cases: [(u32, PutOptions); 4] = [
        (1, MEMORY_AND_DISK.into()),
        (7, DISK_ONLY.compressed(Compression::Zstd)),
        (300, MEMORY_AND_DISK.compressed(Compression::Lz4)),
        (5000, DISK_ONLY.into()),
    ];
    let engine = site.dir(budget_bytes).open().unwrap();
    let mut models = Vec::new();
    for (map, (partitions, options)) in (0..).zip(cases) {
        let mut attempt = Attempt::start(&engine, map, partitions, options, map);
        assert_eq!(write_watching(&engine, &mut attempt, len), effort);
        let model = attempt.commit().unwrap();
        assert_eq!(run_count(&engine), 0);
        model.check(&engine);
        models.push(model);
    }
    drop(engine);

    let engine = site.dir(MIB).read_only(true).open().unwrap();
    models.iter().for_each(|model| model.check(&engine));
    check_reducer(&engine, &models[1..], 2..6);
    assert_eq!(engine.blocking().verify(|_| {}).unwrap().damage.len(), 0);
}

#[test]
fn output_that_is_sorted_in_memory_matches_the_model() {
    each_mode(|site| check_against_model(site, 16 * MIB, MIB, Effort::NoRuns));
}

#[test]
fn output_that_is_merged_once_matches_the_model() {
    each_mode(|site| check_against_model(site, 4 * MIB, 3 * MIB / 2, Effort::Runs));
}

#[test]
fn output_that_is_merged_in_tiers_matches_the_model() {
    each_mode(|site| check_against_model(site, MIB, 6 * MIB, Effort::MergedRuns));
}

#[test]
fn reducers_read_across_maps_in_memory_on_disk_and_empty() {
    each_mode(|site| {
        let engine = site.scratch(16 * MIB).open().unwrap();
        let write = |map: u64| {
            let level = LEVELS[map as usize % 3]
                .compressed([Compression::None, Compression::Lz4][map as usize % 2]);
            random_map(
                &engine,
                map,
                20,
                level,
                [0, 1, 3 * KIB, 60 * KIB, 200 * KIB][map as usize % 5],
            )
        };
        // There are more maps than reads that run ahead, and they are not in order.
        let models: Vec<_> = (0..90).rev().map(write).collect();
        models[..30].iter().for_each(|model| model.check(&engine));
        (0..20).for_each(|partition| check_reducer(&engine, &models, partition..partition + 1));
        [0..20, 5..17, 4..4, 20..20]
            .into_iter()
            .for_each(|range| check_reducer(&engine, &models, range));
        check_reducer(&engine, &[], 0..1);
    });
}

#[test]
fn records_of_every_size_keep_their_order() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        // These end at every distance from the end of the writer's first buffer.
        for (map, len) in (0..).zip(4 * KIB - 30..4 * KIB + 2) {
            let mut attempt = Attempt::start(&engine, map, 3, MEMORY_AND_DISK, map);
            [(2, len), (0, 1), (2, 0), (2, 9)]
                .into_iter()
                .for_each(|(p, len)| attempt.write(p, len));
            attempt.commit().unwrap().check(&engine);
        }
        let mut attempt = Attempt::start(&engine, 100, 3, MEMORY_AND_DISK, 0);
        for (partition, len) in [(2, 1), (1, 2 * MIB + 1), (0, 0), (1, 64 * KIB), (0, MIB), (2, 1)]
        {
            attempt.write(partition, len);
        }
        attempt.commit().unwrap().check(&engine);
    });
}

#[test]
fn an_index_may_be_larger_than_the_budget() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        random_map(&engine, 0, 150_000, MEMORY_AND_DISK, 0).check(&engine);
        random_map(&engine, 1, 150_000, DISK_ONLY.compressed(Compression::Lz4), 500 * KIB)
            .check(&engine);
    });
}

#[test]
fn many_writers_share_a_small_budget() {
    each_mode(|site| {
        let engine = site.scratch(2 * MIB).open().unwrap();
        let write =
            |map: u64| random_map(&engine, map, 50, MEMORY_AND_DISK, (1 + map as usize) * 60 * KIB);
        let models: Vec<_> = thread::scope(|scope| {
            let tasks: Vec<_> = (0..16).map(|map| scope.spawn(move || write(map))).collect();
            tasks.into_iter().map(|task| task.join().unwrap()).collect()
        });
        check_reducer(&engine, &models, 0..50);
        assert_eq!(run_count(&engine), 0);
    });
}

#[test]
fn writers_that_take_turns_on_one_thread_never_wait_for_each_other() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        let start = |map| Attempt::start(&engine, map, 10, MEMORY_AND_DISK, map);
        let mut attempts: Vec<_> = (0..40).map(start).collect();
        for _ in 0..8 {
            attempts.iter_mut().for_each(|attempt| attempt.write_randomly(10 * KIB));
            assert!(engine.stats().memory_used_bytes <= MIB as u64);
        }
        let models: Vec<_> =
            attempts.into_iter().map(|attempt| attempt.commit().unwrap()).collect();
        check_reducer(&engine, &models, 0..10);
    });
}

#[test]
fn a_shuffle_works_while_the_whole_arena_is_pinned() {
    each_mode(|site| {
        let engine = site.scratch(2 * MIB).open().unwrap();
        let _pins = pin_whole_arena(&engine, 0);
        let models = [(0, 0), (1, 30 * KIB), (2, MIB)]
            .map(|(map, len)| random_map(&engine, map, 40, MEMORY_AND_DISK, len));
        models.iter().for_each(|model| model.check(&engine));
        check_reducer(&engine, &models, 0..40);
    });
}

#[test]
fn memory_only_output_is_kept_whole_or_refused() {
    each_mode(|site| {
        let engine = site.scratch(2 * MIB).open().unwrap();
        let mut attempt = Attempt::start(&engine, 0, 9, MEMORY_ONLY, 0);
        attempt.write_randomly(3 * MIB);
        assert!(matches!(attempt.commit(), Err(Error::MemoryFull { .. })));
        assert!(eventually(|| engine.stats().blocks == 0));

        random_map(&engine, 0, 9, MEMORY_ONLY, MIB).check(&engine);
        let info = engine.info(&BlockId::map_output(SHUFFLE, 0)).unwrap().unwrap();
        assert_eq!(info.tier, Tier::Memory);
    });
}

#[test]
fn what_does_not_exist_is_absent_or_an_error_before_any_byte() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        let open = |maps: &[u64], partitions| {
            engine.blocking().shuffle_reader(&ShuffleRead::new(SHUFFLE, maps.to_vec(), partitions))
        };
        let plain = BlockId::map_output(SHUFFLE, 8);
        engine.blocking().put(&plain, &[0xff; 64][..], MEMORY_ONLY).unwrap();
        assert!(matches!(open(&[8], 0..1), Err(Error::WrongType { .. })));

        for (map, level) in (0..).zip(LEVELS) {
            let len = random_map(&engine, map, 4, level, 10 * KIB).bytes(0..1).len() as u64;
            let missing = BlockId::map_output(SHUFFLE, 9);
            assert!(matches!(open(&[map, 9], 0..1), Err(Error::NotFound { id }) if id == missing));
            assert!(matches!(open(&[map], 3..5), Err(Error::NoSuchPartition { partition: 4, .. })));
            for id in [
                BlockId::shuffle(SHUFFLE, map, 4),
                BlockId::shuffle(SHUFFLE, map, u32::MAX),
                BlockId::shuffle_batch(SHUFFLE, map, 0, 5),
                BlockId::shuffle(SHUFFLE, 8, 0),
                BlockId::shuffle_index(SHUFFLE, 9),
                BlockId::shuffle_data(SHUFFLE + 1, map),
            ] {
                assert!(engine.blocking().get(&id).unwrap().is_none(), "{id}");
                assert!(engine.blocking().reader(&id).unwrap().is_none(), "{id}");
            }
            // A range must not run on into the next partition.
            let too_long = ReadOptions::new().range(..=len);
            let past = engine.blocking().reader_with(&BlockId::shuffle(SHUFFLE, map, 0), too_long);
            assert!(matches!(past, Err(Error::OutOfRange { .. })), "{past:?}");
        }
    });
}

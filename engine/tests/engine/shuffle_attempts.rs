//! Of all attempts at a map task, one wins whole and the others leave nothing.

use std::sync::Barrier;
use std::thread;

use blockyard::{BlockId, Error, Group, ShuffleRead};
use futures_util::FutureExt;

use crate::map_model::*;
use crate::numbered::*;
use crate::site::{each_mode, eventually};
use crate::support::{KIB, MIB};

#[test]
fn two_attempts_race_and_a_third_dies_midway() {
    each_mode(|site| {
        let engine = site.dir(2 * MIB).open().unwrap();
        let mut winners = Vec::new();
        let lens = [(KIB, 2 * KIB), (10 * KIB, 700 * KIB), (1200 * KIB, 1100 * KIB)];
        let cases = lens.into_iter().flat_map(|lens| [(MEMORY_AND_DISK, lens), (DISK_ONLY, lens)]);
        for (map, (level, (first_len, second_len))) in (0..).zip(cases) {
            let attempt = |partitions: u32, len| {
                let mut attempt =
                    Attempt::start(&engine, map, partitions, level, partitions.into());
                attempt.write_randomly(len);
                attempt
            };
            let (rivals, dying) =
                ([attempt(5, first_len), attempt(8, second_len)], attempt(5, 500 * KIB));
            assert!(engine.blocking().get(&BlockId::shuffle(SHUFFLE, map, 0)).unwrap().is_none());
            let start = &Barrier::new(3);
            let outcomes = thread::scope(|scope| {
                let commit = |rival: Attempt| scope.spawn(move || (start.wait(), rival.commit()).1);
                let commits = rivals.map(commit);
                start.wait();
                drop(dying);
                commits.map(|commit| commit.join().unwrap())
            });
            let ([Ok(winner), Err(error)] | [Err(error), Ok(winner)]) = outcomes else {
                panic!("map {map} does not have exactly one winner");
            };
            assert!(matches!(error, Error::AlreadyExists { .. }), "{error}");
            winner.check(&engine);
            winners.push(winner);
            assert_eq!(run_count(&engine), 0);
            let late = engine.shuffle_writer(SHUFFLE, map, 5, level);
            assert!(matches!(late, Err(Error::AlreadyExists { .. })));
        }
        drop(engine);

        let engine = site.dir(2 * MIB).open().unwrap();
        assert_eq!(engine.stats().blocks, winners.len() as u64);
        winners.iter().for_each(|winner| winner.check(&engine));
    });
}

#[test]
fn a_bad_partition_is_refused_and_the_writer_goes_on() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        for partitions in [0, u32::MAX] {
            let refused = engine.shuffle_writer(SHUFFLE, 0, partitions, MEMORY_AND_DISK);
            assert!(matches!(refused, Err(Error::Config { .. })));
        }
        let mut writer = engine.blocking().shuffle_writer(SHUFFLE, 0, 2, MEMORY_AND_DISK).unwrap();
        assert!(matches!(writer.write(2, b"lost"), Err(Error::NoSuchPartition { .. })));
        writer.write(1, b"kept").unwrap();
        assert_eq!(writer.commit().unwrap(), [0, 4]);
    });
}

#[test]
fn a_write_that_is_dropped_halfway_cannot_be_committed() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        let mut writer = engine.shuffle_writer(SHUFFLE, 0, 2, MEMORY_AND_DISK).unwrap();
        let record = vec![1; 4 * MIB];
        while writer.write(0, &record).now_or_never().is_some() {}
        let error = futures_executor::block_on(writer.commit()).unwrap_err();
        assert!(matches!(error, Error::Interrupted { .. }), "{error}");
        assert_eq!(engine.stats().blocks, 0);
        assert!(eventually(|| engine.stats().memory_used_bytes == 0));
    });
}

#[test]
fn a_map_that_is_run_again_gets_its_own_index_and_readers_keep_the_old() {
    each_mode(|site| {
        let engine = site.scratch(4 * MIB).open().unwrap();
        for (seed, partitions) in [(0, 6), (1, 6), (2, 11)] {
            let mut attempt = Attempt::start(&engine, 0, partitions, DISK_ONLY, seed);
            attempt.write_randomly(MIB);
            let model = attempt.commit().unwrap();
            model.check(&engine);
            let read = ShuffleRead::new(SHUFFLE, [0], 0..partitions).prefetch(0);
            let reader = engine.blocking().shuffle_reader(&read).unwrap();
            assert_eq!(engine.blocking().remove_group(&Group::Shuffle(SHUFFLE)).unwrap(), 1);
            assert!(engine.blocking().get(&BlockId::shuffle(SHUFFLE, 0, 0)).unwrap().is_none());
            assert!(read_to_end(reader) == model.bytes(0..partitions));
        }
    });
}

//! What each call of an open engine does.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use blockyard::{BlockId, Engine, Error, Source, Tier};
use bytes::Buf;
use futures_lite::future::block_on;

use crate::numbered::*;
use crate::site::{each_mode, eventually, files_ending};
use crate::support::{KIB, MIB, assert_payload, payload};

#[test]
fn the_first_put_of_an_id_wins() {
    each_mode(|site| {
        let engine = site.dir(8 * MIB).open().unwrap();
        for (number, first) in (0..).zip(LEVELS) {
            put(&engine, number, 100, first);
            for (second, len) in LEVELS.into_iter().flat_map(|l| [(l, 7), (l, 2 * MIB)]) {
                let error = try_put(&engine, number, len, second).unwrap_err();
                assert!(matches!(error, Error::AlreadyExists { id: taken } if taken == id(number)));
            }
            check(&engine, number, 100);
            assert_eq!(engine.info(&id(number)).unwrap().unwrap().level, first);
        }
    });
}

#[test]
fn put_takes_a_buf_in_pieces() {
    each_mode(|site| {
        let engine = site.scratch(8 * MIB).open().unwrap();
        for (number, level) in (0..).zip(LEVELS) {
            let bytes = payload(number, 200_000);
            let pieces = (&bytes[..1]).chain(&bytes[1..70_001]).chain(&bytes[70_001..]);
            block_on(engine.put(&id(number), pieces, level)).unwrap();
            let block = check(&engine, number, 200_000);
            block_on(engine.replace(&id(9), block, level)).unwrap();
            assert_payload(get(&engine, 9).chunks(), number, 200_000);
        }
    });
}

#[test]
fn a_missing_block_is_none_and_not_an_error() {
    each_mode(|site| {
        let engine = site.dir(MIB).open().unwrap();
        assert!(engine.blocking().get(&id(0)).unwrap().is_none());
        assert!(engine.blocking().reader(&id(0)).unwrap().is_none());
        assert!(engine.info(&id(0)).unwrap().is_none());
        assert!(!engine.blocking().remove(&id(0)).unwrap());
        assert!(!has(&engine, 0));
    });
}

#[test]
fn get_many_answers_in_order_from_both_tiers() {
    each_mode(|site| {
        let engine = site.scratch(8 * MIB).open().unwrap();
        let len = |number: u64| number as usize * 37;
        let level = |number: u64| LEVELS[number as usize % 3];
        (0..300).for_each(|number| put(&engine, number, len(number), level(number)));

        let mut rng = fastrand::Rng::with_seed(1);
        let numbers: Vec<_> = (0..1000).map(|_| rng.u64(1..350)).collect();
        let ids: Vec<_> = numbers.iter().copied().map(id).collect();
        let blocks = block_on(engine.get_many(&ids)).unwrap();
        assert_eq!(blocks.len(), ids.len());
        for (number, block) in numbers.into_iter().zip(blocks) {
            assert_eq!(block.is_some(), number < 300);
            let Some(block) = block else { continue };
            assert_payload(block.chunks(), number, len(number));
            assert_eq!(block.source() == Source::Disk, level(number) == DISK_ONLY);
        }
        assert!(engine.blocking().get_many(&[]).unwrap().is_empty());
    });
}

#[test]
fn list_is_sorted_by_text_and_filtered_by_prefix() {
    each_mode(|site| {
        let engine = site.dir(MIB).open().unwrap();
        let started = SystemTime::now() - Duration::from_secs(2);
        for name in ["rdd_2_0", "rdd_10_0", "b", "rdd_1_0", "rdd_1_x"] {
            (engine.blocking()).put(&name.parse().unwrap(), name.as_bytes(), DISK_ONLY).unwrap();
        }
        let names = |prefix| -> Vec<_> {
            let listed = engine.list(prefix).unwrap();
            listed.iter().map(|info| info.id.to_string()).collect()
        };
        assert_eq!(names(""), ["b", "rdd_10_0", "rdd_1_0", "rdd_1_x", "rdd_2_0"]);
        assert_eq!(names("rdd_1_"), ["rdd_1_0", "rdd_1_x"]);
        assert!(names("rdd_3").is_empty());

        let info = engine.list("rdd_10").unwrap().remove(0);
        assert_eq!((info.size, info.level, info.tier), (8, DISK_ONLY, Tier::Disk));
        assert!((started..=SystemTime::now()).contains(&info.created));
    });
}

#[test]
fn remove_many_counts_what_existed_and_shares_its_syncs() {
    each_mode(|site| {
        let engine = site.dir(8 * MIB).open().unwrap();
        put_all(&engine, 0..500, KIB, MEMORY_AND_DISK);
        engine.blocking().flush().unwrap();
        let syncs_before = engine.stats().syncs;
        let ids: Vec<_> = (100..600).chain(100..110).map(id).collect();
        assert_eq!(block_on(engine.remove_many(&ids)).unwrap(), 400);
        let syncs = engine.stats().syncs - syncs_before;
        assert!((1..40).contains(&syncs), "{syncs} syncs");
        assert_eq!(engine.stats().blocks, 100);
    });
}

#[test]
fn a_temp_block_goes_with_its_guard() {
    each_mode(|site| {
        let engine = site.dir(4 * MIB).open().unwrap();
        let kept = engine.temp();
        (engine.blocking().put(kept.id(), &b"kept"[..], DISK_ONLY)).unwrap();
        for (len, level) in LEVELS.into_iter().flat_map(|l| [(KIB, l), (MIB, l)]) {
            let temp = engine.temp();
            let (id, bytes) = (temp.id().clone(), payload(0, len));
            assert!(id.is_temp() && id != *kept.id());
            engine.blocking().put(&id, &bytes[..], level).unwrap();
            let block = engine.blocking().get(&id).unwrap().unwrap();
            drop(temp);
            assert!(eventually(|| !engine.contains(&id).unwrap()));
            assert_payload(block.chunks(), 0, len);
        }
        assert!(eventually(|| files_ending(&site.store(), "blk").is_empty()));
        assert!(engine.contains(kept.id()).unwrap());
    });
}

#[test]
fn a_temp_block_cannot_commit_after_its_guard_has_gone() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        for level in LEVELS {
            let temp = engine.temp();
            let mut writer = engine.writer(temp.id(), level);
            block_on(writer.write(&b"late"[..])).unwrap();
            drop(temp);
            let error = block_on(writer.finish()).unwrap_err();
            assert!(matches!(error, Error::TempReleased { .. }), "{error}");
        }
        assert_eq!(engine.stats().blocks, 0);
    });
}

#[test]
fn stats_follow_the_blocks() {
    each_mode(|site| {
        const LEN: u64 = 8 * KIB as u64;
        let builder = site.dir(8 * MIB).cores(3).disk(64 * MIB as u64);
        let engine = builder.open().unwrap();
        put_all(&engine, 0..1, LEN as usize, MEMORY_ONLY);
        put_all(&engine, 1..3, LEN as usize, MEMORY_AND_DISK);
        put_all(&engine, 3..7, LEN as usize, DISK_ONLY);
        let stats = engine.stats();
        assert_eq!((stats.io_mode, stats.cores), (site.io, 3));
        assert_eq!((stats.blocks, stats.block_bytes), (7, 7 * LEN));
        let cost = LEN + Engine::MEMORY_ENTRY_BYTES;
        assert_eq!((stats.memory_blocks, stats.unwritten_bytes), (3, 2 * cost));
        assert_eq!(stats.memory_budget_bytes, 8 * MIB as u64);
        assert_eq!(stats.memory_used_bytes, 3 * cost);

        engine.blocking().flush().unwrap();
        check_all(&engine, 0..7, LEN as usize);
        let stats = engine.stats();
        assert_eq!((stats.unwritten_bytes, stats.spilled_bytes), (0, 6 * LEN));
        assert_eq!((stats.disk_hits, stats.evictions), (4, 0));
        assert!(stats.disk_read_bytes >= 4 * LEN && stats.disk_written_bytes >= 6 * LEN);
        let folder = &stats.folders[0];
        assert_eq!(folder.path, site.store());
        assert_eq!(folder.limit_bytes, 64 * MIB as u64);
        assert!((6 * LEN..=folder.used_bytes).contains(&folder.live_bytes));

        remove_all(&engine, 0..7);
        let stats = engine.stats();
        assert_eq!((stats.blocks, stats.block_bytes), (0, 0));
        assert_eq!((stats.memory_blocks, stats.memory_used_bytes), (0, 0));
    });
}

#[test]
fn every_handle_of_a_closed_engine_says_so() {
    each_mode(|site| {
        let engine = site.dir(MIB).open().unwrap();
        put(&engine, 0, KIB, MEMORY_AND_DISK);
        let mut writer = engine.writer(&id(1), MEMORY_ONLY);
        block_on(writer.write(&b"unfinished"[..])).unwrap();
        engine.clone().blocking().close().unwrap();

        let calls = engine.blocking();
        let errors = [
            calls.get(&id(0)).err(),
            calls.get_many(&[id(0)]).err(),
            calls.reader(&id(0)).err(),
            calls.put(&id(2), &b"x"[..], MEMORY_ONLY).err(),
            calls.replace(&id(0), &b"x"[..], DISK_ONLY).err(),
            calls.remove(&id(0)).err(),
            calls.flush().err(),
            calls.verify(|_| {}).err(),
            engine.contains(&id(0)).err(),
            engine.list("").err(),
            block_on(writer.finish()).err(),
        ];
        let is_closed = |error: &Option<Error>| matches!(error, Some(Error::Closed));
        assert!(errors.iter().all(is_closed), "{errors:?}");
        calls.close().unwrap();
        check(&site.dir(MIB).open().unwrap(), 0, KIB);
    });
}

#[test]
fn random_calls_and_restarts_match_a_map() {
    each_mode(|site| {
        let builder = site.dir(MIB).dir(site.root.join("second"));
        let builder = builder.disk(32 * MIB as u64);
        let mut rng = fastrand::Rng::with_seed(3);
        let mut model = BTreeMap::<BlockId, (u64, usize)>::new();
        for _restart in 0..8 {
            let engine = builder.clone().open().unwrap();
            let listed = engine.list("").unwrap().into_iter().map(|info| info.id);
            assert!(listed.eq(model.keys().cloned()));
            for _ in 0..250 {
                let (id, calls) = (id(rng.u64(..40)), engine.blocking());
                let (seed, len) = (rng.u64(..), rng.usize(..600 * KIB) >> rng.u32(..10));
                let level = rng.choice([MEMORY_AND_DISK, DISK_ONLY]).unwrap();
                match rng.u32(..5) {
                    0 => {
                        let result = calls.put(&id, &payload(seed, len)[..], level);
                        assert_eq!(result.is_err(), model.contains_key(&id), "{result:?}");
                        model.entry(id).or_insert((seed, len));
                    }
                    1 => {
                        calls.replace(&id, &payload(seed, len)[..], level).unwrap();
                        model.insert(id, (seed, len));
                    }
                    2 => assert_eq!(calls.remove(&id).unwrap(), model.remove(&id).is_some()),
                    _ => match (calls.get(&id).unwrap(), model.get(&id)) {
                        (Some(block), Some(&(seed, len))) => {
                            assert_payload(block.chunks(), seed, len);
                        }
                        (None, None) => {}
                        (block, expected) => panic!("{id} is {block:?}, not {expected:?}"),
                    },
                }
            }
        }
    });
}

//! Writers stream a block of unknown length, and store all of it or nothing.

use std::io::{self, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};

use blockyard::{Engine, Error, StorageLevel};
use bytes::Buf;
use futures_lite::future::block_on;
use tokio::io::AsyncWriteExt;

use crate::numbered::*;
use crate::site::{Site, each_mode, eventually, files_ending};
use crate::support::{KIB, MIB, fill_payload, payload};

const BUDGET_BYTES: usize = 2 * MIB;

/// Every level with a block that fits in memory, and those with a disk with one that does not.
fn cases() -> impl Iterator<Item = (u64, (usize, StorageLevel))> {
    let fitting = LEVELS.map(|level| (200 * KIB + 1, level));
    let larger = [MEMORY_AND_DISK, DISK_ONLY].map(|level| (BUDGET_BYTES + MIB + 1, level));
    (0..).zip(fitting.into_iter().chain(larger))
}

#[track_caller]
fn assert_nothing_is_left(site: &Site, engine: &Engine) {
    assert!(engine.list("").unwrap().is_empty());
    let files = || ["tmp", "blk"].map(|ending| files_ending(&site.store(), ending));
    let is_clean = || engine.stats().memory_used_bytes == 0 && files().concat().is_empty();
    assert!(eventually(is_clean), "{:?} {:?}", files(), engine.stats());
}

#[test]
fn writes_of_any_size_join_up_whatever_the_hint() {
    each_mode(|site| {
        let engine = site.scratch(BUDGET_BYTES).open().unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        for (number, (len, level)) in cases() {
            for hint in [0, 1, len / 2, len, 3 * len] {
                let mut writer = engine.writer(&id(number), level).size_hint(hint as u64);
                let bytes = payload(number, len);
                let mut rest = &bytes[..];
                while !rest.is_empty() {
                    let count = (rng.usize(..MIB) >> rng.u32(..20)).min(rest.len());
                    block_on(writer.write(rest.split_off(..count).unwrap())).unwrap();
                }
                assert!(!has(&engine, number));
                assert_eq!(block_on(writer.finish()).unwrap(), len as u64);
                check(&engine, number, len);
                remove_all(&engine, [number]);
            }
        }
        assert_nothing_is_left(site, &engine);
    });
}

#[test]
fn a_hint_that_cannot_fit_fails_at_the_first_write() {
    each_mode(|site| {
        let engine = site.dir(BUDGET_BYTES).open().unwrap();
        for level in LEVELS {
            let mut writer = engine.writer(&id(0), level).size_hint(u64::MAX);
            let error = block_on(writer.write(&b"x"[..])).unwrap_err();
            assert!(error.is_full(), "{error}");
        }
        assert_nothing_is_left(site, &engine);
    });
}

#[test]
fn a_producer_can_fill_the_writers_memory_in_place() {
    each_mode(|site| {
        let engine = site.dir(BUDGET_BYTES).open().unwrap();
        let mut rng = fastrand::Rng::with_seed(2);
        for (number, (len, level)) in cases() {
            let mut writer = engine.writer(&id(number), level);
            let mut offset = 0;
            while offset < len {
                let spare = block_on(writer.spare()).unwrap();
                let count = rng.usize(1..=spare.len()).min(len - offset);
                // What lies beyond the advance must not reach the block.
                spare.fill(0xee);
                fill_payload(number, offset as u64, &mut spare[..count]);
                writer.advance(count);
                offset += count;
            }
            block_on(writer.finish()).unwrap();
            check(&engine, number, len);
        }
    });
}

#[test]
fn a_block_filled_in_place_stays_in_that_place() {
    each_mode(|site| {
        const LEN: usize = 300 * KIB;
        let engine = site.scratch(8 * MIB).open().unwrap();
        let writer = engine.blocking().writer(&id(0), MEMORY_AND_DISK);
        let mut writer = writer.size_hint(LEN as u64);
        let spare = &mut writer.spare().unwrap()[..LEN];
        fill_payload(0, 0, spare);
        let address = spare.as_ptr();
        writer.advance(LEN);
        writer.finish().unwrap();
        assert_eq!(check(&engine, 0, LEN).into_bytes().as_ptr(), address);
        assert_eq!(engine.stats().copied_bytes, 0);
    });
}

#[test]
fn shutting_down_a_tokio_writer_commits() {
    each_mode(|site| {
        let engine = site.dir(BUDGET_BYTES).open().unwrap();
        for (number, (len, level)) in cases() {
            let mut writer = engine.writer(&id(number), level);
            block_on(tokio::io::copy(&mut &payload(number, len)[..], &mut writer)).unwrap();
            assert!(!has(&engine, number), "a flush must not commit");
            block_on(writer.shutdown()).unwrap();
            check(&engine, number, len);
        }
    });
}

#[test]
fn the_first_writer_to_finish_wins_unless_the_other_replaces() {
    each_mode(|site| {
        let engine = site.dir(BUDGET_BYTES).open().unwrap();
        for (number, (len, level)) in cases() {
            let writer = || engine.blocking().writer(&id(number), level);
            let (mut loser, mut winner, mut replacer) = (writer(), writer(), writer().replacing());
            loser.write_all(&vec![0; len]).unwrap();
            winner.write_all(&payload(number, len)).unwrap();
            replacer.write_all(&payload(number, len + 1)).unwrap();

            winner.finish().unwrap();
            let error = loser.finish().unwrap_err();
            assert!(matches!(error, Error::AlreadyExists { .. }), "{error}");
            check(&engine, number, len);
            replacer.finish().unwrap();
            check(&engine, number, len + 1);
        }
    });
}

#[test]
fn a_producer_that_fails_midway_stores_nothing() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::ErrorKind::ConnectionReset.into())
        }
    }
    each_mode(|site| {
        let engine = site.dir(BUDGET_BYTES).open().unwrap();
        for (number, (len, level)) in cases() {
            let mut producer = io::repeat(1).take(len as u64).chain(Broken);
            let mut writer = engine.blocking().writer(&id(number), level);
            let error = io::copy(&mut producer, &mut writer).unwrap_err();
            assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
        }
        assert_nothing_is_left(site, &engine);
        drop(engine);
        assert_nothing_is_left(site, &site.dir(BUDGET_BYTES).open().unwrap());
    });
}

/// Promises twice the bytes that it has, and panics when it is asked for the rest.
struct Treacherous {
    good_bytes: usize,
    missing_bytes: usize,
}

impl Treacherous {
    fn new(len: usize) -> Self {
        Self { good_bytes: len, missing_bytes: len }
    }
}

impl Buf for Treacherous {
    fn remaining(&self) -> usize {
        self.good_bytes + self.missing_bytes
    }

    fn chunk(&self) -> &[u8] {
        assert!(self.good_bytes > 0, "the producer fails here on purpose");
        &[1; 4 * KIB][..self.good_bytes.min(4 * KIB)]
    }

    fn advance(&mut self, count: usize) {
        self.good_bytes -= count;
    }
}

#[test]
fn a_buf_that_panics_stores_nothing_and_harms_nothing() {
    each_mode(|site| {
        let engine = site.dir(BUDGET_BYTES).open().unwrap();
        for (number, (len, level)) in cases() {
            put(&engine, number, KIB, DISK_ONLY);
            let id = id(number);
            let replace = || (engine.blocking()).replace(&id, Treacherous::new(len), level);
            assert!(catch_unwind(AssertUnwindSafe(replace)).is_err());

            let mut writer = engine.writer(&id, level).replacing();
            let write = || block_on(writer.write(Treacherous::new(len)));
            assert!(catch_unwind(AssertUnwindSafe(write)).is_err());
            let error = block_on(writer.finish()).unwrap_err();
            assert!(matches!(error, Error::Interrupted { .. }), "{error}");

            check(&engine, number, KIB);
            remove_all(&engine, [number]);
        }
        assert_nothing_is_left(site, &engine);
    });
}

#[test]
fn a_writer_that_has_failed_cannot_commit_a_short_block() {
    each_mode(|site| {
        let engine = site.scratch(BUDGET_BYTES).open().unwrap();
        let mut writer = engine.blocking().writer(&id(0), MEMORY_ONLY);
        let error = writer.write_all(&payload(0, 2 * BUDGET_BYTES)).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::OutOfMemory);
        assert!(matches!(error.downcast(), Ok(Error::MemoryFull { .. })));
        let error = writer.finish().unwrap_err();
        assert!(matches!(error, Error::Interrupted { .. }), "{error}");
        assert_nothing_is_left(site, &engine);
    });
}

//! A read-only open is a snapshot that changes nothing, and works beside a writer.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use blockyard::{Engine, Error};
use bytes::Buf;

use crate::child::{drop_privileges, in_child};
use crate::numbered::*;
use crate::site::{Site, contents, each_mode, eventually, files_ending, paths_under};
use crate::support::{KIB, MIB, assert_payload, payload};

fn snapshot(site: &Site) -> Engine {
    site.dir(MIB).read_only(true).open().unwrap()
}

fn make_store(site: &Site) -> Engine {
    let engine = site.dir(MIB).open().unwrap();
    put(&engine, 0, KIB, DISK_ONLY);
    put(&engine, 1, MIB, DISK_ONLY);
    engine
}

#[test]
fn it_never_creates_a_store() {
    each_mode(|site| {
        for folder in [site.store(), site.root.clone()] {
            let builder = site.builder(MIB).dir(&folder).read_only(true);
            let error = builder.open().unwrap_err();
            assert!(matches!(error, Error::NoStore { dir } if dir == folder));
        }
        assert!(paths_under(&site.root).is_empty());
    });
}

#[test]
fn it_refuses_changes_and_leaves_every_byte_alone() {
    each_mode(|site| {
        drop(make_store(site));
        let before = contents(&site.store());
        let engine = snapshot(site);
        let calls = engine.blocking();
        let errors = [
            calls.put(&id(2), &b"x"[..], DISK_ONLY).err(),
            calls.put(&id(2), &b"x"[..], MEMORY_ONLY).err(),
            calls.replace(&id(0), &b"x"[..], MEMORY_AND_DISK).err(),
            calls.writer(&id(2), DISK_ONLY).finish().err(),
            calls.remove(&id(0)).err(),
            calls.remove_many(&[id(1)]).err(),
        ];
        let is_refused = |error: &Option<Error>| matches!(error, Some(Error::ReadOnly));
        assert!(errors.iter().all(is_refused), "{errors:?}");
        check(&engine, 0, KIB);
        check(&engine, 1, MIB);
        calls.close().unwrap();
        assert!(contents(&site.store()) == before);
    });
}

#[test]
fn it_needs_no_permission_to_write() {
    in_child(|site| {
        drop_privileges(site);
        drop(make_store(site));
        for path in paths_under(&site.root) {
            let mode = if path.is_dir() { 0o500 } else { 0o400 };
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        }
        let engine = snapshot(site);
        check(&engine, 0, KIB);
        check(&engine, 1, MIB);
        fs::set_permissions(site.store(), fs::Permissions::from_mode(0o700)).unwrap();
    });
}

#[test]
fn it_sees_what_a_writer_has_flushed_and_does_not_lock_writers_out() {
    each_mode(|site| {
        let writer = make_store(site);
        put(&writer, 2, KIB, MEMORY_AND_DISK);
        writer.blocking().flush().unwrap();
        remove_all(&writer, [0]);

        let reader = snapshot(site);
        drop(writer);
        put(&site.dir(MIB).open().unwrap(), 3, KIB, DISK_ONLY);
        check(&reader, 1, MIB);
        check(&reader, 2, KIB);
        assert!(!has(&reader, 0) && !has(&reader, 3));
    });
}

#[test]
fn it_finds_blocks_that_compaction_moved_after_it_opened() {
    each_mode(|site| {
        const LEN: usize = 8 * KIB;
        let writer = site.dir(MIB).disk(16 * MIB as u64).open().unwrap();
        put_all(&writer, 0..600, LEN, MEMORY_AND_DISK);
        writer.blocking().flush().unwrap();
        let oldest = files_ending(&site.store(), "seg").remove(0);

        let reader = snapshot(site);
        remove_all(&writer, (0..600).filter(|number| number % 10 != 0));
        assert!(eventually(|| !oldest.exists()));
        check_all(&reader, (0..600).step_by(10), LEN);
    });
}

#[test]
fn beside_a_busy_writer_no_block_is_missing_stale_or_damaged() {
    const STEADY: std::ops::Range<u64> = 0..40;
    const STEADY_BYTES: usize = 3 * KIB;
    const REPLACED: u64 = 100;
    const REMOVED: u64 = 101;
    let len = |round: u64| [20 * KIB, 60 * KIB, 200 * KIB][round as usize % 3];
    each_mode(move |site| {
        let writer = site.dir(MIB).disk(8 * MIB as u64).open().unwrap();
        let replace = |round: u64| {
            let (stamp, bytes) = (round.to_be_bytes(), payload(round, len(round)));
            let stamped = stamp.chain(&bytes[..]);
            (writer.blocking().replace(&id(REPLACED), stamped, DISK_ONLY)).unwrap();
        };
        put_all(&writer, STEADY, STEADY_BYTES, DISK_ONLY);
        replace(0);

        let finished_round = AtomicU64::new(0);
        thread::scope(|scope| {
            let churn = scope.spawn(|| {
                for round in 1..300 {
                    replace(round);
                    finished_round.store(round, SeqCst);
                    put(&writer, REMOVED, 50 * KIB, DISK_ONLY);
                    remove_all(&writer, [REMOVED]);
                }
            });
            while !churn.is_finished() {
                let oldest_allowed = finished_round.load(SeqCst);
                let reader = snapshot(site);
                assert_eq!(reader.stats().damage, []);
                check_all(&reader, STEADY, STEADY_BYTES);
                let mut block = get(&reader, REPLACED);
                let round = block.get_u64();
                assert!(round >= oldest_allowed, "round {round} was replaced");
                assert_payload(block.chunks(), round, len(round));
                assert_eq!(reader.blocking().verify(|_| {}).unwrap().damage, []);
            }
        });
        assert!(writer.stats().compacted_bytes > 0);
    });
}

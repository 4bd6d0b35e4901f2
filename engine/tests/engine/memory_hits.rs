//! A memory hit makes no copy and no system call. `tests/allocations.rs` counts its allocations.

use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{hint, thread};

use blockyard::{Block, Engine, StorageLevel};
use bytes::Buf;
use futures_util::FutureExt;
use rustix::process::Resource;
use seccompiler::SeccompAction;

use crate::child::{command, in_child, inherited_site, seccomp, set_limit};
use crate::numbered::*;
use crate::site::{Site, each_mode, eventually};
use crate::support::{KIB, MIB, assert_payload};

const SIZES: [usize; 4] = [1, 4 * KIB, 100 * KIB, 2 * MIB];

fn cases() -> impl Iterator<Item = (u64, usize)> {
    (0..).zip(SIZES)
}

fn filled_engine(site: &Site, level: StorageLevel) -> Engine {
    let engine = site.scratch(16 * MIB).open().unwrap();
    cases().for_each(|(number, len)| put(&engine, number, len, level));
    engine
}

/// The block from the async call, which must be ready at its first poll, and from the blocking one.
fn get_both_ways(engine: &Engine, number: u64) -> [Block; 2] {
    let ready = engine.get(&id(number)).now_or_never();
    [ready.unwrap().unwrap().unwrap(), get(engine, number)]
}

/// Runs `work` on a thread whose first system call ends the process.
fn without_system_calls(work: impl FnOnce() + Send + 'static) {
    set_limit(Resource::Core, 0);
    let program = seccomp(&[], SeccompAction::Allow, SeccompAction::KillProcess);
    let done = Arc::new(AtomicBool::new(false));
    let report = Arc::clone(&done);
    thread::spawn(move || {
        seccompiler::apply_filter(&program).unwrap();
        work();
        report.store(true, SeqCst);
        // Even ending or sleeping is a system call, so the thread spins until the process exits.
        loop {
            hint::spin_loop();
        }
    });
    assert!(eventually(|| done.load(SeqCst)));
}

#[test]
fn every_hit_shares_the_same_memory() {
    each_mode(|site| {
        for level in [MEMORY_ONLY, MEMORY_AND_DISK] {
            let engine = filled_engine(site, level);
            for (number, len) in cases() {
                let first = check(&engine, number, len);
                let place = first.chunk().as_ptr_range();
                for block in get_both_ways(&engine, number) {
                    assert_eq!(block.into_bytes().as_ptr_range(), place);
                }
                let many = engine.blocking().get_many(&[id(number)]).unwrap();
                assert_eq!(many[0].as_ref().unwrap().chunk().as_ptr_range(), place);
                let mut reader = engine.blocking().reader(&id(number)).unwrap().unwrap();
                assert_eq!(reader.next_chunk().unwrap().unwrap().as_ptr(), place.start);
            }
            let stats = engine.stats();
            assert_eq!((stats.copied_bytes, stats.caller_owned_bytes), (0, 0));
        }
    });
}

#[test]
fn a_hit_makes_no_system_call() {
    in_child(|site| {
        let engine = filled_engine(site, MEMORY_AND_DISK);
        let shared = engine.clone();
        without_system_calls(move || {
            for (number, len) in cases() {
                for _ in 0..10_000 {
                    hint::black_box(get_both_ways(&shared, number));
                }
                for block in get_both_ways(&shared, number) {
                    assert_payload(block.chunks(), number, len);
                }
            }
        });
    });
}

#[test]
fn the_same_filter_catches_the_system_calls_of_a_disk_hit() {
    if let Some(site) = inherited_site() {
        let engine = filled_engine(&site, DISK_ONLY);
        let shared = engine.clone();
        return without_system_calls(move || drop(get(&shared, 3)));
    }
    each_mode(|site| {
        let status = command(site).output().unwrap().status;
        assert_eq!(status.signal(), Some(libc::SIGSYS), "{status}");
    });
}

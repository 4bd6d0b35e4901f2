//! What was promised to be durable survives a power cut at any moment. Any other block is whole or
//! absent, and a removed or replaced block never returns.

use std::path::Path;

use blockyard::faults::{CallKind, Loss, Moment};
use blockyard::{Builder, Compression, Engine, Error, IoMode, StorageLevel};
use futures_lite::future::block_on;
use futures_util::future::try_join_all;

use crate::ledger::Ledger;
use crate::rig::{
    LARGE_BYTES, Rig, SMALL_BYTES, Sample, assert_holds, assert_undamaged, eventually,
    on_each_backend, seed, small_engine,
};
use crate::workload::{DISK_BYTES, Workload};

/// Names the crash if a check of it fails, without printing a line for each of thousands.
struct Crash(Moment, Loss);

impl Drop for Crash {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("after a crash at {:?} with loss {:?}", self.0, self.1);
        }
    }
}

fn builder(io: IoMode, folder: &Path) -> Builder {
    small_engine(io).disk(DISK_BYTES).dir(folder)
}

/// Runs `work`, with a different seed in each I/O mode.
fn record(io: IoMode, work: fn(&mut Workload)) -> (Rig, Ledger) {
    let rig = Rig::new(io);
    let mut workload = Workload::start(&rig, 2 * seed() + u64::from(io == IoMode::Threads));
    work(&mut workload);
    let ledger = workload.finish();
    (rig, ledger)
}

/// Every moment from `first` until now.
fn moments(rig: &Rig, first: Moment) -> impl Iterator<Item = Moment> {
    (first.0..=rig.faults.now().0).map(Moment)
}

fn random_loss(moment: Moment) -> Loss {
    Loss::Random(seed() << 32 | moment.0)
}

fn cut_power_at_every_moment(io: IoMode, work: fn(&mut Workload)) {
    let (rig, ledger) = record(io, work);
    eprintln!("cutting power until {:?}", rig.faults.now());
    for moment in moments(&rig, Moment(0)) {
        for loss in [Loss::Everything, random_loss(moment)] {
            let _crash = Crash(moment, loss);
            let image = rig.image(moment, loss);
            let survivors = inspect(io, image.path(), &ledger, moment);
            if loss != Loss::Everything {
                live_on(io, image.path(), survivors);
            }
        }
    }
}

/// Checks an image without changing it, and returns its blocks.
fn inspect(io: IoMode, image: &Path, ledger: &Ledger, moment: Moment) -> Vec<Sample> {
    let engine = match builder(io, image).read_only(true).open() {
        // The power went before the store was made, so this must pass for an empty one.
        Err(Error::NoStore { .. }) => builder(io, image).open(),
        opened => opened,
    };
    let engine = engine.unwrap();
    let survivors = ledger.check(&engine, moment);
    assert_undamaged(&engine);
    survivors
}

/// Uses a recovered store. A stale copy that recovery left without a tombstone comes to light only
/// once the copy that hid it has been removed and compacted away.
fn live_on(io: IoMode, image: &Path, survivors: Vec<Sample>) {
    let engine = builder(io, image).open().unwrap();
    assert_holds(&engine, &survivors);
    assert_undamaged(&engine);

    // Going by size lets a workload choose which of its blocks last.
    let (kept, removed): (Vec<_>, _) = survivors.into_iter().partition(|block| block.len % 2 == 0);
    remove(&engine, &removed);
    churn(&engine);
    engine.blocking().close().unwrap();

    let engine = builder(io, image).open().unwrap();
    assert_holds(&engine, &kept);
    assert_undamaged(&engine);
}

fn remove(engine: &Engine, blocks: &[Sample]) {
    let ids: Vec<_> = blocks.iter().map(|block| block.id.clone()).collect();
    assert_eq!(engine.blocking().remove_many(&ids).unwrap(), ids.len());
}

/// Fills segments with garbage, and waits until the store has reclaimed some.
fn churn(engine: &Engine) {
    let bytes = [0; 30_000];
    let filler: Vec<_> = (1000..1012).map(|n| Sample::new(n, bytes.len())).collect();
    let puts =
        (filler.iter()).map(|block| engine.put(&block.id, &bytes[..], StorageLevel::DISK_ONLY));
    block_on(try_join_all(puts)).unwrap();
    let used_bytes = || engine.stats().folders[0].used_bytes;
    let before = used_bytes();
    remove(engine, &filler);
    eventually("space was reclaimed", || used_bytes() < before);
}

fn mixed_calls(workload: &mut Workload) {
    workload.replace_amid_lasting_blocks();
    for step in 0..30 {
        workload.step();
        match step {
            5 => workload.leak_temp(SMALL_BYTES),
            10 | 11 | 24 => workload.reopen(),
            15 => workload.leak_temp(LARGE_BYTES),
            20 => workload.stream_past_memory(Compression::Lz4),
            27 => workload.stream_past_memory(Compression::None),
            _ => {}
        }
    }
}

fn compactions(workload: &mut Workload) {
    for held_at in [CallKind::Read, CallKind::Write] {
        workload.step();
        workload.race_compaction(held_at);
    }
    workload.reopen();
    workload.step();
}

#[test]
fn power_may_go_during_any_put_replace_remove_flush_or_reopen() {
    on_each_backend(|io| cut_power_at_every_moment(io, mixed_calls));
}

#[test]
fn power_may_go_while_removes_and_replaces_race_a_compaction() {
    on_each_backend(|io| cut_power_at_every_moment(io, compactions));
}

#[test]
fn power_may_go_while_the_disk_is_failing() {
    on_each_backend(|io| {
        cut_power_at_every_moment(io, |workload| (0..22).for_each(|_| workload.failing_step()));
    });
}

/// After `kill -9` the next engine reads bytes that are not durable, and must not build on them.
#[test]
fn power_may_go_during_or_after_the_recovery_from_a_kill() {
    on_each_backend(|io| {
        let (rig, ledger) = record(io, |workload| {
            (0..8).for_each(|_| workload.step());
            workload.race_compaction(CallKind::Write);
        });
        for killed_at in moments(&rig, Moment(0)) {
            let _kill = Crash(killed_at, Loss::Nothing);
            let rig = rig.killed(killed_at);
            let engine = rig.dir().disk(DISK_BYTES).open().unwrap();
            let opened = rig.faults.now();
            let survivors = Ledger::holding(&ledger.check(&engine, killed_at), opened);
            engine.blocking().close().unwrap();

            // Neighbouring kills have much the same recovery, so they share out its moments.
            let recovery = moments(&rig, killed_at).take_while(|&moment| moment <= opened);
            for moment in recovery.skip(killed_at.0 as usize % 3).step_by(3) {
                let crash = Crash(moment, random_loss(moment));
                inspect(io, rig.image(moment, crash.1).path(), &ledger, killed_at);
            }
            let crash = Crash(rig.faults.now(), Loss::Everything);
            inspect(io, rig.image(crash.0, crash.1).path(), &survivors, crash.0);
        }
    });
}

//! The scenarios that write to a disk.

use std::{cell::Cell, iter, thread};

use anyhow::{Context, Result};

use super::{
    FIXED_RATE_PER_S,
    driver::{Driver, in_flight, until_time_is_up},
};
use crate::{
    contenders::{Fetched, Store, blockyard::Blockyard},
    latency::at_fixed_rate,
    measurement::{MIB, Measurement, Metric, Stopwatch, percent},
    payloads::{Check, Key, Payloads, Size},
    scenario::Phase,
    targets::INDEX_BYTES_PER_BLOCK,
};

/// Few enough that each is read several times while a spill turns the budget over once.
const HOT_BLOCKS: Key = 512;
/// Hot blocks take keys that no spill reaches.
const FIRST_HOT_KEY: Key = Key::MAX - HOT_BLOCKS;

pub(super) fn spill<S: Store>(driver: &Driver<'_, S>) -> Result<Measurement> {
    let trial = driver.trial;
    warm_if_asked(driver)?;
    let mut measurement = time_spill(driver)?;
    if trial.contender.is_blockyard() {
        let index_bytes = INDEX_BYTES_PER_BLOCK * f64::from(trial.blocks());
        let allowance_bytes = 1.1 * trial.budget_bytes() as f64 + index_bytes;
        let peak_mib = measurement.get(Metric::PeakRssMib).context("no peak was taken")?;
        let own_bytes = peak_mib * MIB - driver.payloads.pool_bytes() as f64;
        measurement =
            measurement.with(Metric::RssOfAllowancePercent, 100.0 * own_bytes / allowance_bytes);
    }
    Ok(measurement.merge(driver.audit(trial.blocks(), trial.audit_step())?))
}

/// The ratio counts every byte that went to the folder, with headers and padding.
pub(super) fn compressed_spill(driver: &Driver<'_, Blockyard>) -> Result<Measurement> {
    let measurement = match driver.trial.case.phase {
        Some(Phase::Write) => spill(driver)?,
        _ => read_back(driver)?,
    };
    let stats = driver.store.engine.stats();
    let ratio = stats.block_bytes as f64 / stats.disk_written_bytes as f64;
    Ok(measurement.with(Metric::CompressionRatio, ratio))
}

fn warm_if_asked<S: Store>(driver: &Driver<'_, S>) -> Result<()> {
    let trial = driver.trial;
    if trial.settings.warm {
        driver.fill(trial.blocks()..trial.blocks() + trial.room_blocks())?;
    }
    Ok(())
}

fn time_spill<S: Store>(driver: &Driver<'_, S>) -> Result<Measurement> {
    Ok(driver.time_puts(S::PUTS_IN_FLIGHT, 0..driver.trial.blocks())?.1)
}

/// Every contender reads with direct I/O, so there is no page cache to drop. The timed gets check
/// the edges of each block, since comparing a large one whole would take a core from the store.
pub(super) fn read_back<S: Store>(driver: &Driver<'_, S>) -> Result<Measurement> {
    let trial = driver.trial;
    let keys = trial.keys(0)?;
    driver.fill(0..trial.blocks())?;
    let hits = Cell::new(0);
    let get = async |key| {
        Ok(driver.get(key, Check::Edges).await?.map(|block| {
            hits.set(hits.get() + u64::from(!block.came_from_disk()));
            block.len()
        }))
    };
    let (work, measurement) = driver.store.drive(async {
        let stopwatch = Stopwatch::start();
        let keys = until_time_is_up(trial, keys.iter().copied().cycle());
        let (work, latencies) = in_flight(trial.reads_in_flight(), keys, get).await?;
        anyhow::Ok((work, stopwatch.stop(work)?.merge(latencies.percentiles())))
    })?;
    let hit_percent = percent(hits.get(), work.ops);
    let gets_per_s = measurement.get(Metric::OpsPerS).context("no rate was taken")?;
    Ok(measurement
        .with(Metric::HitPercent, hit_percent)
        .with(Metric::DiskGetsPerS, gets_per_s * (1.0 - hit_percent / 100.0))
        .merge(driver.audit(trial.blocks(), trial.audit_step())?))
}

pub(super) fn durable_put<S: Store>(driver: &Driver<'_, S>) -> Result<Measurement> {
    let trial = driver.trial;
    // The first put makes a file, which the limit does not time either.
    driver.fill(0..1)?;
    let (work, measurement) =
        driver.time_puts(trial.case.callers.into(), until_time_is_up(trial, 1..))?;
    Ok(measurement.merge(driver.audit(1 + work.ops as Key, 1)?))
}

/// The gets are of 4 KiB blocks whatever the size of the spilled ones. A hot block that the
/// spill pushes out of memory is read from disk, and that wait counts.
pub(super) fn mixed<S: Store>(driver: &Driver<'_, S>) -> Result<Measurement> {
    let Driver { trial, store, .. } = driver;
    let hot = Payloads::new(Size::PAGE);
    let hot_keys = FIRST_HOT_KEY..Key::MAX;
    let get_hot = async |key, check| {
        let block = store.get(key).await?.with_context(|| format!("hot block {key} is gone"))?;
        hot.check(key, &block, check)?;
        anyhow::Ok(block)
    };
    warm_if_asked(driver)?;
    store.drive(async {
        for key in hot_keys.clone() {
            store.put(key, hot.get(key)).await?;
            // Two reads tell any policy that the block is worth keeping.
            get_hot(key, Check::EveryByte).await?;
            get_hot(key, Check::EveryByte).await?;
        }
        store.flush().await
    })?;

    let (mut gets, mut hits) = (0, 0);
    let (spill, latencies) = thread::scope(|scope| {
        let spiller = scope.spawn(|| time_spill(driver));
        let mut rng = fastrand::Rng::with_seed(0);
        let keys = iter::repeat_with(|| rng.u32(hot_keys.clone()));
        let keys = keys.take_while(|_| !spiller.is_finished());
        let latencies = store.drive(at_fixed_rate(FIXED_RATE_PER_S, keys, async |key| {
            hits += u64::from(!get_hot(key, Check::Length).await?.came_from_disk());
            gets += 1;
            Ok(())
        }));
        (spiller.join().expect("the spiller panicked"), latencies)
    });
    for key in hot_keys {
        store.drive(get_hot(key, Check::EveryByte))?;
    }
    Ok(spill?
        .merge(latencies?.percentiles())
        .with(Metric::HitPercent, percent(hits, gets))
        .merge(driver.audit(trial.blocks(), trial.audit_step())?))
}

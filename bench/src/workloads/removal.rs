//! The time to remove one group from a store that is full of groups like it.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::{
    contenders::{Store, blockyard::Blockyard},
    measurement::{Measurement, Metric},
    samples::{GROUP_BLOCKS, Grouping},
    scenario::Kind,
    trial::Trial,
};

/// One removal is too short to trust. The smallest store has a different group for each.
const REMOVALS: u32 = 9;

pub(super) fn measure(trial: &Trial) -> Result<Measurement> {
    let grouping = match trial.case.kind {
        Some(Kind::Rdd) => Grouping::RDD,
        Some(Kind::Shuffle) => Grouping::SHUFFLE,
        _ => Grouping::PREFIX,
    };
    let (store, payloads) = (Blockyard::open(trial)?, trial.payloads());
    let engine = &store.engine;
    let put = |id| engine.blocking().put(&id, payloads.get(0), trial.level());
    let groups = trial.blocks() / GROUP_BLOCKS;
    grouping.interleaved(groups).try_for_each(put)?;

    let remove = |number| {
        let group = (grouping.group)(number);
        let began = Instant::now();
        let removed = store.drive(engine.remove_group(&group))?;
        let took_us = began.elapsed().as_secs_f64() * 1e6;
        let left = engine.stats().blocks;
        ensure!(
            removed == GROUP_BLOCKS as usize && left == u64::from((groups - 1) * GROUP_BLOCKS),
            "removing {group:?}, one of {groups} groups, took {removed} blocks and left {left}"
        );
        // This keeps the store at its size, and fails if a member is still there.
        grouping.members(number).try_for_each(put)?;
        Ok(Measurement::default().with(Metric::RemovalUs, took_us))
    };
    let removals: Result<Vec<_>> = (0..REMOVALS).map(|n| remove(n * groups / REMOVALS)).collect();
    Ok(Measurement::median(&removals?))
}

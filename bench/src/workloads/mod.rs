//! Each scenario's work, written once for every [`Store`].

mod disk;
mod driver;
pub(crate) mod footprint;
mod memory;

use anyhow::Result;

use self::driver::Driver;
use crate::{contenders::Store, measurement::Measurement, scenario::Scenario, trial::Trial};

/// The rate of gets in a latency run: far below what any contender can take.
const FIXED_RATE_PER_S: u32 = 50_000;

pub(crate) fn run<S: Store>(trial: &Trial) -> Result<Measurement> {
    let workload = match trial.scenario {
        Scenario::MemoryGet => memory::get,
        Scenario::MemoryPut => memory::put,
        Scenario::HitRatio => memory::hit_ratio,
        Scenario::Spill => disk::spill,
        Scenario::ReadBack => disk::read_back,
        Scenario::DurablePut => disk::durable_put,
        Scenario::Mixed => disk::mixed,
        Scenario::Footprint => return footprint::measure(trial),
    };
    workload(&Driver::<S>::open(trial)?)
}

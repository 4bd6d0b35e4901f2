//! fio, as the limit of the disk.

use std::{collections::BTreeMap, fs::File, process::Command};

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::{Contender, PAGE_BYTES, limits::preallocate};
use crate::{
    measurement::{Measurement, Metric, Work, json_from},
    scenario::Scenario,
    trial::Trial,
    workloads::shuffle::Shape,
};

const FILE_NAME: &str = "fio.data";
/// A spill is a stream whatever its blocks are, so its limit is the rate of large writes.
const WRITE_BYTES: usize = 1 << 20;
/// As many as one of the engine's cores keeps in flight.
const WRITES_IN_FLIGHT: usize = 8;

#[derive(Deserialize)]
struct Output {
    jobs: [Job; 1],
}

#[derive(Deserialize)]
struct Job {
    read: Direction,
    write: Direction,
    /// Percentages of one core.
    usr_cpu: f64,
    sys_cpu: f64,
}

#[derive(Deserialize)]
struct Direction {
    io_bytes: u64,
    total_ios: u64,
    #[serde(rename = "runtime")]
    runtime_ms: f64,
    clat_ns: Completions,
}

#[derive(Deserialize)]
struct Completions {
    #[serde(default)]
    percentile: BTreeMap<String, f64>,
}

pub(super) fn measure(trial: &Trial) -> Result<Measurement> {
    let file_bytes = trial.data_bytes().next_multiple_of(WRITE_BYTES);
    preallocate(&File::create_new(trial.dir().join(FILE_NAME))?, file_bytes)?;
    let sync = u8::from(trial.contender == Contender::FioSync);
    let job = run(trial, "write", WRITE_BYTES, WRITES_IN_FLIGHT, &[format!("--end_fsync={sync}")])?;
    let written_bytes = job.write.io_bytes;
    ensure!(written_bytes == file_bytes as u64, "fio wrote {written_bytes} of {file_bytes} bytes");
    if trial.scenario == Scenario::Spill {
        return Ok(job.rates(&job.write));
    }

    let wanted_bytes = match trial.scenario {
        Scenario::Shuffle => Shape::of(trial).mean_read_bytes(),
        _ => trial.case.size.mean_bytes(),
    };
    let read_bytes = wanted_bytes.max(1).next_multiple_of(PAGE_BYTES);
    let runtime = format!("--runtime={}ms", trial.duration().as_millis());
    let options = ["--time_based".into(), "--norandommap".into(), runtime];
    let job = run(trial, "randread", read_bytes, trial.reads_in_flight(), &options)?;
    let read = &job.read;
    let at_us = |key| read.clat_ns.percentile.get(key).map_or(f64::NAN, |ns| ns / 1e3);
    Ok(job
        .rates(read)
        .with(Metric::DiskGetsPerS, read.total_ios as f64 * 1e3 / read.runtime_ms)
        .with(Metric::P50Us, at_us("50.000000"))
        .with(Metric::P99Us, at_us("99.000000"))
        .with(Metric::P999Us, at_us("99.900000")))
}

fn run(
    trial: &Trial,
    mode: &str,
    io_bytes: usize,
    depth: usize,
    options: &[String],
) -> Result<Job> {
    let Output { jobs: [job] } = json_from(
        Command::new("fio")
            // fio reads a colon in a path as a separator, so it gets a bare name.
            .current_dir(trial.dir())
            .args(["--output-format=json", "--name=limit", "--filename", FILE_NAME])
            .args(["--ioengine=io_uring", "--direct=1", "--scramble_buffers=0"])
            .args([
                format!("--rw={mode}"),
                format!("--bs={io_bytes}"),
                format!("--iodepth={depth}"),
            ])
            .args(options),
    )?;
    Ok(job)
}

impl Job {
    fn rates(&self, direction: &Direction) -> Measurement {
        let work = Work { ops: direction.total_ios, bytes: direction.io_bytes };
        let wall_s = direction.runtime_ms / 1e3;
        Measurement::of_work(work, wall_s, wall_s * (self.usr_cpu + self.sys_cpu) / 100.0)
    }
}

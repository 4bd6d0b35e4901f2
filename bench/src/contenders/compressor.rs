//! The compressor by itself, as the limit of a compressed spill. Its output goes nowhere.

use std::{
    hint::black_box,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    thread,
};

use anyhow::Result;
use blockyard::Compression;

use super::{Store, blockyard::Blockyard};
use crate::{
    measurement::{Measurement, Metric, Stopwatch, Work},
    trial::Trial,
};

/// The engine's frame and level.
const FRAME_BYTES: usize = 64 << 10;
const ZSTD_LEVEL: i32 = 1;

pub(super) fn measure(trial: &Trial) -> Result<Measurement> {
    let cores = Blockyard::open(trial)?.engine.stats().cores;
    let (payloads, blocks, next_key) = (trial.payloads(), trial.blocks(), AtomicU32::new(0));
    let compress_blocks = || -> Result<(Work, usize)> {
        let mut zstd = zstd::bulk::Compressor::new(ZSTD_LEVEL)?;
        let mut output = vec![0; lz4_flex::block::get_maximum_output_size(FRAME_BYTES)];
        let (mut work, mut stored_bytes) = (Work::default(), 0);
        while let key = next_key.fetch_add(1, Relaxed)
            && key < blocks
        {
            for frame in payloads.get(key).chunks(FRAME_BYTES) {
                stored_bytes += match trial.compression() {
                    Compression::Lz4 => lz4_flex::block::compress_into(frame, &mut output)?,
                    _ => zstd.compress_to_buffer(frame, &mut output[..])?,
                };
                black_box(&output);
            }
            work.add(payloads.len(key));
        }
        Ok((work, stored_bytes))
    };

    let stopwatch = Stopwatch::start();
    let parts: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(compress_blocks)).collect();
        let parts = threads.into_iter().map(|thread| thread.join().expect("a compressor panicked"));
        parts.collect::<Result<_>>()
    })?;
    let work: Work = parts.iter().map(|(work, _)| *work).sum();
    let stored_bytes: usize = parts.iter().map(|(_, bytes)| bytes).sum();
    Ok(stopwatch
        .stop(work)?
        .with(Metric::CompressionRatio, work.bytes as f64 / stored_bytes as f64))
}

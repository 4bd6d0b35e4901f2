//! An external merge sort that keeps its runs in a Blockyard engine with 64 MiB of memory.
//!
//! With a FILE, it writes the sorted lines to stdout, as `LC_ALL=C sort` does. Without one, it sorts
//! 1 GiB of generated lines and checks the result.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::error::Error;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::time::Instant;

use blockyard::{Engine, ReadOptions, StorageLevel, TempBlock};

const BUDGET_BYTES: u64 = 64 << 20;
const RUN_BYTES: usize = 16 << 20;
const GENERATED_LINES: usize = (1 << 30) / 128;

type Line = Vec<u8>;

fn main() -> Result<(), Box<dyn Error>> {
    let started = Instant::now();
    let engine = Engine::builder().memory(BUDGET_BYTES).open()?;

    if let Some(path) = std::env::args_os().nth(1) {
        let file = File::open(&path).map_err(|error| format!("cannot open {path:?}: {error}"))?;
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
        let lines = BufReader::with_capacity(1 << 16, file).split(b'\n');
        match sort(&engine, lines, |line| write_line(&mut out, line)).and_then(|()| out.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            result => result?,
        }
    } else {
        sort_generated_lines(&engine)?;
    }

    let stats = engine.stats();
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    eprintln!("time         {:.2?}", started.elapsed());
    eprintln!("spilled      {} MiB", stats.spilled_bytes >> 20);
    eprintln!("peak memory  {}", peak.unwrap_or("unknown").trim());
    eprintln!("I/O mode     {}", stats.io_mode);
    Ok(engine.blocking().close()?)
}

/// Calls `emit` with each of the lines, in order.
fn sort(
    engine: &Engine,
    lines: impl Iterator<Item = io::Result<Line>>,
    mut emit: impl FnMut(&[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut lines = lines.peekable();
    let mut runs = Vec::new();
    while lines.peek().is_some() {
        runs.push(write_run(engine, &mut lines)?);
    }

    let (mut readers, mut heads) = (Vec::new(), BinaryHeap::new());
    for run in &runs {
        // Each run is read once, so caching it would gain nothing.
        let reader = (engine.blocking()).reader_with(run.id(), ReadOptions::new().cache(false))?;
        let mut reader = reader.expect("a run lasts as long as its guard").split(b'\n');
        heads.extend(reader.next().transpose()?.map(|line| Reverse((line, readers.len()))));
        readers.push(reader);
    }
    while let Some(Reverse((line, run))) = heads.pop() {
        emit(&line)?;
        heads.extend(readers[run].next().transpose()?.map(|line| Reverse((line, run))));
    }
    Ok(())
}

/// Sorts the next few megabytes of lines into a block, which the engine spills when it has to.
fn write_run(
    engine: &Engine,
    lines: &mut impl Iterator<Item = io::Result<Line>>,
) -> io::Result<TempBlock> {
    let (mut batch, mut batch_bytes) = (Vec::new(), 0);
    while batch_bytes < RUN_BYTES
        && let Some(line) = lines.next().transpose()?
    {
        batch_bytes += line.capacity() + 2 * size_of::<Line>();
        batch.push(line);
    }
    batch.sort_unstable();

    let run = engine.temp();
    let mut writer = (engine.blocking()).writer(run.id(), StorageLevel::MEMORY_AND_DISK);
    (batch.iter()).try_for_each(|line| write_line(&mut writer, line))?;
    writer.finish()?;
    Ok(run)
}

fn write_line(out: &mut impl Write, line: &[u8]) -> io::Result<()> {
    out.write_all(line)?;
    out.write_all(b"\n")
}

/// The output is right if it is in order, and has the same lines as the input in any order.
fn sort_generated_lines(engine: &Engine) -> io::Result<()> {
    let fingerprint = |line: &[u8]| u64::from(crc_fast::crc32_iscsi(line)) + 1;
    let (mut random, mut sum_in, mut sum_out) = (fastrand::Rng::with_seed(1), 0, 0);
    let lines = (0..GENERATED_LINES).map(|_| {
        let mut line = vec![0; 127];
        random.fill(&mut line);
        line.iter_mut().for_each(|byte| *byte = b'a' + *byte % 16);
        sum_in += fingerprint(&line);
        Ok(line)
    });
    let mut previous = Line::new();
    sort(engine, lines, |line| {
        assert!(*previous <= *line, "the output is out of order");
        line.clone_into(&mut previous);
        sum_out += fingerprint(line);
        Ok(())
    })?;
    assert_eq!(sum_in, sum_out, "the output has other lines than the input");
    eprintln!("sorted and checked 1 GiB of lines with a budget of 64 MiB");
    Ok(())
}

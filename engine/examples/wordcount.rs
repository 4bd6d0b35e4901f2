//! Counts the words of a FILE through a shuffle, with 16 MiB of memory, and prints a line of
//! `count<TAB>word` for each. Words are split at the six white-space bytes of the C locale.

use std::collections::HashMap;
use std::error::Error;
use std::fs::File;
use std::hash::BuildHasher;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::time::Instant;

use blockyard::{Engine, Group, ShuffleRead, StorageLevel};

const BUDGET_BYTES: u64 = 16 << 20;
const SHUFFLE: u32 = 0;
/// How much of the file one map task reads, and about how much one reducer counts.
const TASK_BYTES: u64 = 4 << 20;

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: wordcount FILE")?;
    let file = File::open(&path).map_err(|error| format!("cannot open {path:?}: {error}"))?;
    let partitions = u32::try_from(file.metadata()?.len() / TASK_BYTES + 16)?;
    let (started, engine) = (Instant::now(), Engine::builder().memory(BUDGET_BYTES).open()?);

    let (mut input, mut maps) = (BufReader::new(file), 0);
    while !input.fill_buf()?.is_empty() {
        map(&engine, maps, partitions, &next_split(&mut input)?)?;
        maps += 1;
    }

    let mut out = BufWriter::new(io::stdout().lock());
    let reduced =
        (0..partitions).try_for_each(|partition| reduce(&engine, maps, partition, &mut out));
    match reduced.and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
        result => result?,
    }

    let spilled_mib = engine.stats().spilled_bytes >> 20;
    eprintln!(
        "{maps} maps, {partitions} reducers, {spilled_mib} MiB spilled, {:.2?}",
        started.elapsed()
    );
    engine.blocking().remove_group(&Group::Shuffle(SHUFFLE))?;
    Ok(engine.blocking().close()?)
}

fn is_space(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t'..=b'\r')
}

/// The next few megabytes of the file, up to the end of a word.
fn next_split(input: &mut impl BufRead) -> io::Result<Vec<u8>> {
    let mut split = Vec::new();
    input.take(TASK_BYTES).read_to_end(&mut split)?;
    for byte in input.bytes().take_while(|byte| !byte.as_ref().is_ok_and(is_space)) {
        split.push(byte?);
    }
    Ok(split)
}

/// Sends each word, as a line, to the partition that its hash picks.
fn map(engine: &Engine, map: u64, partitions: u32, split: &[u8]) -> blockyard::Result<()> {
    let hasher = foldhash::quality::FixedState::default();
    let mut writer = engine.blocking().shuffle_writer(
        SHUFFLE,
        map,
        partitions,
        StorageLevel::MEMORY_AND_DISK,
    )?;
    let mut line = Vec::new();
    for word in split.split(is_space).filter(|word| !word.is_empty()) {
        word.clone_into(&mut line);
        line.push(b'\n');
        writer.write((hasher.hash_one(word) % u64::from(partitions)) as u32, &line)?;
    }
    writer.commit().map(drop)
}

/// Counts the words that all maps sent to one partition.
fn reduce(engine: &Engine, maps: u64, partition: u32, out: &mut impl Write) -> io::Result<()> {
    let read = ShuffleRead::new(SHUFFLE, 0..maps, partition..partition + 1);
    let mut lines = engine.blocking().shuffle_reader(&read)?;
    let (mut counts, mut line) = (HashMap::<Vec<u8>, u64>::new(), Vec::new());
    while lines.read_until(b'\n', &mut line)? > 0 {
        match counts.get_mut(&line) {
            Some(count) => *count += 1,
            None => drop(counts.insert(line.clone(), 1)),
        }
        line.clear();
    }
    for (line, count) in counts {
        write!(out, "{count}\t")?;
        out.write_all(&line)?;
    }
    Ok(())
}

//! Readers stream a block, or any range of it, from either tier.

use std::io::{BufRead, Read};
use std::ops::{Bound, RangeBounds};

use blockyard::{Engine, Error, ReadOptions, Result};
use futures_lite::StreamExt;
use futures_lite::future::block_on;
use tokio::io::{AsyncBufReadExt, AsyncReadExt};

use crate::numbered::*;
use crate::site::{Site, each_mode, eventually};
use crate::support::{KIB, MIB, assert_payload, payload};

/// A block in memory, blocks of one and of several frames in a segment, and one in its own file.
const SIZES: [usize; 4] = [300_001, 1001, 300_001, 5 * MIB + 1];

fn cases() -> impl Iterator<Item = (u64, usize)> {
    (0..).zip(SIZES)
}

fn filled_engine(site: &Site) -> Engine {
    let engine = site.dir(4 * MIB).open().unwrap();
    for (number, len) in cases() {
        let level = if number == 0 { MEMORY_ONLY } else { DISK_ONLY };
        put(&engine, number, len, level);
    }
    engine
}

fn read_range(engine: &Engine, number: u64, range: impl RangeBounds<u64>) -> Result<Vec<u8>> {
    let options = ReadOptions::new().range(range);
    let mut reader = block_on(engine.reader_with(&id(number), options))?.unwrap();
    let (len, mut bytes) = (reader.remaining(), Vec::new());
    while let Some(chunk) = block_on(reader.next_chunk())? {
        assert!(!chunk.is_empty());
        bytes.extend_from_slice(&chunk);
        assert_eq!(reader.remaining(), len - bytes.len() as u64);
    }
    assert_eq!(reader.remaining(), 0);
    assert!(block_on(reader.next_chunk())?.is_none());
    Ok(bytes)
}

#[test]
fn any_range_gives_exactly_its_bytes() {
    each_mode(|site| {
        let engine = filled_engine(site);
        for (number, len) in cases() {
            let expected = payload(number, len);
            let edges = [0, 1, 4096, 65_535, 65_536, 65_537, 131_072, len - 1, len];
            let edges = || edges.into_iter().filter(|&edge| edge <= len);
            let ranges = edges().flat_map(|start| edges().map(move |end| (start, end)));
            for (start, end) in ranges.filter(|(start, end)| start <= end) {
                let bytes = read_range(&engine, number, start as u64..end as u64).unwrap();
                assert!(bytes == expected[start..end], "{start}..{end} of {len}");
            }
            assert!(read_range(&engine, number, ..).unwrap() == expected);
            assert!(read_range(&engine, number, 7..).unwrap() == expected[7..]);
            assert!(read_range(&engine, number, ..=7).unwrap() == expected[..=7]);
        }
    });
}

#[test]
fn a_range_outside_the_block_is_an_error_that_gives_the_size() {
    use Bound::{Excluded, Included, Unbounded};
    each_mode(|site| {
        let engine = filled_engine(site);
        for (number, size) in cases() {
            let size = size as u64;
            for range in [
                (Included(0), Excluded(size + 1)),
                (Included(size + 1), Unbounded),
                (Included(9), Excluded(8)),
                (Unbounded, Included(u64::MAX)),
                (Excluded(u64::MAX), Unbounded),
            ] {
                let error = read_range(&engine, number, range).unwrap_err();
                assert!(matches!(error, Error::OutOfRange { len, .. } if len == size));
            }
        }
    });
}

#[test]
fn a_small_range_reads_little_of_a_large_block() {
    each_mode(|site| {
        let engine = filled_engine(site);
        let before = engine.stats().disk_read_bytes;
        read_range(&engine, 3, 3_000_000..3_000_010).unwrap();
        let read = engine.stats().disk_read_bytes - before;
        assert!((10..=160 * KIB as u64).contains(&read), "read {read} bytes");
    });
}

#[test]
fn every_adapter_gives_the_same_bytes() {
    each_mode(|site| {
        let engine = filled_engine(site);
        for (number, len) in cases() {
            let reader = || block_on(engine.reader(&id(number))).unwrap().unwrap();
            let blocking = || engine.blocking().reader(&id(number)).unwrap().unwrap();

            let chunks: Vec<_> = block_on(reader().try_collect()).unwrap();
            assert_payload(chunks, number, len);

            let (mut head, mut line, mut rest) = ([0; 7], Vec::new(), Vec::new());
            let mut tokio = reader();
            block_on(tokio.read_exact(&mut head)).unwrap();
            block_on(tokio.read_until(b'\n', &mut line)).unwrap();
            assert_eq!(tokio.remaining(), (len - 7 - line.len()) as u64);
            let chunk = block_on(tokio.next_chunk()).unwrap().unwrap_or_default();
            block_on(tokio.read_to_end(&mut rest)).unwrap();
            assert_payload([&head[..], &line, &chunk, &rest], number, len);

            let (mut head, mut line, mut rest) = ([0; 7], Vec::new(), Vec::new());
            let mut std = blocking();
            std.read_exact(&mut head).unwrap();
            std.read_until(b'\n', &mut line).unwrap();
            std.read_to_end(&mut rest).unwrap();
            assert_payload([&head[..], &line, &rest], number, len);
        }
    });
}

#[test]
fn an_open_reader_keeps_the_old_bytes_through_replace_and_remove() {
    each_mode(|site| {
        let engine = filled_engine(site);
        let open = |(number, len)| (number, len, engine.blocking().reader(&id(number)));
        let readers: Vec<_> = cases().map(open).collect();
        for (number, len) in cases() {
            (engine.blocking().replace(&id(number), &vec![0; len][..], DISK_ONLY)).unwrap();
            remove_all(&engine, [number]);
        }
        put_all(&engine, 10..110, 100 * KIB, MEMORY_AND_DISK);
        for (number, len, reader) in readers {
            let mut reader = reader.unwrap().unwrap();
            let chunks = std::iter::from_fn(|| reader.next_chunk().unwrap());
            assert_payload(chunks, number, len);
        }
    });
}

#[test]
fn a_stalled_reader_reads_only_a_little_ahead_and_a_dropped_one_pins_nothing() {
    each_mode(|site| {
        let engine = site.scratch(4 * MIB).open().unwrap();
        put(&engine, 0, 16 * MIB, DISK_ONLY);
        let mut stalled = engine.blocking().reader(&id(0)).unwrap().unwrap();
        stalled.next_chunk().unwrap();
        // The time that a whole read takes is enough for the stalled one to run ahead, if it would.
        check_streamed(&engine, 0, 16 * MIB);
        let ahead = engine.stats().disk_read_bytes - 16 * MIB as u64;
        assert!(ahead <= 2 * MIB as u64, "read {ahead} bytes ahead");
        drop(stalled);
        assert!(eventually(|| engine.stats().pinned_bytes == 0));
    });
}

#[test]
fn a_reader_that_outlives_its_engine_fails_rather_than_ending_early() {
    each_mode(|site| {
        let engine = filled_engine(site);
        let mut reader = engine.blocking().reader(&id(3)).unwrap().unwrap();
        engine.blocking().close().unwrap();
        let error = reader.read_to_end(&mut Vec::new()).unwrap_err();
        assert!(matches!(error.downcast(), Ok(Error::Closed)));
        assert!(reader.next_chunk().is_err(), "the error must not turn into an end");
    });
}

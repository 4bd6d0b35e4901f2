//! Typed values come back as they were put, at every level and of any size, or not at all.

use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};

use blockyard::{Codec, CodecError, Compression, Engine, Error, PutValues, Tier, Value};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::child::in_child;
use crate::numbered::*;
use crate::resident::assert_resident_within_formula;
use crate::rows::*;
use crate::site::{each_mode, eventually};
use crate::support::{KIB, MIB};

/// Four big-endian bytes for each number. It fails on the numbers that it is told to.
#[derive(Clone, Copy, Debug, Default)]
struct BigEndian {
    unencodable: Option<u32>,
    undecodable: Option<u32>,
}

impl Codec<u32> for BigEndian {
    const NAME: &'static str = "big-endian";

    fn encode(&self, value: &u32, out: &mut Vec<u8>) -> Result<(), CodecError> {
        out.extend(value.to_be_bytes());
        if self.unencodable == Some(*value) { Err("unlucky number".into()) } else { Ok(()) }
    }

    fn decode(&self, bytes: &mut &[u8]) -> Result<u32, CodecError> {
        let value = bytes::Buf::try_get_u32(bytes)?;
        if self.undecodable == Some(value) { Err("unlucky number".into()) } else { Ok(value) }
    }
}

fn read_all<T>(engine: &Engine, number: u64) -> Result<Vec<T>, Error>
where
    T: Value + Clone + Serialize + DeserializeOwned,
{
    engine.blocking().get_values(&id(number))?.expect("the block exists").collect()
}

#[test]
fn values_round_trip_at_every_level_and_across_a_restart() {
    each_mode(|site| {
        let lens = [0, 100, 31 * KIB, 200 * KIB];
        let options = VALUE_LEVELS.into_iter().flat_map(|level| {
            [Compression::None, Compression::Lz4, Compression::Zstd].map(|c| level.compressed(c))
        });
        let cases: Vec<_> = (0..).zip(options.flat_map(|o| lens.map(|len| (o, len)))).collect();
        let engine = site.dir(32 * MIB).open().unwrap();
        for &(number, (options, len)) in &cases {
            put_rows(&engine, number, len, options);
            check_rows(&engine, number, len);
            let again = engine.blocking().put_values(&id(number), [0_u8], options);
            assert!(matches!(again, Err(Error::AlreadyExists { .. })), "{again:?}");
        }
        drop(engine);

        let engine = site.dir(32 * MIB).open().unwrap();
        for &(number, (options, len)) in &cases {
            match options.level.uses_disk() {
                // The second read finds the bytes cached.
                true => (0..2).for_each(|_| check_rows(&engine, number, len)),
                false => {
                    assert!(engine.blocking().get_values::<Row>(&id(number)).unwrap().is_none())
                }
            }
        }
    });
}

#[test]
fn batches_and_single_values_can_be_mixed() {
    each_mode(|site| {
        let engine = site.scratch(8 * MIB).open().unwrap();
        for (number, level) in (0..).zip(VALUE_LEVELS) {
            put_rows(&engine, number, 500 * KIB, level);
            let mut values = engine.blocking().get_values::<Row>(&id(number)).unwrap().unwrap();
            let (mut random, mut found) = (fastrand::Rng::with_seed(number), Vec::new());
            loop {
                found.extend(values.by_ref().take(random.usize(..3) * random.usize(..400)));
                let Some(batch) = values.next_batch().unwrap() else { break };
                assert!(!batch.is_empty());
                found.extend(batch.iter().cloned().map(Ok));
            }
            assert_rows(found.into_iter(), number, 500 * KIB);
            assert!(values.next().is_none() && values.next_batch().unwrap().is_none());
        }
    });
}

#[test]
fn values_that_outgrow_memory_go_on_to_disk() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        for (number, level) in [(0, MEMORY_AND_DISK), (1, MEMORY_AND_DISK_SER), (2, DISK_ONLY)] {
            // The objects, then the bytes, and then both are too large to keep.
            for len in (250 * KIB..700 * KIB).step_by(70 * KIB).chain([3 * MIB]) {
                engine.blocking().remove(&id(number)).unwrap();
                put_rows(&engine, number, len, level);
                assert!(engine.stats().memory_used_bytes <= MIB as u64);
                check_rows(&engine, number, len);
            }
            assert_eq!(tier(&engine, number), Tier::Disk);
        }
    });
}

#[test]
fn a_level_without_disk_hands_back_every_value() {
    each_mode(|site| {
        for level in [MEMORY_ONLY, MEMORY_ONLY_SER] {
            for is_pinned in [false, true] {
                let engine = site.scratch(MIB).open().unwrap();
                let pins = is_pinned.then(|| pin_whole_arena(&engine, 1));
                let used_bytes = engine.stats().memory_used_bytes;
                let put = engine.blocking().put_values(&id(0), rows(0, 3 * MIB), level).unwrap();
                let PutValues::Returned(returned) = put else { panic!("stored at {level}") };
                assert!(!has(&engine, 0));
                assert!(engine.stats().memory_used_bytes <= MIB as u64);
                assert_rows(returned, 0, 3 * MIB);
                assert_eq!(engine.stats().memory_used_bytes, used_bytes);

                let put = engine.blocking().put_values(&id(0), rows(0, 3 * MIB), level).unwrap();
                assert!(matches!(put.stored(), Err(Error::MemoryFull { .. })));
                drop(pins);
                put_rows(&engine, 0, 400 * KIB, level);
            }
        }
    });
}

#[test]
fn values_go_to_disk_when_the_whole_arena_is_pinned() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        let _pins = pin_whole_arena(&engine, 10);
        for (number, len) in [(0, 0), (1, KIB), (2, 2 * MIB)] {
            put_rows(&engine, number, len, MEMORY_AND_DISK);
            check_rows(&engine, number, len);
        }
    });
}

#[test]
fn get_gives_the_bytes_that_the_level_with_disk_stores() {
    each_mode(|site| {
        let engine = site.dir(8 * MIB).open().unwrap();
        for (number, level) in (0..).zip(VALUE_LEVELS) {
            let put = engine.blocking().put_values(&id(number), rows(0, 300 * KIB), level);
            put.unwrap().stored().unwrap();
        }
        let in_memory = [0, 1, 2, 3].map(|number| get(&engine, number).to_vec());
        drop(engine);

        let engine = site.dir(8 * MIB).open().unwrap();
        let on_disk = [2, 3, 2, 3].map(|number| get(&engine, number).to_vec());
        assert!(in_memory == on_disk && on_disk[0].len() > 250 * KIB);
    });
}

#[test]
fn the_bytes_of_live_objects_can_be_read_in_every_way() {
    each_mode(|site| {
        let engine = site.scratch(8 * MIB).open().unwrap();
        let numbers = 0xfeed_0000..0xfeed_0003;
        let put =
            (engine.blocking()).put_values_with(BigEndian::default(), &id(0), numbers, MEMORY_ONLY);
        put.unwrap().stored().unwrap();

        let bytes = get(&engine, 0).to_vec();
        assert!(bytes.ends_with(b"\xfe\xed\0\0\xfe\xed\0\x01\xfe\xed\0\x02"), "{bytes:?}");
        let many = engine.blocking().get_many(&[id(0)]).unwrap();
        assert_eq!(many[0].as_ref().unwrap().to_vec(), bytes);
        let mut reader = engine.blocking().reader(&id(0)).unwrap().unwrap();
        assert_eq!(reader.next_chunk().unwrap().unwrap(), bytes);
        let never = || -> Result<Vec<u8>, Error> { panic!("the block exists") };
        let block = engine.blocking().get_or_compute(&id(0), MEMORY_ONLY, never);
        assert_eq!(block.unwrap().to_vec(), bytes);
    });
}

#[test]
fn a_block_far_larger_than_the_budget_streams_both_ways() {
    in_child(|site| {
        assert_resident_within_formula(2 * MIB, 1, || {
            let engine = site.scratch(2 * MIB).open().unwrap();
            put_rows(&engine, 0, 40 * MIB, MEMORY_AND_DISK);
            check_rows(&engine, 0, 40 * MIB);
            assert_eq!(engine.stats().caller_owned_bytes, 0);
        });
    });
}

#[test]
fn the_wrong_type_or_codec_is_an_error_also_after_a_restart() {
    fn assert_refused(engine: &Engine, number: u64, stored: &str) {
        let errors = [
            read_all::<i32>(engine, number).unwrap_err(),
            read_all::<Vec<u32>>(engine, number).unwrap_err(),
            engine.blocking().get_values_with(BigEndian::default(), &id(number)).unwrap_err(),
        ];
        for error in errors {
            assert!(matches!(error, Error::WrongType { .. }), "{error}");
            assert!(error.to_string().contains(stored), "{error}");
        }
    }

    each_mode(|site| {
        let engine = site.dir(8 * MIB).open().unwrap();
        for (number, level) in (0..).zip(VALUE_LEVELS) {
            engine.blocking().put_values(&id(number), [7_u32], level).unwrap().stored().unwrap();
            assert_refused(&engine, number, "u32 as postcard");
        }
        // This one has a file of its own.
        put_rows(&engine, 8, 2 * MIB, DISK_ONLY);
        engine.blocking().put_values(&id(9), [7_u32], DISK_ONLY).unwrap().stored().unwrap();
        engine.blocking().replace(&id(9), get(&engine, 9), DISK_ONLY).unwrap();
        drop(engine);

        let engine = site.dir(8 * MIB).open().unwrap();
        for number in 2..5 {
            assert_refused(&engine, number, "u32 as postcard");
            assert_eq!(read_all::<u32>(&engine, number).unwrap(), [7]);
            assert_refused(&engine, number, "u32 as postcard");
        }
        assert_refused(&engine, 8, "(u64, String) as postcard");
        assert_refused(&engine, 9, "plain bytes");
    });
}

#[test]
fn types_that_share_a_name_read_each_others_blocks() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        for (number, level) in (0..).zip(VALUE_LEVELS) {
            let boxes = [Box::new(1_u64), Box::new(2)];
            engine.blocking().put_values(&id(number), boxes, level).unwrap().stored().unwrap();
            assert_eq!(read_all::<u64>(&engine, number).unwrap(), [1, 2]);
        }
    });
}

#[test]
fn zero_sized_empty_and_huge_values_round_trip() {
    fn assert_round_trip<T>(engine: &Engine, values: &[T])
    where
        T: Value + Clone + Debug + PartialEq + Serialize + DeserializeOwned,
    {
        for level in VALUE_LEVELS {
            let found = match engine.blocking().put_values(&id(0), values.to_vec(), level).unwrap()
            {
                PutValues::Stored { count } => {
                    assert_eq!(count, values.len() as u64);
                    read_all(engine, 0)
                }
                PutValues::Returned(returned) => {
                    assert!(!level.uses_disk() && values.iter().any(|v| v.heap_bytes() > MIB));
                    returned.collect()
                }
            };
            assert!(found.unwrap() == values, "{} at {level}", T::type_name());
            engine.blocking().remove(&id(0)).unwrap();
        }
    }

    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        assert_round_trip(&engine, &[(); 100_000]);
        assert_round_trip(&engine, &[(); 0]);
        assert_round_trip(&engine, &[[0_u8; 0]; 3]);
        assert_round_trip(&engine, &vec![String::new(); 5000]);
        assert_round_trip(&engine, &[None, Some(vec![(); 9]), Some(Vec::new())]);
        assert_round_trip(&engine, &["x".repeat(3 * MIB)]);
        assert_round_trip(&engine, &["before".into(), "é".repeat(MIB), "after".into()]);
    });
}

#[test]
fn a_custom_codec_round_trips_at_every_level() {
    each_mode(|site| {
        let (engine, codec) = (site.scratch(8 * MIB).open().unwrap(), BigEndian::default());
        for (number, level) in (0..).zip(VALUE_LEVELS) {
            let put = engine.blocking().put_values_with(codec, &id(number), 0..100_000, level);
            assert_eq!(put.unwrap().stored().unwrap(), 100_000);
            let values = engine.blocking().get_values_with(codec, &id(number)).unwrap().unwrap();
            assert!(values.map(Result::unwrap).eq(0..100_000));
            let type_name = engine.info(&id(number)).unwrap().unwrap().type_name;
            assert_eq!(type_name.unwrap(), "u32 as big-endian");
        }
    });
}

#[test]
fn a_failing_codec_or_a_panicking_iterator_leaves_nothing_behind() {
    each_mode(|site| {
        let engine = site.scratch(2 * MIB).open().unwrap();
        // The last of these fails after the block has gone on to disk.
        for (level, last) in VALUE_LEVELS
            .into_iter()
            .flat_map(|level| [0, 50_000, 600_000].map(|last| (level, last)))
        {
            if last > 50_000 && !level.uses_disk() {
                continue;
            }
            let codec = BigEndian { unencodable: Some(last), ..BigEndian::default() };
            let failed = match engine.blocking().put_values_with(codec, &id(0), 0..=last, level) {
                // Live objects meet their codec only when their bytes are asked for.
                Ok(_) if level == MEMORY_ONLY => {
                    let error = engine.blocking().get(&id(0)).unwrap_err();
                    remove_all(&engine, [0]);
                    error
                }
                put => put.unwrap_err(),
            };
            assert!(matches!(failed, Error::Codec { .. }), "{failed}");
            assert!(failed.to_string().contains("unlucky number"), "{failed}");

            let numbers = (0..).inspect(|&number| assert!(number < last, "the producer fails"));
            let put = || (engine.blocking()).put_values_with(codec, &id(0), numbers, level).is_ok();
            assert!(catch_unwind(AssertUnwindSafe(put)).is_err());

            assert!(!has(&engine, 0));
            assert!(eventually(|| engine.stats().memory_used_bytes == 0), "at {level}");
            assert!(eventually(|| engine.stats().folders[0].used_bytes == 0), "at {level}");
        }
        put_rows(&engine, 0, KIB, DISK_ONLY);
    });
}

#[test]
fn a_value_that_cannot_be_decoded_is_never_taken_for_the_end() {
    each_mode(|site| {
        let engine = site.scratch(MIB).open().unwrap();
        let codec = BigEndian { undecodable: Some(50_000), ..BigEndian::default() };
        let put = engine.blocking().put_values_with(codec, &id(0), 0..100_000, DISK_ONLY);
        put.unwrap().stored().unwrap();

        let mut values = engine.blocking().get_values_with(codec, &id(0)).unwrap().unwrap();
        let mut found: Vec<_> = values.by_ref().collect();
        assert!(matches!(found.pop(), Some(Err(Error::Codec { .. }))));
        assert!(found.len() <= 50_000);
        assert!((0..).zip(found).all(|(expected, value)| value.unwrap() == expected));
        assert!(matches!(values.next_batch(), Err(Error::Codec { .. })));
    });
}

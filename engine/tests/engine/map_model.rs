//! What a map task wrote, kept naively, and the checks that every view of its output agrees.

use std::io::Read;
use std::ops::Range;

use blockyard::{BlockId, BlockingShuffleWriter, Engine, PutOptions, ReadOptions, ShuffleRead};
use fastrand::Rng;

use crate::support::payload;

pub(crate) const SHUFFLE: u32 = 3;

pub(crate) struct MapModel {
    map: u64,
    partitions: Vec<Vec<u8>>,
}

/// One attempt at a map task, which writes to the engine and to a model alike.
pub(crate) struct Attempt {
    writer: BlockingShuffleWriter,
    model: MapModel,
    random: Rng,
}

impl Attempt {
    pub(crate) fn start(
        engine: &Engine,
        map: u64,
        partitions: u32,
        options: impl Into<PutOptions>,
        seed: u64,
    ) -> Self {
        Self {
            writer: engine.blocking().shuffle_writer(SHUFFLE, map, partitions, options).unwrap(),
            model: MapModel { map, partitions: vec![Vec::new(); partitions as usize] },
            random: Rng::with_seed(seed),
        }
    }

    /// Writes a record, of which a part may compress.
    pub(crate) fn write(&mut self, partition: u32, len: usize) {
        let mut record = payload(self.random.u64(..), len);
        if partition.is_multiple_of(2) {
            record[len / 4..].fill(self.random.u8(..));
        }
        self.writer.write(partition, &record).unwrap();
        self.model.partitions[partition as usize].extend(record);
    }

    /// Writes at least `len` bytes in records of up to 32 KiB, most of them far smaller. Every
    /// third partition stays empty.
    pub(crate) fn write_randomly(&mut self, len: usize) {
        let mut written = 0;
        while written < len {
            let partition = self.random.u32(..self.model.partitions.len() as u32);
            let bits = self.random.u32(..=15);
            let len = if partition % 3 == 1 { 0 } else { self.random.usize(..1 << bits) };
            self.write(partition, len);
            written += len;
        }
    }

    #[track_caller]
    pub(crate) fn commit(self) -> blockyard::Result<MapModel> {
        let sizes = self.writer.commit()?;
        assert!(sizes.into_iter().eq(self.model.partitions.iter().map(|bytes| bytes.len() as u64)));
        Ok(self.model)
    }
}

/// Commits `len` bytes of random records.
#[track_caller]
pub(crate) fn random_map(
    engine: &Engine,
    map: u64,
    partitions: u32,
    options: impl Into<PutOptions>,
    len: usize,
) -> MapModel {
    let mut attempt = Attempt::start(engine, map, partitions, options, map);
    attempt.write_randomly(len);
    attempt.commit().unwrap()
}

pub(crate) fn run_count(engine: &Engine) -> usize {
    engine.list("temp_").unwrap().len()
}

impl MapModel {
    pub(crate) fn bytes(&self, partitions: Range<u32>) -> Vec<u8> {
        self.partitions[partitions.start as usize..partitions.end as usize].concat()
    }

    fn index(&self) -> Vec<u8> {
        let (mut index, mut offset) = (vec![0; 8], 0_u64);
        for bytes in &self.partitions {
            offset += bytes.len() as u64;
            index.extend(offset.to_be_bytes());
        }
        index
    }

    /// Reads the data, the index, and some partitions and batches, in every way.
    pub(crate) fn check(&self, engine: &Engine) {
        let (map, count) = (self.map, self.partitions.len() as u32);
        let mut random = Rng::with_seed(map);
        let mut views = vec![
            (BlockId::shuffle_data(SHUFFLE, map), self.bytes(0..count)),
            (BlockId::shuffle_index(SHUFFLE, map), self.index()),
        ];
        for start in [0, count - 1, random.u32(..count), random.u32(..count)] {
            let end = random.u32(start..=count.min(start + 100));
            views.push((BlockId::shuffle(SHUFFLE, map, start), self.bytes(start..start + 1)));
            views.push((BlockId::shuffle_batch(SHUFFLE, map, start, end), self.bytes(start..end)));
        }
        let ids: Vec<_> = views.iter().map(|(id, _)| id.clone()).collect();
        for ((id, bytes), many) in views.iter().zip(engine.blocking().get_many(&ids).unwrap()) {
            assert!(many.unwrap().to_vec() == *bytes, "get_many of {id}");
            assert!(engine.blocking().get(id).unwrap().unwrap().to_vec() == *bytes, "get of {id}");
            let start = random.usize(..=bytes.len());
            for range in [0..bytes.len(), start..random.usize(start..=bytes.len())] {
                let options = ReadOptions::new().range(range.start as u64..range.end as u64);
                let reader = engine.blocking().reader_with(id, options).unwrap().unwrap();
                assert_eq!(reader.remaining(), range.len() as u64, "{range:?} of {id}");
                assert!(read_to_end(reader) == bytes[range.clone()], "{range:?} of {id}");
            }
        }
    }
}

pub(crate) fn read_to_end(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

/// Reads `partitions` across the maps, as a reducer does.
#[track_caller]
pub(crate) fn check_reducer(engine: &Engine, models: &[MapModel], partitions: Range<u32>) {
    let read = ShuffleRead::new(SHUFFLE, models.iter().map(|model| model.map), partitions.clone());
    let expected: Vec<_> = models.iter().map(|model| model.bytes(partitions.clone())).collect();
    let found = read_to_end(engine.blocking().shuffle_reader(&read).unwrap());
    assert!(found == expected.concat(), "partitions {partitions:?}");
}

//! A buffered file for each map and partition, as Spark's bypass writer has.
//!
//! Spark goes on to join a map's files into one. That copy is left out, in this contender's favour.

use std::{
    fs::{self, File},
    io::{BufWriter, ErrorKind, Read, Write},
    ops::Range,
    path::PathBuf,
};

use anyhow::{Context, Result};
use rustix::fs::{Advice, fadvise};

use crate::{
    trial::Trial,
    workloads::shuffle::{PARTITIONS, Shuffler},
};

/// The default of `spark.shuffle.file.buffer`.
const BUFFER_BYTES: usize = 32 << 10;

pub(super) struct PartitionFiles {
    dir: PathBuf,
}

impl PartitionFiles {
    fn folder(&self, map: u32) -> PathBuf {
        self.dir.join(map.to_string())
    }

    fn path(&self, map: u32, partition: u32) -> PathBuf {
        self.folder(map).join(partition.to_string())
    }
}

impl Shuffler for PartitionFiles {
    /// Paths, since the descriptors of two reducers would pass the usual limit of 1,024.
    type Reducer = Vec<PathBuf>;

    fn create(trial: &Trial) -> Result<Self> {
        Ok(Self { dir: trial.dir().to_owned() })
    }

    /// As in Spark, a file is made when its first record comes.
    async fn write_map<'a>(
        &self,
        map: u32,
        records: impl Iterator<Item = (u32, &'a [u8])>,
    ) -> Result<()> {
        fs::create_dir(self.folder(map))?;
        let mut writers = Vec::from_iter((0..PARTITIONS).map(|_| None));
        for (partition, record) in records {
            let writer = match &mut writers[partition as usize] {
                Some(writer) => writer,
                absent => {
                    let path = self.path(map, partition);
                    let file = File::create_new(&path).with_context(|| {
                        format!("cannot make {path:?}, one of {PARTITIONS} files open at once")
                    })?;
                    absent.insert(BufWriter::with_capacity(BUFFER_BYTES, file))
                }
            };
            writer.write_all(record)?;
        }
        Ok(writers.into_iter().flatten().try_for_each(|mut writer| writer.flush())?)
    }

    /// Has the kernel read every file ahead.
    async fn open_reducer(&self, maps: u32, partitions: Range<u32>) -> Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for path in (0..maps).flat_map(|map| partitions.clone().map(move |p| self.path(map, p))) {
            match File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                file => fadvise(file?, 0, None, Advice::WillNeed)?,
            }
            paths.push(path);
        }
        Ok(paths)
    }

    async fn drain(&self, paths: Vec<PathBuf>, mut each: impl FnMut(&[u8])) -> Result<()> {
        let mut bytes = Vec::new();
        for path in paths {
            bytes.clear();
            File::open(path)?.read_to_end(&mut bytes)?;
            each(&bytes);
        }
        Ok(())
    }
}

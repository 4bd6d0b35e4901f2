//! Numbered blocks: one number gives both the id and the seed of the bytes.

use blockyard::{Block, BlockId, Engine, Result, StorageLevel, Tier};

use crate::support::{KIB, assert_payload, payload};

pub(crate) const MEMORY_ONLY: StorageLevel = StorageLevel::MEMORY_ONLY;
pub(crate) const MEMORY_AND_DISK: StorageLevel = StorageLevel::MEMORY_AND_DISK;
pub(crate) const DISK_ONLY: StorageLevel = StorageLevel::DISK_ONLY;
pub(crate) const MEMORY_ONLY_SER: StorageLevel = StorageLevel::MEMORY_ONLY_SER;
pub(crate) const MEMORY_AND_DISK_SER: StorageLevel = StorageLevel::MEMORY_AND_DISK_SER;
pub(crate) const LEVELS: [StorageLevel; 3] = [MEMORY_ONLY, MEMORY_AND_DISK, DISK_ONLY];
/// With the levels that differ from those only for typed values.
pub(crate) const VALUE_LEVELS: [StorageLevel; 5] =
    [MEMORY_ONLY, MEMORY_ONLY_SER, MEMORY_AND_DISK, MEMORY_AND_DISK_SER, DISK_ONLY];

pub(crate) fn id(number: u64) -> BlockId {
    BlockId::task_result(number)
}

pub(crate) fn try_put(engine: &Engine, number: u64, len: usize, level: StorageLevel) -> Result<()> {
    (engine.blocking()).put(&id(number), &payload(number, len)[..], level)
}

#[track_caller]
pub(crate) fn put(engine: &Engine, number: u64, len: usize, level: StorageLevel) {
    if let Err(error) = try_put(engine, number, len, level) {
        panic!("putting block {number} of {len} bytes at {level} failed: {error}");
    }
}

#[track_caller]
pub(crate) fn put_all(
    engine: &Engine,
    numbers: impl IntoIterator<Item = u64>,
    len: usize,
    level: StorageLevel,
) {
    for number in numbers {
        put(engine, number, len, level);
    }
}

/// Gets a block that must exist, whatever its bytes are.
#[track_caller]
pub(crate) fn get(engine: &Engine, number: u64) -> Block {
    match engine.blocking().get(&id(number)) {
        Ok(Some(block)) => block,
        other => panic!("getting block {number} gave {other:?}"),
    }
}

/// Gets a block, which must hold what [`put`] stores.
#[track_caller]
pub(crate) fn check(engine: &Engine, number: u64, len: usize) -> Block {
    let block = get(engine, number);
    assert_eq!(block.len(), len as u64, "the size of block {number}");
    assert_payload(block.chunks(), number, len);
    block
}

#[track_caller]
pub(crate) fn check_all(engine: &Engine, numbers: impl IntoIterator<Item = u64>, len: usize) {
    for number in numbers {
        check(engine, number, len);
    }
}

/// Like [`check`], through a reader.
#[track_caller]
pub(crate) fn check_streamed(engine: &Engine, number: u64, len: usize) {
    let mut reader = engine.blocking().reader(&id(number)).unwrap().unwrap();
    let chunks = std::iter::from_fn(|| reader.next_chunk().unwrap());
    assert_payload(chunks, number, len);
}

/// Fills the arena with blocks numbered from `first`, which stay pinned while the result lives.
pub(crate) fn pin_whole_arena(engine: &Engine, first: u64) -> Vec<Block> {
    (first..)
        .take_while(|&number| try_put(engine, number, 16 * KIB, MEMORY_ONLY).is_ok())
        .map(|number| get(engine, number))
        .collect()
}

/// Removes blocks that must all exist.
#[track_caller]
pub(crate) fn remove_all(engine: &Engine, numbers: impl IntoIterator<Item = u64>) {
    let ids: Vec<_> = numbers.into_iter().map(id).collect();
    assert_eq!(engine.blocking().remove_many(&ids).unwrap(), ids.len());
}

#[track_caller]
pub(crate) fn has(engine: &Engine, number: u64) -> bool {
    engine.contains(&id(number)).unwrap()
}

#[track_caller]
pub(crate) fn tier(engine: &Engine, number: u64) -> Tier {
    engine.info(&id(number)).unwrap().unwrap().tier
}

//! An Arrow array can be built on a block without a copy.

use arrow_array::UInt64Array;
use arrow_buffer::{Buffer, ScalarBuffer};
use blockyard::{Block, Compression, Engine, Source, Tier};
use bytes::Buf;

use crate::numbered::*;
use crate::site::each_mode;
use crate::support::MIB;

/// Builds an array on the block, and checks that it holds the engine's own memory.
fn array_on(engine: &Engine, block: Block, count: u64) -> UInt64Array {
    let place = block.chunk().as_ptr_range();
    let buffer = Buffer::from(block.try_into_bytes().unwrap());
    let array = UInt64Array::new(ScalarBuffer::from(buffer), None);
    assert_eq!(array.values().inner().as_slice().as_ptr_range(), place);
    assert!(place.start.addr().is_multiple_of(64));
    assert!(array.values().iter().copied().eq(0..count));
    let stats = engine.stats();
    assert!(stats.pinned_bytes >= count * 8 && stats.caller_owned_bytes == 0, "{stats:?}");
    array
}

/// Takes the arena down to its last bytes, for which even the smallest block has to leave.
fn evict_everything(engine: &Engine) {
    let mut pins = pin_whole_arena(engine, 100);
    let pin_byte = |number| engine.blocking().put_pinned(&id(number), &[0][..], MEMORY_ONLY).ok();
    pins.extend((100 + pins.len() as u64..).map_while(pin_byte));
    remove_all(engine, 100..100 + pins.len() as u64);
}

#[test]
fn an_array_points_into_the_arena_before_and_after_a_spill() {
    each_mode(|site| {
        for compression in [Compression::None, Compression::Lz4] {
            for count in [3, 1001, 100_000] {
                let engine = site.scratch(4 * MIB).open().unwrap();
                // A neighbour on disk keeps the block from starting on a page there.
                put(&engine, 1, 13, MEMORY_AND_DISK);
                let column = Buffer::from_iter(0..count);
                let options = MEMORY_AND_DISK.compressed(compression);
                engine.blocking().put(&id(0), column.as_slice(), options).unwrap();
                drop(array_on(&engine, get(&engine, 0), count));

                evict_everything(&engine);
                assert_eq!(tier(&engine, 0), Tier::Disk);
                let block = get(&engine, 0);
                assert_eq!(block.source(), Source::Disk);
                let array = array_on(&engine, block, count);
                assert_eq!(get(&engine, 0).chunk().as_ptr(), array.values().inner().as_ptr());

                remove_all(&engine, [0]);
                evict_everything(&engine);
                drop(engine);
                assert!(array.values().iter().copied().eq(0..count));
            }
        }
    });
}

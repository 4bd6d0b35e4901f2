//! A memory hit makes no allocation. This is a binary of its own because it replaces the allocator.

mod support;

use std::hint::black_box;
use std::thread;

use blockyard::{Block, BlockId, Engine, IoMode, Source, StorageLevel};
use futures_util::FutureExt;

use counting::allocations_during;
use support::{KIB, MIB, assert_payload, io_modes, payload};

mod counting {
    #![allow(unsafe_code)]

    use std::alloc::{GlobalAlloc, Layout, System};
    use std::cell::Cell;

    thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

    struct Counting;

    #[global_allocator]
    static ALLOCATOR: Counting = Counting;

    // SAFETY: every request goes unchanged to the system's allocator, and counting allocates
    // nothing. The provided `realloc` and `alloc_zeroed` call `alloc`, so they are counted too.
    unsafe impl GlobalAlloc for Counting {
        unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
            ALLOCATIONS.set(ALLOCATIONS.get() + 1);
            // SAFETY: the caller keeps the same contract.
            unsafe { System.alloc(layout) }
        }

        unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
            // SAFETY: `alloc` got this pointer from `System`, with this layout.
            unsafe { System.dealloc(pointer, layout) }
        }
    }

    /// How many times this thread allocates while it does `work`.
    pub(crate) fn allocations_during(work: impl FnOnce()) -> u64 {
        let before = ALLOCATIONS.get();
        work();
        ALLOCATIONS.get() - before
    }
}

fn open(io: IoMode) -> Engine {
    let builder = Engine::builder().io(io).memory(16 * MIB as u64);
    builder.open().unwrap()
}

/// Counts on a new thread, so that nothing has been warmed up for the hits.
fn assert_hits_do_not_allocate(get: fn(&Engine, &BlockId) -> Block) {
    let long_name = "a name that is too long to be stored inline".parse();
    let blocks = [
        (BlockId::rdd(1, 2), 1, StorageLevel::MEMORY_ONLY),
        (BlockId::broadcast(3), 2 * MIB, StorageLevel::MEMORY_AND_DISK),
        (long_name.unwrap(), 4 * KIB, StorageLevel::MEMORY_AND_DISK),
    ];
    for io in io_modes() {
        let engine = open(io);
        for (id, len, level) in &blocks {
            (engine.blocking().put(id, &payload(0, *len)[..], *level)).unwrap();
            let hit = || {
                for _ in 0..10_000 {
                    assert_eq!(black_box(get(&engine, id)).source(), Source::Memory);
                }
                let block = get(&engine, id);
                assert_payload(block.clone().slice(..).chunks(), 0, *len);
            };
            let count = thread::scope(|scope| scope.spawn(|| allocations_during(hit)).join());
            assert_eq!(count.unwrap(), 0, "allocations for {id} on {io}");
        }
    }
}

#[test]
fn an_async_hit_does_not_allocate() {
    assert_hits_do_not_allocate(|engine, id| {
        let ready = engine.get(id).now_or_never().expect("a hit never waits");
        ready.unwrap().unwrap()
    });
}

#[test]
fn a_blocking_hit_does_not_allocate() {
    assert_hits_do_not_allocate(|engine, id| engine.blocking().get(id).unwrap().unwrap());
}

#[test]
fn numeric_ids_parse_and_compare_without_allocating() {
    let count = allocations_during(|| {
        let id: BlockId = black_box("shuffle_1_20000000000_3_4").parse().unwrap();
        assert!(id > BlockId::rdd(1, 2) && id.starts_with("shuffle_1_"));
    });
    assert_eq!(count, 0);
}

#[test]
fn the_counter_sees_an_allocation() {
    assert_eq!(allocations_during(|| drop(black_box(Box::new(1)))), 1);
}

//! Futures run on any executor, and the blocking twins are safe inside one.

use std::fs;

use blockyard::{
    Block, BlockingReader, BlockingWriter, Builder, Engine, Error, Group, ReadOptions, Reader,
    ShuffleRead, ShuffleWriter, TempBlock, Values, Writer,
};
use futures_util::TryStreamExt;
use tokio::runtime;

use crate::numbered::*;
use crate::rows::{Row, rows};
use crate::site::each_mode;
use crate::support::{KIB, MIB, assert_payload, payload};

/// More than a Tokio task may do before it has to yield, which a blocking call cannot.
const BLOCKS: u64 = 300;
const BLOCK_BYTES: usize = 20 * KIB;

/// Makes every async call, with more data than memory holds. That it compiles shows them `Send`.
fn async_tour(builder: Builder) -> impl Future<Output = ()> + Send + 'static {
    let tour = async move {
        let engine = builder.open()?;
        for number in 0..BLOCKS {
            let bytes = payload(number, BLOCK_BYTES);
            engine.put(&id(number), &bytes[..], MEMORY_AND_DISK).await?;
        }
        let mut writer = engine.writer(&id(BLOCKS), DISK_ONLY);
        writer.write(&payload(BLOCKS, 2 * MIB)[..]).await?;
        writer.spare().await?;
        writer.finish().await?;
        engine.replace(&id(1), &b"new"[..], DISK_ONLY).await?;
        engine.flush().await?;

        let block = engine.get(&id(0)).await?.unwrap();
        assert_payload(block.chunks(), 0, BLOCK_BYTES);
        let blocks = engine.get_many(&[id(1)]).await?;
        assert_eq!(blocks[0].as_ref().unwrap().to_vec(), b"new");
        let mut reader = engine.reader(&id(BLOCKS)).await?.unwrap();
        assert!(reader.next_chunk().await?.is_some());
        let options = ReadOptions::new().range(1..);
        let mut reader = engine.reader_with(&id(1), options).await?.unwrap();
        assert_eq!(reader.next_chunk().await?.unwrap(), "ew");

        assert_eq!(engine.verify(|_| {}).await?.blocks, BLOCKS + 1);
        assert!(engine.remove(&id(0)).await?);
        assert_eq!(engine.remove_many(&[id(0), id(1)]).await?, 1);
        engine.close().await
    };
    async { tour.await.unwrap() }
}

/// As [`async_tour`], for typed values, computed blocks, shuffles, groups and the budget.
fn pipeline_tour(builder: Builder) -> impl Future<Output = ()> + Send + 'static {
    let tour = async move {
        let engine = builder.open()?;
        engine.put_values(&id(0), rows(0, 2 * MIB), MEMORY_AND_DISK).await?.stored()?;
        let mut values = engine.get_values::<Row>(&id(0)).await?.unwrap();
        assert_eq!(values.next_value().await?, rows(0, MIB).next());
        assert!(values.next_batch().await?.is_some());
        let compute = || async { Ok::<_, Error>((0..3_u64).map(|number| number.to_string())) };
        let mut values = engine.get_or_compute_values(&id(1), MEMORY_ONLY, compute).await?;
        assert_eq!(values.next_batch().await?.unwrap(), ["0", "1", "2"]);
        let compute = || async { Ok::<_, Error>("computed") };
        assert_eq!(engine.get_or_compute(&id(2), DISK_ONLY, compute).await?.to_vec(), b"computed");
        assert_eq!(engine.put_pinned(&id(3), &b"pinned"[..], MEMORY_ONLY).await?.len(), 6);

        let mut map = engine.shuffle_writer(0, 0, 2, MEMORY_AND_DISK)?;
        map.write(1, &payload(0, 2 * MIB)).await?;
        map.commit().await?;
        let reducer = engine.shuffle_reader(&ShuffleRead::new(0, [0], 1..2)).await?;
        assert_payload(reducer.try_collect::<Vec<_>>().await?, 0, 2 * MIB);
        assert_eq!(engine.remove_group(&Group::Shuffle(0)).await?, 1);
        assert_eq!(engine.set_memory(2 * MIB as u64).await?, 0);
        engine.close().await
    };
    async { tour.await.unwrap() }
}

/// Opens, uses and drops an engine without ever yielding to the executor around it.
async fn blocking_tour(builder: Builder) {
    let engine = builder.open().unwrap();
    put_all(&engine, 0..BLOCKS, BLOCK_BYTES, MEMORY_AND_DISK);
    let mut writer = engine.blocking().writer(&id(BLOCKS), DISK_ONLY);
    std::io::copy(&mut &payload(BLOCKS, 2 * MIB)[..], &mut writer).unwrap();
    writer.finish().unwrap();
    engine.blocking().flush().unwrap();
    check_all(&engine, 0..BLOCKS, BLOCK_BYTES);
    check_streamed(&engine, BLOCKS, 2 * MIB);
    assert_eq!(engine.blocking().verify(|_| {}).unwrap().blocks, BLOCKS + 1);
    for number in 0..=BLOCKS {
        assert!(engine.blocking().remove(&id(number)).unwrap());
    }
}

#[test]
fn handles_can_move_between_threads() {
    fn is_shared<T: Send + Sync + 'static>() {}
    fn is_movable<T: Send + 'static>() {}
    is_shared::<(Engine, Block, Error, TempBlock)>();
    is_movable::<(Writer, Reader, BlockingWriter, BlockingReader, ShuffleWriter, Values<Row>)>();
}

#[test]
fn on_tokio_with_one_thread_and_no_drivers() {
    each_mode(|site| {
        let runtime = runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(async_tour(site.scratch(MIB)));
        runtime.block_on(blocking_tour(site.dir(MIB)));
    });
}

#[test]
fn on_a_tokio_worker() {
    each_mode(|site| {
        let mut builder = runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        (runtime.block_on(runtime.spawn(async_tour(site.scratch(MIB))))).unwrap();
        (runtime.block_on(runtime.spawn(pipeline_tour(site.scratch(MIB))))).unwrap();
        (runtime.block_on(runtime.spawn(blocking_tour(site.dir(MIB))))).unwrap();
    });
}

#[test]
fn on_the_executor_of_the_futures_crate() {
    each_mode(|site| {
        futures_executor::block_on(async_tour(site.scratch(MIB)));
        futures_executor::block_on(pipeline_tour(site.scratch(MIB)));
        futures_executor::block_on(blocking_tour(site.dir(MIB)));
    });
}

#[test]
fn an_engine_outlives_the_runtime_that_opened_it() {
    each_mode(|site| {
        let runtime = runtime::Runtime::new().unwrap();
        let engine = runtime.block_on(async { site.scratch(MIB).open().unwrap() });
        drop(runtime);
        put(&engine, 0, KIB, DISK_ONLY);
        check(&engine, 0, KIB);
    });
}

#[test]
fn tokio_uring_hosts_the_engine_and_writes_its_chunks_without_a_copy() {
    if let Err(cause) = blockyard::Host::inspect().io_uring {
        return eprintln!("tokio-uring cannot run here: {cause}");
    }
    each_mode(|site| {
        const LEN: usize = 3 * MIB + 5;
        let path = site.root.join("exported");
        tokio_uring::start(async {
            async_tour(site.scratch(MIB)).await;

            let engine = site.scratch(16 * MIB).open().unwrap();
            let bytes = payload(0, LEN);
            engine.put(&id(0), &bytes[..], MEMORY_ONLY).await.unwrap();
            let block = engine.get(&id(0)).await.unwrap().unwrap();
            let file = tokio_uring::fs::File::create(&path).await.unwrap();
            let mut offset = 0;
            for (chunk, in_arena) in block.clone().into_chunks().zip(block.chunks()) {
                let (result, chunk) = file.write_all_at(chunk, offset).await;
                result.unwrap();
                assert_eq!(chunk.as_ptr_range(), in_arena.as_ptr_range());
                offset += chunk.len() as u64;
            }
            file.close().await.unwrap();
            assert_eq!(engine.stats().copied_bytes, 0);
        });
        assert_payload([fs::read(path).unwrap()], 0, LEN);
    });
}

//! Runs the engine inside `tokio_uring::start`, and writes a block's chunks to a file through
//! that runtime's own ring, without copying them.

use std::error::Error;

use blockyard::{BlockId, Engine, StorageLevel};

fn main() -> Result<(), Box<dyn Error>> {
    tokio_uring::start(async {
        let engine = Engine::builder().memory(64 << 20).open()?;
        let id = BlockId::rdd(1, 0);
        let payload = vec![7; 8 << 20];
        engine.put(&id, &payload[..], StorageLevel::MEMORY_AND_DISK).await?;

        let out = tempfile::NamedTempFile::new()?;
        let file = tokio_uring::fs::File::create(out.path()).await?;
        let mut offset = 0;
        for chunk in engine.get(&id).await?.expect("stored above").into_chunks() {
            let (result, chunk) = file.write_all_at(chunk, offset).await;
            result?;
            offset += chunk.len() as u64;
        }
        file.close().await?;

        assert_eq!(std::fs::read(out.path())?, payload);
        println!("wrote {offset} bytes and copied {}", engine.stats().copied_bytes);
        Ok(engine.close().await?)
    })
}

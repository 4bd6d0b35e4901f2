//! Merging the sorted runs of a map task that outgrew its memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::future::poll_fn;

use bytes::Buf;

use super::records::{Layout, SECTION_HEADER_BYTES, section_header};
use crate::manager::Upload;
use crate::{Engine, Error, ReadOptions, Reader, Result, TempBlock};

/// Writes the sections of `runs` to `out` by partition. Within one, earlier runs come first.
pub(super) async fn merge(
    engine: &Engine,
    runs: &[TempBlock],
    out: &mut Upload,
    layout: Layout,
) -> Result<()> {
    let (mut readers, mut heads) = (Vec::new(), BinaryHeap::new());
    for run in runs {
        let reader = engine.reader_with(run.id(), ReadOptions::new().cache(false)).await?;
        let mut reader = reader.ok_or_else(|| Error::NotFound { id: run.id().clone() })?;
        heads.extend(next_section(&mut reader, readers.len()).await?);
        readers.push(reader);
    }
    let mut current = None;
    while let Some(Reverse((partition, run, mut left_bytes))) = heads.pop() {
        match layout {
            Layout::Run => out.write(&mut &section_header(partition, left_bytes)[..]).await?,
            Layout::MapOutput if current.replace(partition) != Some(partition) => out.end_frame(),
            Layout::MapOutput => {}
        }
        let reader = &mut readers[run];
        while left_bytes > 0 {
            let mut piece = next_bytes(reader, left_bytes as usize).await?;
            let count = piece.len();
            out.write(&mut piece).await?;
            reader.skip(count);
            left_bytes -= count as u64;
        }
        heads.extend(next_section(reader, run).await?);
    }
    Ok(())
}

/// The partition, run and size of the next section, in an order that puts the least first.
async fn next_section(
    reader: &mut Reader,
    run: usize,
) -> Result<Option<Reverse<(u32, usize, u64)>>> {
    if reader.remaining() == 0 {
        return Ok(None);
    }
    let (mut header, mut filled) = ([0; SECTION_HEADER_BYTES], 0);
    while filled < header.len() {
        let piece = next_bytes(reader, header.len() - filled).await?;
        let count = piece.len();
        header[filled..][..count].copy_from_slice(piece);
        reader.skip(count);
        filled += count;
    }
    let mut header = &header[..];
    Ok(Some(Reverse((header.get_u32(), run, header.get_u64()))))
}

async fn next_bytes(reader: &mut Reader, max_bytes: usize) -> Result<&[u8]> {
    poll_fn(|cx| reader.poll_fill(cx)).await?;
    let bytes = reader.buffered();
    assert!(!bytes.is_empty(), "a run that passed its checksums ends inside a section");
    Ok(&bytes[..bytes.len().min(max_bytes)])
}

//! Compressing and expanding one frame at a time.

use zstd::zstd_safe::{CCtx, DCtx};

use super::Malformed;
use crate::Compression;

/// Spark's default too. Intermediate data is written once, so speed counts for more than size.
const ZSTD_LEVEL: i32 = 1;

/// Holds the state that is worth keeping from one frame to the next.
#[derive(Default)]
pub struct Compressor {
    zstd: Option<CCtx<'static>>,
    output: Vec<u8>,
}

impl Compressor {
    /// The frame as it is to be stored: compressed if that makes it smaller, and else unchanged.
    pub(super) fn shrink<'a>(&'a mut self, compression: Compression, frame: &'a [u8]) -> &'a [u8] {
        let room = lz4_flex::block::get_maximum_output_size(frame.len());
        self.output.resize(room.max(self.output.len()), 0);
        let len = match compression {
            Compression::None => None,
            Compression::Lz4 => lz4_flex::block::compress_into(frame, &mut self.output).ok(),
            Compression::Zstd => {
                let context = self.zstd.get_or_insert_with(CCtx::create);
                context.compress(&mut self.output[..], frame, ZSTD_LEVEL).ok()
            }
        };
        len.filter(|&len| len < frame.len()).map_or(frame, |len| &self.output[..len])
    }
}

#[derive(Default)]
pub(super) struct Expander {
    zstd: Option<DCtx<'static>>,
    output: Vec<u8>,
}

impl Expander {
    /// The `len` bytes of a frame. No more than that are ever produced, whatever `stored` says.
    pub(super) fn expand<'a>(
        &'a mut self,
        compression: Compression,
        stored: &'a [u8],
        len: usize,
    ) -> Result<&'a [u8], Malformed> {
        if stored.len() == len {
            return Ok(stored);
        }
        self.output.resize(len.max(self.output.len()), 0);
        let output = &mut self.output[..len];
        let produced = match compression {
            Compression::None => None,
            Compression::Lz4 => lz4_flex::block::decompress_into(stored, output).ok(),
            Compression::Zstd => {
                self.zstd.get_or_insert_with(DCtx::create).decompress(output, stored).ok()
            }
        };
        match produced == Some(len) {
            true => Ok(output),
            false => Err(Malformed("a frame does not expand to its stated size")),
        }
    }
}

//! `blockyard get`

use std::path::PathBuf;

use blockyard::BlockId;
use clap::Args;

use crate::destination::Destination;
use crate::failure::{Failure, Result};
use crate::progress::Progress;
use crate::quantity::{ByteRange, parse_range};
use crate::target::TargetArgs;

#[derive(Args)]
pub(crate) struct Get {
    /// The block's name
    id: BlockId,

    /// Only the bytes from START up to, but without, END: 10..20, 1k.. or ..4m
    #[arg(long, value_name = "START..END")]
    #[arg(value_parser = parse_range, allow_hyphen_values = true)]
    range: Option<ByteRange>,

    /// The file to write, which appears whole or not at all [default: stdout]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    target: TargetArgs,
}

impl Get {
    pub(super) fn run(self) -> Result<()> {
        let target = self.target.resolve()?;
        // Opened first, as a shell would, so that a failure does not strand the reader of a FIFO.
        let mut destination = Destination::open(self.output.as_deref())?;
        let Some(mut download) = target.get(&self.id, self.range.unwrap_or_default())? else {
            return Err(Failure::not_found(&[self.id], target));
        };
        let mut progress = Progress::new("fetching", Some(download.remaining_bytes()))
            .hidden_if(destination.may_reach_terminal());
        while let Some(chunk) = download.next_chunk()? {
            if destination.write(&chunk)?.is_break() {
                return Ok(());
            }
            progress.advance(chunk.len() as u64);
        }
        destination.commit()
    }
}

//! `blockyard verify`

use clap::Args;

use crate::console::{self, counted, printable, size};
use crate::failure::{Failure, Result};
use crate::progress::Progress;
use crate::target::FolderArgs;

#[derive(Args)]
pub(crate) struct Verify {
    #[command(flatten)]
    folder: FolderArgs,
}

impl Verify {
    pub(super) fn run(self) -> Result<()> {
        let folder = self.folder.resolve()?;
        let engine = folder.read()?;
        let mut progress = Progress::new("verifying", Some(engine.stats().block_bytes));
        let checked = engine.blocking().verify(|bytes| progress.advance(bytes))?;
        drop(progress);

        let damage = &checked.damage;
        console::report(|out| {
            for damage in damage {
                writeln!(out, "{}", printable(damage))?;
            }
            let (blocks, total) = (counted(checked.blocks, "block"), size(checked.bytes));
            let verdict = if damage.is_empty() { ": no damage" } else { "" };
            writeln!(out, "checked {blocks} ({total}){verdict}")
        })?;
        if damage.is_empty() { Ok(()) } else { Err(Failure::damaged(damage, folder)) }
    }
}

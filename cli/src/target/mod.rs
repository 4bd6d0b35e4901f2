//! Where blocks are kept. Commands that do not depend on the kind of place use [`Target`].

mod folder;
mod folder_args;

use std::fmt::Display;
use std::path::Path;

use blockyard::{BlockId, PutOptions, Stats};
use bytes::Bytes;
use clap::Args;

pub(crate) use self::folder::Folder;
pub(crate) use self::folder_args::FolderArgs;
use crate::failure::Result;
use crate::quantity::ByteRange;
use crate::selection::{Selected, Selection};

/// The options that choose a [`Target`].
#[derive(Args)]
pub(crate) struct TargetArgs {
    #[command(flatten)]
    folder: FolderArgs,
}

impl TargetArgs {
    pub(crate) fn resolve(self) -> Result<Box<dyn Target>> {
        Ok(Box::new(self.folder.resolve()?))
    }
}

/// A place that keeps blocks. It displays as its name in messages.
pub(crate) trait Target: Display {
    /// Returns once the block is as safe as its level says, and refuses a level it cannot give.
    fn put(&self, upload: &Upload<'_>) -> Result<()>;

    fn get(&self, id: &BlockId, range: ByteRange) -> Result<Option<Box<dyn Download>>>;

    fn list(&self, selection: &Selection) -> Result<Selected>;

    /// Removes the blocks that it finds, whether or not others are missing.
    fn remove(&self, selection: &Selection) -> Result<Selected>;

    fn stats(&self) -> Result<Stats>;
}

pub(crate) struct Upload<'a> {
    pub(crate) id: &'a BlockId,
    pub(crate) options: PutOptions,
    pub(crate) replace: bool,
    /// Stdin if absent.
    pub(crate) file: Option<&'a Path>,
}

/// A block's bytes on their way out, in checked pieces.
pub(crate) trait Download {
    fn remaining_bytes(&self) -> u64;

    fn next_chunk(&mut self) -> Result<Option<Bytes>>;
}

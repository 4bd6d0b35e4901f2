//! `blockyard put`

use std::io;
use std::path::{Path, PathBuf};

use blockyard::{BlockId, Compression, StorageLevel};
use clap::Args;
use rustix::fs::{FileType, Stat};

use crate::console;
use crate::failure::Result;
use crate::target::{TargetArgs, Upload};

#[derive(Args)]
pub(crate) struct Put {
    /// The block's name: any text, or a Spark id such as rdd_1_0
    id: BlockId,

    /// The file to store [default: stdin]
    file: Option<PathBuf>,

    /// disk-only, or memory-and-disk to let programs that open the store cache the block
    #[arg(long, default_value = "disk-only")]
    level: StorageLevel,

    /// Compress the block on disk; lz4 is the faster and zstd the smaller
    #[arg(long, value_name = "none|lz4|zstd", default_value = "none")]
    compress: Compression,

    /// Let the block be dropped when a later put needs its disk space
    #[arg(long)]
    evictable: bool,

    /// Overwrite the block if it exists
    #[arg(long)]
    replace: bool,

    #[command(flatten)]
    target: TargetArgs,
}

impl Put {
    pub(super) fn run(self) -> Result<()> {
        self.mention_forgotten_file();
        let mut options = self.level.compressed(self.compress);
        options.evictable = self.evictable;
        self.target.resolve()?.put(&Upload {
            id: &self.id,
            options,
            replace: self.replace,
            file: self.file.as_deref(),
        })
    }

    /// `put report.csv` looks as if it stores that file. With nothing but a terminal or the
    /// `/dev/null` of `xargs` on stdin, that is what was meant.
    fn mention_forgotten_file(&self) {
        let id = self.id.to_string();
        let is_device = |stat: Stat| FileType::from_raw_mode(stat.st_mode).is_char_device();
        if self.file.is_none()
            && rustix::fs::fstat(io::stdin()).is_ok_and(is_device)
            && Path::new(&id).is_file()
        {
            console::note(format_args!(
                "storing stdin, not the file '{id}'; to store a file, use `blockyard put ID FILE`"
            ));
        }
    }
}

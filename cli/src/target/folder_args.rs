//! The options of every command that opens an engine, and their defaults.

use std::env;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use blockyard::{Engine, IoMode};
use clap::Args;

use super::Folder;
use crate::failure::{Exit, Failure, Result};
use crate::quantity::parse_size;

#[derive(Args)]
#[command(next_help_heading = "Store")]
pub(crate) struct FolderArgs {
    /// The store's folder; repeat it for several disks [default: ~/.local/share/blockyard]
    #[arg(long, env = "BLOCKYARD_DIR", hide_env_values = true)]
    dir: Vec<PathBuf>,

    /// Memory budget, such as 256m or "1 GiB"
    #[arg(long, value_name = "SIZE", default_value = "64m")]
    #[arg(value_parser = parse_size, allow_hyphen_values = true)]
    memory: u64,

    /// Most disk space for each folder [default: leave 5% of the filesystem free]
    #[arg(long, value_name = "SIZE")]
    #[arg(value_parser = parse_size, allow_hyphen_values = true)]
    disk: Option<u64>,

    /// Number of I/O threads
    #[arg(long, value_name = "N", default_value = "1")]
    #[arg(value_parser = parse_cores, allow_negative_numbers = true)]
    cores: NonZeroUsize,

    /// How to reach the disk; auto is io_uring unless that is blocked
    #[arg(long, value_name = "auto|uring|threads", default_value = "auto")]
    io: IoMode,
}

impl FolderArgs {
    pub(crate) fn resolve(self) -> Result<Folder> {
        let mut settings =
            Engine::builder().memory(self.memory).cores(self.cores.get()).io(self.io);
        if let Some(limit_bytes) = self.disk {
            settings = settings.disk(limit_bytes);
        }
        let dirs = if self.dir.is_empty() { vec![default_dir()?] } else { self.dir };
        Ok(Folder { dirs, settings, limit_bytes: self.disk })
    }
}

fn parse_cores(text: &str) -> std::result::Result<NonZeroUsize, &'static str> {
    let cores = text.trim().parse();
    cores.map_err(|_| "use a whole number, at least 1")
}

/// The XDG rules, under which an empty or relative value counts as unset.
fn default_dir() -> Result<PathBuf> {
    let absolute = |path: &PathBuf| path.is_absolute();
    let configured = env::var_os("XDG_DATA_HOME").map(PathBuf::from);
    let data_home = configured
        .filter(absolute)
        .or_else(|| Some(env::home_dir().filter(absolute)?.join(".local/share")));
    data_home.map(|path| path.join("blockyard")).ok_or_else(|| {
        let message = "there is no home folder to keep the store in; give --dir or set HOME";
        Failure::new(Exit::Usage, message)
    })
}

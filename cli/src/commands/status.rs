//! `blockyard status`

use std::fmt::Display;
use std::io::{self, Write};

use blockyard::{Damage, FolderStats, Stats};
use clap::Args;
use serde::Serialize;

use crate::console::{self, counted, printable, size};
use crate::failure::{Failure, Result};
use crate::target::TargetArgs;

#[derive(Args)]
pub(crate) struct Status {
    /// Print one JSON object
    #[arg(long)]
    json: bool,

    /// Exit with status 6 if blocks are lost or opening finds damage; `verify` reads the data too
    #[arg(long)]
    check: bool,

    #[command(flatten)]
    target: TargetArgs,
}

impl Status {
    pub(super) fn run(self) -> Result<()> {
        let target = self.target.resolve()?;
        let stats = target.stats()?;
        console::report(|out| {
            if self.json {
                console::write_json_line(out, &Report::from(&stats))
            } else {
                write_text(out, &stats)
            }
        })?;
        if self.check { check(&stats, target) } else { Ok(()) }
    }
}

fn check(stats: &Stats, place: impl Display) -> Result<()> {
    match (stats.lost_blocks, &*stats.damage) {
        (0, []) => Ok(()),
        (0, damage) => Err(Failure::damaged(damage, place)),
        (lost_blocks, _) => Err(Failure::lost(lost_blocks, place)),
    }
}

fn write_text(out: &mut dyn Write, stats: &Stats) -> io::Result<()> {
    for folder in &stats.folders {
        let (used, limit) = (size(folder.used_bytes), size(folder.limit_bytes));
        let (live, files) = (size(folder.live_bytes), counted(folder.files, "file"));
        writeln!(out, "folder  {} ({})", printable(folder.path.display()), folder.state)?;
        writeln!(out, "disk    {used} of {limit} in {files}, {live} live")?;
    }
    let total = size(stats.block_bytes);
    writeln!(out, "blocks  {} ({total})", stats.blocks)?;
    writeln!(out, "lost    {}", counted(stats.lost_blocks, "block"))?;
    writeln!(out, "io      {}", stats.io_mode)?;
    if stats.damage.is_empty() {
        writeln!(out, "damage  none found at open")?;
    }
    let mut damage = stats.damage.iter();
    damage.try_for_each(|damage| writeln!(out, "damage  {}", printable(damage)))
}

/// The engine's counters of memory and traffic are left out: they describe only this command.
#[derive(Serialize)]
struct Report {
    blocks: u64,
    block_bytes: u64,
    lost_blocks: u64,
    io_mode: String,
    folders: Vec<FolderReport>,
    damage: Vec<DamageReport>,
}

#[derive(Serialize)]
struct FolderReport {
    path: String,
    state: String,
    files: u64,
    used_bytes: u64,
    live_bytes: u64,
    limit_bytes: u64,
    direct_io: bool,
}

#[derive(Serialize)]
struct DamageReport {
    path: String,
    offset: u64,
    id: Option<String>,
    what: String,
}

impl From<&Stats> for Report {
    fn from(stats: &Stats) -> Self {
        Self {
            blocks: stats.blocks,
            block_bytes: stats.block_bytes,
            lost_blocks: stats.lost_blocks,
            io_mode: stats.io_mode.to_string(),
            folders: stats.folders.iter().map(FolderReport::from).collect(),
            damage: stats.damage.iter().map(DamageReport::from).collect(),
        }
    }
}

impl From<&FolderStats> for FolderReport {
    fn from(folder: &FolderStats) -> Self {
        Self {
            path: folder.path.display().to_string(),
            state: folder.state.to_string(),
            files: folder.files,
            used_bytes: folder.used_bytes,
            live_bytes: folder.live_bytes,
            limit_bytes: folder.limit_bytes,
            direct_io: folder.direct_io,
        }
    }
}

impl From<&Damage> for DamageReport {
    fn from(damage: &Damage) -> Self {
        Self {
            path: damage.path.display().to_string(),
            offset: damage.offset,
            id: damage.id.as_ref().map(ToString::to_string),
            what: damage.what.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use blockyard::{BlockId, Engine, StorageLevel};

    use super::*;
    use crate::failure::Exit;

    /// The folder has to go while the engine is open, which a test of the binary cannot arrange.
    #[test]
    fn a_lost_folder_is_shown_and_fails_the_check() {
        let folder = tempfile::tempdir().unwrap();
        let engine = Engine::builder().dir(folder.path()).open().unwrap();
        engine.blocking().put(&BlockId::rdd(1, 0), &b"x"[..], StorageLevel::DISK_ONLY).unwrap();
        check(&engine.stats(), "store").unwrap();

        folder.close().unwrap();
        let (stats, mut text) = (engine.stats(), Vec::new());
        write_text(&mut text, &stats).unwrap();
        let text = String::from_utf8(text).unwrap();
        assert!(text.contains("(lost)") && text.contains("lost    1 block"), "{text}");
        assert_eq!(check(&stats, "store").unwrap_err().exit(), Exit::Corrupt);
    }
}

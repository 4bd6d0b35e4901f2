//! `blockyard ls`

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, SystemTime};

use blockyard::{BlockId, BlockInfo};
use clap::Args;
use serde::Serialize;

use crate::console::{self, size};
use crate::failure::Result;
use crate::selection::{Selection, parse_prefix};
use crate::target::TargetArgs;

#[derive(Args)]
pub(crate) struct Ls {
    /// The blocks to list [default: all]
    #[arg(value_name = "ID", conflicts_with = "prefix")]
    ids: Vec<BlockId>,

    /// List the blocks whose ids start with this
    #[arg(long, value_parser = parse_prefix, allow_hyphen_values = true)]
    prefix: Option<String>,

    /// Print one JSON object for each block
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    target: TargetArgs,
}

impl Ls {
    pub(super) fn run(self) -> Result<()> {
        let target = self.target.resolve()?;
        let selected = target.list(&Selection::new(self.ids, self.prefix, None))?;
        let mut rows = selected.found.iter().map(Row::from);
        console::report(|out| {
            if self.json {
                rows.try_for_each(|row| console::write_json_line(out, &row))
            } else if io::stdout().is_terminal() {
                write_table(out, rows)
            } else {
                rows.try_for_each(|row| row.write_tab_separated(out))
            }
        })?;
        selected.require_all(target)
    }
}

#[derive(Serialize)]
struct Row {
    id: String,
    size: u64,
    level: String,
    tier: String,
    created: String,
    created_unix: u64,
    compression: String,
    evictable: bool,
    #[serde(rename = "type")]
    type_name: Option<String>,
}

impl From<&BlockInfo> for Row {
    fn from(block: &BlockInfo) -> Self {
        /// The end of the year 9999, past which RFC 3339 cannot go.
        const LATEST: Duration = Duration::from_secs(253_402_300_799);

        let since_epoch = block.created.duration_since(SystemTime::UNIX_EPOCH);
        let since_epoch = since_epoch.unwrap_or_default();
        let created = SystemTime::UNIX_EPOCH + since_epoch.min(LATEST);
        Self {
            id: block.id.to_string(),
            size: block.size,
            level: block.level.to_string(),
            tier: block.tier.to_string(),
            created: humantime::format_rfc3339_seconds(created).to_string(),
            created_unix: since_epoch.as_secs(),
            compression: block.compression.to_string(),
            evictable: block.evictable,
            type_name: block.type_name.clone(),
        }
    }
}

impl Row {
    /// An id holds no tab or line end, so it needs no quoting.
    fn write_tab_separated(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { id, size, level, tier, created, .. } = self;
        writeln!(out, "{id}\t{size}\t{level}\t{tier}\t{created}")
    }
}

/// The id comes last, where its length and script cannot disturb the columns.
fn write_table(out: &mut dyn Write, mut rows: impl Iterator<Item = Row>) -> io::Result<()> {
    let mut line = |size: &str, level: &str, created: &str, id: &str| {
        writeln!(out, "{size:>10}  {level:<15}  {created:<20}  {id}")
    };
    line("SIZE", "LEVEL", "CREATED", "ID")?;
    rows.try_for_each(|row| line(&size(row.size), &row.level, &row.created, &row.id))
}

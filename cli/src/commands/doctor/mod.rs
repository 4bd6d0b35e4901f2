//! `blockyard doctor`

mod disk;
mod finding;
mod host;

use blockyard::Host;
use clap::Args;

use crate::console::{self, counted};
use crate::failure::{Exit, Failure, Result};
use crate::target::FolderArgs;

#[derive(Args)]
pub(crate) struct Doctor {
    #[command(flatten)]
    folder: FolderArgs,
}

impl Doctor {
    pub(super) fn run(self) -> Result<()> {
        let folder = self.folder.resolve()?;
        let mut findings = host::examine(&Host::inspect());
        findings.extend(disk::examine(&folder)?);
        console::report(|out| findings.iter().try_for_each(|finding| finding.write(out)))?;

        match findings.iter().filter(|finding| finding.is_fatal()).count() {
            0 => Ok(()),
            failed => {
                let checks = counted(failed as u64, "check");
                let message = format!("{checks} failed for {folder}; see the lines marked FAIL");
                Err(Failure::new(Exit::Other, message))
            }
        }
    }
}

//! Which files to reclaim, and how a file leaves the store.

use std::sync::Arc;

use super::batch::Purpose;
use super::names::FileKind;
use super::usage::{Phase, Usage};
use super::{DataFile, DiskStore};
use crate::Result;
use crate::codec::FileNumber;
use crate::limits::MIB;

impl DiskStore {
    /// The files in which nothing is needed any more.
    pub(crate) fn dead_files(&self) -> Vec<Arc<DataFile>> {
        let is_dead = |file: &&Arc<DataFile>| {
            let usage = file.usage.lock();
            usage.phase == Phase::Sealed && usage.live_bytes() == 0
        };
        let mut files = self.files.lock();
        files.dead_large.sort_by_key(|file| file.number);
        files.dead_large.dedup_by_key(|file| file.number);
        (files.segments.values().chain(&files.dead_large).filter(is_dead).cloned()).collect()
    }

    /// The segment to compact so that the folder stays within twice its live bytes. Waiting until
    /// then spares the copying of blocks that are about to be removed anyway.
    pub(crate) fn overdue_segment(&self) -> Option<Arc<DataFile>> {
        let space = &self.folder.space;
        if self.folder.is_short_of_space() {
            return self
                .emptiest_segment(|_, usage| 8 * usage.needed_bytes() < 7 * usage.size_bytes);
        }
        (space.used() > 2 * space.live()).then_some(())?;
        self.emptiest_segment(|_, usage| 2 * usage.needed_bytes() < usage.size_bytes)
    }

    /// The segment to compact when puts are short of space, among those older than `horizon`.
    pub(crate) fn wasteful_segment(&self, horizon: FileNumber) -> Option<Arc<DataFile>> {
        self.emptiest_segment(|file, usage| file.number < horizon && is_wasteful(usage))
    }

    /// Seals the open segment if compacting it would gain space, and returns a number that is above
    /// that of every segment so far.
    pub(crate) async fn seal_if_wasteful(self: &Arc<Self>) -> FileNumber {
        self.seal_if(is_wasteful).await;
        self.take_number()
    }

    /// Lets a store that has been emptied give its last segment back when it closes.
    pub(crate) async fn seal_if_mostly_dead(self: &Arc<Self>) {
        let is_mostly_dead = |usage: &Usage| {
            usage.has_garbage && usage.size_bytes > 16 * usage.live_bytes() + MIB as u64
        };
        self.seal_if(is_mostly_dead).await;
    }

    fn emptiest_segment(
        &self,
        eligible: impl Fn(&DataFile, &Usage) -> bool,
    ) -> Option<Arc<DataFile>> {
        let live_share = |file: &Arc<DataFile>| {
            let usage = file.usage.lock();
            let share = usage.live_bytes() * 1024 / usage.size_bytes.max(1);
            (usage.phase == Phase::Sealed && eligible(file, &usage)).then_some(share)
        };
        let files = self.files.lock();
        let shares = (files.segments.values()).filter_map(|file| Some((live_share(file)?, file)));
        let (_, file) = shares.min_by_key(|&(share, _)| share)?;
        Some(Arc::clone(file))
    }

    /// Takes files out of the store for good. Each is unlinked once nobody reads it.
    pub(crate) async fn reclaim(self: &Arc<Self>, files: &[Arc<DataFile>]) -> Result<()> {
        // The newest segment is what keeps file numbers from being used again after a restart.
        let newest = self.files.lock().segments.keys().next_back().copied();
        if self.folder.is_durable() && files.iter().any(|file| Some(file.number) == newest) {
            let mark = self.begin(0, Purpose::Remove).await?.submit();
            mark.await?;
        }
        self.retire(files).await
    }

    pub(super) async fn retire(&self, files: &[Arc<DataFile>]) -> Result<()> {
        // An index goes first, because one without its segment means that data was lost.
        let segments = || files.iter().filter(|file| file.kind == FileKind::Segment);
        for file in segments() {
            allow_missing(file.index_file().unlink().await)?;
        }
        if segments().next().is_some() {
            self.folder.sync().await?;
        }
        for file in files.iter().filter(|file| !file.is_hidden()) {
            allow_missing(file.set_hidden(true).await)?;
        }
        self.folder.sync().await?;
        for file in files {
            if !file.is_hidden() {
                file.resize(0);
            }
            self.unregister(file);
        }
        (self.files.lock().dead_large).retain(|file| !file.is_retired());
        Ok(())
    }
}

fn is_wasteful(usage: &Usage) -> bool {
    usage.has_garbage || 4 * usage.needed_bytes() < 3 * usage.size_bytes
}

fn allow_missing(result: Result<()>) -> Result<()> {
    result.or_else(|error| if error.is_file_missing() { Ok(()) } else { Err(error) })
}

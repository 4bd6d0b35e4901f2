//! Making room in a folder that looks full: by waiting, reclaiming, dropping and compacting, in that
//! order of cost.

use std::sync::Arc;

use super::{Disk, Manager};
use crate::Result;
use crate::disk::Promise;
use crate::io::Task;

impl Manager {
    /// Sets `bytes` aside in a folder, if they can be freed.
    pub(super) fn make_room(self: &Arc<Self>, folder: u8, bytes: u64) -> Task<Option<Promise>> {
        let manager = Arc::clone(self);
        self.io
            .cores
            .spawn_on(folder.into(), async move { manager.free_space(folder, bytes).await })
    }

    async fn free_space(self: &Arc<Self>, folder: u8, bytes: u64) -> Result<Option<Promise>> {
        let Disk { store, compacting, evictables, .. } = self.disk(folder);
        let (space, _compacting) = (&store.folder.space, compacting.lock().await);
        let (mut is_flushed, mut horizon) = (false, None);
        loop {
            store.folder.finish_chores().await;
            store.folder.refresh_space().await?;
            if let Some(promise) = store.folder.try_promise(bytes) {
                return Ok(Some(promise));
            }
            if self.reclaim_dead(folder).await? {
                continue;
            }
            // Blocks in flight count as promised and as written, and at their size before compression.
            if !std::mem::replace(&mut is_flushed, true) && space.promised() > 0 {
                // If that fails for lack of space, making some is the cure.
                self.write_everything()
                    .await
                    .or_else(|error| if error.is_full() { Ok(()) } else { Err(error) })?;
                continue;
            }
            // Nothing is dropped for a put that would fail anyway.
            let shortfall_bytes = space.shortfall_at_best(bytes);
            if shortfall_bytes > evictables.bytes() {
                return Ok(None);
            }
            // Dropping a few more spares the next puts this wait, and tends to empty whole segments.
            let drop_some = || self.drop_evictables(folder, shortfall_bytes + space.segment() / 4);
            let is_worth_copying = space.used().saturating_sub(space.live()) > space.capacity() / 4;
            if (shortfall_bytes > 0 || !is_worth_copying) && drop_some() {
                horizon = None;
                continue;
            }
            let Some(newest) = horizon else {
                horizon = Some(store.seal_if_wasteful().await);
                continue;
            };
            match store.wasteful_segment(newest) {
                Some(segment) => self.compact(segment).await?,
                None if drop_some() => horizon = None,
                None => return Ok(None),
            }
        }
    }
}

//! The backend for hosts that block io_uring: one blocking call on a pool thread for each request.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::runtime::Handle;

use super::{Backend, Cores, Request};

pub(super) struct Threads {
    pools: Vec<Handle>,
    next: AtomicUsize,
}

impl Threads {
    pub(super) fn new(cores: &Cores) -> Self {
        Self { pools: cores.handles.clone(), next: AtomicUsize::new(0) }
    }
}

impl Backend for Threads {
    fn submit(&self, mut request: Request) {
        let pool = &self.pools[self.next.fetch_add(1, Relaxed) % self.pools.len()];
        pool.spawn_blocking(move || {
            if !request.is_abandoned() {
                let result = request.execute();
                request.complete(result);
            }
        });
    }
}

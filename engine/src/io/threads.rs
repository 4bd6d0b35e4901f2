//! The backend for hosts that block io_uring: one blocking call on a pool thread for each request.

use std::sync::Arc;

use super::pool::ThreadPool;
use super::{Backend, Request};

pub(super) struct Threads(pub(super) Arc<ThreadPool>);

impl Backend for Threads {
    fn submit(&self, mut request: Request) {
        self.0.run(move || {
            if !request.is_abandoned() {
                let result = request.execute();
                request.complete(result);
            }
        });
    }
}

//! Live objects that a block holds beside its bytes, or instead of them.

use std::any::Any;
use std::sync::Arc;

use crossbeam_queue::SegQueue;

use super::Charge;
use crate::{BlockId, Result};

/// The values of a block, without their type.
pub(crate) trait AnyValues: Any + Send + Sync {
    /// The bytes that they would have been stored as.
    fn encode(&self, id: &BlockId) -> Result<Vec<u8>>;
}

/// Values, and the charge for their memory.
type Charged = (Box<dyn AnyValues>, Charge);

/// Dropping values runs their owner's code, which must not happen on a core or under a table lock.
/// So the last reference to them only leaves them here, for a caller's thread to drop.
#[derive(Default)]
pub(crate) struct Discarded(SegQueue<Charged>);

impl Discarded {
    /// Returns whether there was anything to drop.
    pub(crate) fn drop_all(&self) -> bool {
        !self.0.is_empty() && std::iter::from_fn(|| self.0.pop()).count() > 0
    }
}

pub(crate) struct Objects {
    charged: Option<Charged>,
    discarded: Arc<Discarded>,
}

impl Objects {
    pub(crate) fn new(
        values: impl AnyValues,
        charge: Charge,
        discarded: &Arc<Discarded>,
    ) -> Arc<Self> {
        Arc::new(Self {
            charged: Some((Box::new(values), charge)),
            discarded: Arc::clone(discarded),
        })
    }

    pub(crate) fn values(&self) -> &dyn AnyValues {
        let (values, _) = self.charged.as_ref().expect("they leave only when this is dropped");
        &**values
    }

    pub(crate) fn bytes(&self) -> usize {
        self.charged.as_ref().map_or(0, |(_, charge)| charge.bytes())
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        if let Some(charged) = self.charged.take() {
            self.discarded.0.push(charged);
        }
    }
}

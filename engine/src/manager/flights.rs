//! Letting one caller compute a block while the others wait for it.

use std::collections::hash_map::Entry;
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::signal::Signal;
use crate::{Block, BlockId};

/// The computations that are running.
#[derive(Default)]
pub(crate) struct Flights(Mutex<HashMap<BlockId, Arc<Flight>>>);

#[derive(Default)]
pub(crate) struct Flight {
    /// Set when the computation ends. The block is pinned until every waiter has seen it.
    outcome: OnceLock<Option<Block>>,
    landed: Signal,
}

pub(crate) enum Turn<'a> {
    Lead(Leader<'a>),
    Wait(Arc<Flight>),
}

/// The right to compute a block. Dropping it, as a failure, a panic or a cancellation does, lets a
/// waiter take over.
pub(crate) struct Leader<'a> {
    flights: &'a Flights,
    id: &'a BlockId,
    pub(crate) block: Option<Block>,
}

impl Flights {
    pub(crate) fn join<'a>(&'a self, id: &'a BlockId) -> Turn<'a> {
        match self.0.lock().entry(id.clone()) {
            Entry::Occupied(running) => Turn::Wait(Arc::clone(running.get())),
            Entry::Vacant(place) => {
                place.insert(Arc::default());
                Turn::Lead(Leader { flights: self, id, block: None })
            }
        }
    }
}

impl Flight {
    pub(crate) async fn outcome(&self) -> Option<Block> {
        self.landed.until_some(|| self.outcome.get().cloned()).await
    }
}

impl Drop for Leader<'_> {
    fn drop(&mut self) {
        let flight = self.flights.0.lock().remove(self.id);
        if let Some(flight) = flight {
            let _ = flight.outcome.set(self.block.take());
            flight.landed.notify();
        }
    }
}

//! Limits how many Tables are reconciled at once. Each Engine has its own queues, so that a dead or
//! busy Engine holds up no other.

use crate::{
    controller::{kinds::WorkClass, runtime::Key},
    net::{KeyedSemaphore, Permit},
};

/// Reconciles that run together share their reads of the engine, so this is generous.
const RECONCILES_AT_ONCE: usize = 64;
/// More creations or drops would only queue in Fluss's coordinator, ahead of its elections and of our reads.
const CREATIONS_OR_DROPS_AT_ONCE: usize = 8;
/// This is more than Doris is sent at once, so that slow statements cannot take every place.
const EDITS_AT_ONCE: usize = 16;

pub struct Queues {
    reconciles: KeyedSemaphore<Key>,
    creations_and_drops: KeyedSemaphore<(Key, WorkClass)>,
    edits: KeyedSemaphore<Key>,
}

#[derive(Default)]
pub struct Permits {
    /// The permit for the Table's class of work, if it has one.
    pub work: Option<Permit>,
    _reconcile: Option<Permit>,
}

impl Default for Queues {
    fn default() -> Self {
        Self {
            reconciles: KeyedSemaphore::new(RECONCILES_AT_ONCE),
            creations_and_drops: KeyedSemaphore::new(CREATIONS_OR_DROPS_AT_ONCE),
            edits: KeyedSemaphore::new(EDITS_AT_ONCE),
        }
    }
}

impl Queues {
    /// Waits for the Table's turn. `kept` is a permit for its work that an earlier reconcile has kept.
    pub async fn enter(
        &self,
        engine: &Key,
        work: Option<WorkClass>,
        kept: Option<Permit>,
    ) -> Permits {
        let work = match work {
            _ if kept.is_some() => kept,
            None => None,
            Some(WorkClass::Edit) => Some(self.edits.acquire(engine).await),
            Some(class) => Some(self.creations_and_drops.acquire(&(engine.clone(), class)).await),
        };
        Permits { work, _reconcile: Some(self.reconciles.acquire(engine).await) }
    }
}

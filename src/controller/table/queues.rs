//! Limits how many Tables are reconciled at once. Each Engine has its own queues, so that a dead or
//! busy Engine holds up no other. So does each class of work, so that it holds up no repair.

use futures::future::BoxFuture;

use crate::{
    controller::{kinds::WorkClass, runtime::Key},
    net::{KeyedSemaphore, Permit},
};

/// Reconciles that run together share their reads of the engine, so this is generous.
const CHECKS_AT_ONCE: usize = 64;
/// After each change, Fluss's followers fetch all their buckets anew, and changes that come together
/// share that cost. More would only queue in the coordinator, ahead of its elections.
const FLUSS_CHANGES_AT_ONCE: usize = 48;
/// Doris is sent twelve changes at once. A creation holds its session until the tablets are made,
/// so more creations would leave none for the others.
const DORIS_CREATIONS_AT_ONCE: usize = 8;
/// Edits or drops that run together share the list of their database. This is also more than Doris
/// is sent at once, so that slow statements cannot take every place.
const DORIS_CHANGES_AT_ONCE: usize = 16;

pub struct Queues {
    checks: KeyedSemaphore<Key>,
    fluss_changes: KeyedSemaphore<(Key, WorkClass)>,
    doris_creations: KeyedSemaphore<Key>,
    doris_changes: KeyedSemaphore<(Key, WorkClass)>,
}

impl Default for Queues {
    fn default() -> Self {
        Self {
            checks: KeyedSemaphore::new(CHECKS_AT_ONCE),
            fluss_changes: KeyedSemaphore::new(FLUSS_CHANGES_AT_ONCE),
            doris_creations: KeyedSemaphore::new(DORIS_CREATIONS_AT_ONCE),
            doris_changes: KeyedSemaphore::new(DORIS_CHANGES_AT_ONCE),
        }
    }
}

impl Queues {
    /// Waits for a Table's turn. A Table with no `work` is only to be checked, or repaired.
    pub fn enter(
        &self,
        engine: &Key,
        is_fluss: bool,
        work: Option<WorkClass>,
    ) -> BoxFuture<'static, Permit> {
        match work {
            None => self.checks.acquire(engine),
            Some(class) if is_fluss => self.fluss_changes.acquire(&(engine.clone(), class)),
            Some(WorkClass::Creation) => self.doris_creations.acquire(engine),
            Some(class) => self.doris_changes.acquire(&(engine.clone(), class)),
        }
    }
}

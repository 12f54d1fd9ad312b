//! Notices when a Table finds an id alive whose replicas the scan is waiting to delete.
//!
//! A ZooKeeper that has been restored gives ids out again. If it then loses the new table before any
//! scan has seen that, an approval for the old replicas must not cover the new ones.

use std::collections::BTreeSet;

use parking_lot::Mutex;

use crate::{engine::fluss::client::ReplicaStatus, schema::AssignmentId};

#[derive(Default)]
pub struct Revivals(Mutex<Ids>);

#[derive(Default)]
struct Ids {
    watched: BTreeSet<AssignmentId>,
    seen_alive: BTreeSet<AssignmentId>,
}

impl Revivals {
    /// Watches these ids, in place of the earlier ones.
    pub fn watch(&self, ids: BTreeSet<AssignmentId>) {
        self.0.lock().watched = ids;
    }

    pub fn record(&self, status: &ReplicaStatus) {
        let Ids { watched, seen_alive } = &mut *self.0.lock();
        let alive = status.buckets.iter().map(|bucket| AssignmentId::from(bucket.id));
        seen_alive.extend(alive.filter(|id| watched.contains(id)));
    }

    /// Returns the watched ids that have been seen alive since the last call.
    pub fn take(&self) -> BTreeSet<AssignmentId> {
        std::mem::take(&mut self.0.lock().seen_alive)
    }
}

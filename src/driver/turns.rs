//! A queue for each key.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use tokio::sync::{Mutex, OwnedMutexGuard};

pub struct Turns<K>(parking_lot::Mutex<HashMap<K, Weak<Mutex<()>>>>);

impl<K> Default for Turns<K> {
    fn default() -> Self {
        Self(parking_lot::Mutex::default())
    }
}

impl<K: Clone + Eq + Hash> Turns<K> {
    /// Waits for everyone who asked for `key` earlier. The turn ends when the guard is dropped.
    pub async fn take(&self, key: &K) -> OwnedMutexGuard<()> {
        let queue = {
            let mut queues = self.0.lock();
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = queues.get(key).and_then(Weak::upgrade).unwrap_or_default();
            queues.insert(key.clone(), Arc::downgrade(&queue));
            queue
        };
        queue.lock_owned().await
    }
}

//! A semaphore for each key, so that work under one key never waits for work under another.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Gives out at most `at_once` permits for each key, and forgets the keys that nobody uses.
pub struct KeyedSemaphore<K> {
    at_once: usize,
    queues: Mutex<HashMap<K, Weak<Semaphore>>>,
}

/// Dropping a permit lets the next caller with the same key go on.
pub struct Permit {
    _permit: Option<OwnedSemaphorePermit>,
}

impl<K: Clone + Eq + Hash> KeyedSemaphore<K> {
    pub fn new(at_once: usize) -> Self {
        Self { at_once, queues: Mutex::default() }
    }

    /// Waits for a permit for `key`. Permits are given in the order in which they were asked for.
    pub fn acquire(&self, key: &K) -> BoxFuture<'static, Permit> {
        let mut queues = self.queues.lock();
        let queue = queues.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let queue = Arc::new(Semaphore::new(self.at_once));
            queues.retain(|_, queue| queue.strong_count() > 0);
            queues.insert(key.clone(), Arc::downgrade(&queue));
            queue
        });
        queue.acquire_owned().map(|permit| Permit { _permit: permit.ok() }).boxed()
    }
}

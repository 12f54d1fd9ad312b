//! A queue for each key.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub struct Turns<K> {
    at_once: usize,
    queues: Mutex<HashMap<K, Weak<Semaphore>>>,
}

/// It ends when it is dropped.
pub struct Turn {
    _permit: Option<OwnedSemaphorePermit>,
}

impl<K: Clone + Eq + Hash> Turns<K> {
    pub fn new(at_once: usize) -> Self {
        Self { at_once, queues: Mutex::default() }
    }

    /// Turns are given in the order in which they were asked for.
    pub async fn take(&self, key: &K) -> Turn {
        let queue = {
            let mut queues = self.queues.lock();
            queues.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
                let queue = Arc::new(Semaphore::new(self.at_once));
                queues.retain(|_, queue| queue.strong_count() > 0);
                queues.insert(key.clone(), Arc::downgrade(&queue));
                queue
            })
        };
        Turn { _permit: queue.acquire_owned().await.ok() }
    }
}

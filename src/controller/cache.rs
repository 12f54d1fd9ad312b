//! The watched objects of one kind, over every watched namespace.

use std::sync::Arc;

use futures::{channel::mpsc::UnboundedSender, future::try_join_all};
use kube::{
    Resource,
    core::DeserializeGuard,
    runtime::reflector::{ObjectRef, Store},
};

use super::kubernetes::{Key, Kind};

/// Objects are guarded, so that one that does not decode holds up no other.
pub struct Shard<K: Kind> {
    /// `None` is all of them.
    pub namespace: Option<String>,
    pub store: Store<DeserializeGuard<K>>,
    pub waker: UnboundedSender<ObjectRef<DeserializeGuard<K>>>,
}

#[derive(Clone)]
pub struct Cache<K: Kind>(pub Arc<[Shard<K>]>);

impl<K: Kind> Cache<K> {
    fn shard(&self, key: &Key) -> Option<&Shard<K>> {
        self.0
            .iter()
            .find(|shard| shard.namespace.as_ref().is_none_or(|name| *name == key.namespace))
    }

    pub fn watches(&self, key: &Key) -> bool {
        self.shard(key).is_some()
    }

    pub fn get(&self, key: &Key) -> Option<Arc<DeserializeGuard<K>>> {
        self.shard(key)?.store.get(&key.reference::<K>())
    }

    /// Calls `visit` with each object that decodes, always in the same order.
    pub fn for_each(&self, mut visit: impl FnMut(&K)) {
        let mut objects = Vec::from_iter(self.0.iter().flat_map(|shard| shard.store.state()));
        objects.sort_unstable_by(|a, b| a.meta().uid.cmp(&b.meta().uid));
        for object in objects {
            object.0.iter().for_each(&mut visit);
        }
    }

    /// Has the object reconciled.
    pub fn wake(&self, key: &Key) {
        if let Some(shard) = self.shard(key) {
            // Fails only during shutdown.
            shard.waker.unbounded_send(key.reference::<K>()).ok();
        }
    }

    /// Waits for the first list. False only during shutdown.
    pub async fn filled(&self) -> bool {
        try_join_all(self.0.iter().map(|shard| shard.store.wait_until_ready())).await.is_ok()
    }
}

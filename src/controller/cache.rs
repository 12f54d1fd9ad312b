//! The watched objects of one kind, over every watched namespace.

use std::{collections::BTreeSet, sync::Arc};

use futures::{channel::mpsc::UnboundedSender, future::try_join_all};
use kube::runtime::{
    reflector::{ObjectRef, Store},
    watcher::Event,
};
use parking_lot::Mutex;

use super::{
    cached::Cached,
    kubernetes::{Key, Kind},
};

pub struct Shard<K: Kind> {
    /// `None` is all of them.
    pub namespace: Option<String>,
    pub store: Store<Cached<K>>,
    pub waker: UnboundedSender<ObjectRef<Cached<K>>>,
}

#[derive(Clone)]
pub struct Cache<K: Kind> {
    shards: Arc<[Shard<K>]>,
    /// Each object's parent and name. It may also hold some that are gone.
    children: Arc<Mutex<BTreeSet<(Key, String)>>>,
}

impl<K: Kind> Cache<K> {
    pub fn new(shards: Vec<Shard<K>>) -> Self {
        Self { shards: shards.into(), children: Arc::default() }
    }

    fn shard(&self, key: &Key) -> Option<&Shard<K>> {
        let mut shards = self.shards.iter();
        shards.find(|shard| shard.namespace.as_ref().is_none_or(|name| *name == key.namespace))
    }

    pub fn watches(&self, key: &Key) -> bool {
        self.shard(key).is_some()
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Cached<K>>> {
        self.shard(key)?.store.get(&key.reference::<K>())
    }

    /// Calls `visit` with each object that decodes, in no order.
    pub fn for_each(&self, mut visit: impl FnMut(&Cached<K>, &K::Brief)) {
        for object in self.shards.iter().flat_map(|shard| shard.store.state()) {
            object.brief().into_iter().for_each(|brief| visit(&object, brief));
        }
    }

    /// In order of name.
    pub fn children_of(&self, parent: &Key) -> Vec<Arc<Cached<K>>> {
        let children = self.children.lock();
        let from = children.range((parent.clone(), String::new())..);
        from.take_while(|(its, _)| its == parent).filter_map(|entry| self.child(entry)).collect()
    }

    fn child(&self, (parent, name): &(Key, String)) -> Option<Arc<Cached<K>>> {
        let object = self.get(&Key { namespace: parent.namespace.clone(), name: name.clone() })?;
        (K::parent(object.brief()?) == Some(parent)).then_some(object)
    }

    /// Keeps [`Self::children_of`] in step with an event that the store of `namespace` has taken in.
    pub fn index(&self, namespace: Option<&String>, event: &Event<Cached<K>>) {
        let entry =
            |object: &Cached<K>| Some((K::parent(object.brief()?)?.clone(), object.key().name));
        let mut children = self.children.lock();
        match event {
            Event::Apply(object) | Event::InitApply(object) => children.extend(entry(object)),
            Event::Delete(object) => _ = entry(object).map(|entry| children.remove(&entry)),
            Event::InitDone => children.retain(|entry| {
                namespace.is_some_and(|listed| *listed != entry.0.namespace)
                    || self.child(entry).is_some()
            }),
            Event::Init => {}
        }
    }

    /// Has the object reconciled.
    pub fn wake(&self, key: &Key) {
        if let Some(shard) = self.shard(key) {
            // Fails only during shutdown.
            shard.waker.unbounded_send(key.reference::<K>()).ok();
        }
    }

    /// Always in the same order, so that a simulation repeats.
    pub fn wake_all(&self, is_chosen: impl Fn(&K::Brief) -> bool) {
        let mut keys = BTreeSet::new();
        self.for_each(|object, brief| keys.extend(is_chosen(brief).then(|| object.key())));
        keys.iter().for_each(|key| self.wake(key));
    }

    /// Waits for the first list. False only during shutdown.
    pub async fn filled(&self) -> bool {
        try_join_all(self.shards.iter().map(|shard| shard.store.wait_until_ready())).await.is_ok()
    }
}

//! What starts a reconcile: an edit, a wake-up or a timer, but never our own status write.

use std::{
    convert::Infallible,
    future::{Ready, ready},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use futures::{
    TryStreamExt,
    channel::mpsc::{self, UnboundedReceiver},
};
use kube::{
    Api, Resource,
    core::DeserializeGuard,
    runtime::{
        Controller, WatchStreamExt,
        controller::{Action, Error},
        reflector::{self, ObjectRef, Store, store::Writer},
        watcher,
    },
};
use tokio_util::sync::CancellationToken;

use super::{
    context::{Context, Waker},
    kubernetes::{Key, Kind},
};

/// Drops what is remembered of a deleted object.
type Forget = fn(&Context, &Key);

pub struct Hooks<K> {
    pub forget: Forget,
    /// Called for every version of an object, to wake the objects that depend on it.
    pub changed: fn(&Context, &K),
}

/// The watch and the wake-ups for one kind. Objects are guarded, so that one that does not decode
/// holds up no other.
pub struct Source<K: Kind> {
    writer: Writer<DeserializeGuard<K>>,
    wakes: UnboundedReceiver<ObjectRef<DeserializeGuard<K>>>,
}

impl<K: Kind> Source<K> {
    pub fn new() -> (Self, Store<DeserializeGuard<K>>, Waker<K>) {
        let ((store, writer), (waker, wakes)) = (reflector::store(), mpsc::unbounded());
        (Self { writer, wakes }, store, waker)
    }

    pub fn controller(
        self,
        context: &Arc<Context>,
        shutdown: &CancellationToken,
        hooks: Hooks<K>,
    ) -> Controller<DeserializeGuard<K>> {
        let (store, context) = (self.writer.as_reader(), context.clone());
        let edits = watcher(Api::all(context.client.clone()), watcher::Config::default())
            .default_backoff()
            .modify(|object: &mut DeserializeGuard<K>| object.meta_mut().managed_fields = None)
            .reflect(self.writer)
            .inspect_ok(move |event| {
                if let watcher::Event::Delete(object) = event {
                    (hooks.forget)(&context, &Key::of(object.meta()));
                }
                if let watcher::Event::Apply(DeserializeGuard(Ok(object)))
                | watcher::Event::Delete(DeserializeGuard(Ok(object))) = event
                {
                    (hooks.changed)(&context, object);
                }
            })
            .applied_objects()
            .predicate_filter(intent::<K>, Default::default());
        Controller::for_stream(edits, store)
            .reconcile_on(self.wakes)
            .graceful_shutdown_on(shutdown.clone().cancelled_owned())
    }
}

/// Changes with everything that a user can ask for, and with a lock that another has written.
fn intent<K: Kind>(object: &DeserializeGuard<K>) -> Option<u64> {
    let (meta, mut hasher) = (object.meta(), DefaultHasher::new());
    (
        &meta.uid,
        meta.generation,
        &meta.annotations,
        meta.deletion_timestamp.is_some(),
        object.0.as_ref().ok().map(Kind::holder),
    )
        .hash(&mut hasher);
    meta.finalizers.hash(&mut hasher);
    Some(hasher.finish())
}

/// A reconcile reports its own failures and chooses its own backoff.
pub fn no_errors<K>(_: Arc<K>, error: &Infallible, _: Arc<Context>) -> Action {
    match *error {}
}

pub fn note_result<T>(
    context: &Context,
    result: Result<T, Error<Infallible, watcher::Error>>,
    forget: Forget,
) -> Ready<()> {
    match result {
        Ok(_) => {}
        // Its deletion was missed while the watch was down.
        Err(Error::ObjectNotFound(object)) => {
            forget(
                context,
                &Key { namespace: object.namespace.unwrap_or_default(), name: object.name },
            );
        }
        Err(Error::QueueError(error)) => {
            tracing::warn!(%error, "a watch failed, and will be started again")
        }
        Err(error) => tracing::warn!(%error, "the controller failed"),
    }
    ready(())
}

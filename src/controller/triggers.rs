//! What starts a reconcile: an edit, a wake-up or a timer, but never our own status write.

use std::{
    convert::Infallible,
    future::ready,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Duration,
};

use futures::{
    Stream, StreamExt, TryStreamExt,
    channel::mpsc::{self, UnboundedReceiver},
    future::join_all,
    stream,
};
use kube::{
    Api, Resource,
    core::DeserializeGuard,
    runtime::{
        Controller, WatchStreamExt,
        controller::{Action, Error},
        reflector::{self, ObjectRef, store::Writer},
        watcher::{self, Event},
    },
};

use tokio::time::timeout;

use super::{
    cache::{Cache, Shard},
    context::Context,
    kubernetes::{Key, Kind},
};

/// For one page. The API server gives up on it after a minute.
const LIST_DEADLINE: Duration = Duration::from_secs(70);

pub struct Hooks<K> {
    /// Drops what is remembered of a deleted object.
    pub forget: fn(&Context, &Key),
    /// Called for every version of an object, to wake the objects that depend on it.
    pub changed: fn(&Context, &K),
}

/// The other end of a [`Cache`]: a watch for each namespace.
pub struct Watches<K: Kind>(Vec<Watch<K>>);

struct Watch<K: Kind> {
    namespace: Option<String>,
    writer: Writer<DeserializeGuard<K>>,
    wakes: UnboundedReceiver<ObjectRef<DeserializeGuard<K>>>,
}

impl<K: Kind> Watches<K> {
    pub fn new(namespaces: &[String]) -> (Self, Cache<K>) {
        let ends = |namespace: Option<String>| {
            let ((store, writer), (waker, wakes)) = (reflector::store(), mpsc::unbounded());
            (
                Watch { namespace: namespace.clone(), writer, wakes },
                Shard { namespace, store, waker },
            )
        };
        let all = namespaces.is_empty().then_some(None);
        let (watches, shards): (Vec<_>, Vec<_>) =
            namespaces.iter().cloned().map(Some).chain(all).map(ends).unzip();
        (Self(watches), Cache(shards.into()))
    }

    /// A reconcile reports its own failures and chooses its own backoff.
    pub async fn run<Pass>(
        self,
        context: &Arc<Context>,
        reconcile: fn(Arc<DeserializeGuard<K>>, Arc<Context>) -> Pass,
        hooks: Hooks<K>,
    ) where
        Pass: Future<Output = Result<Action, Infallible>> + Send + 'static,
    {
        let run = |watch: Watch<K>| {
            let results = watch.controller(context, &hooks).run(
                reconcile,
                |_, never, _| match *never {},
                context.clone(),
            );
            results.for_each(|result| {
                match result {
                    Ok(_) => {}
                    // Its deletion was missed while the watch was down.
                    Err(Error::ObjectNotFound(object)) => {
                        let key = Key { namespace: object.namespace.unwrap_or_default(), name: object.name };
                        (hooks.forget)(context, &key);
                    }
                    Err(Error::QueueError(error)) => {
                        tracing::warn!(kind = %K::kind(&()), %error, "a watch failed, and will be started again");
                    }
                    Err(error) => tracing::warn!(kind = %K::kind(&()), %error, "the controller failed"),
                }
                ready(())
            })
        };
        join_all(self.0.into_iter().map(run)).await;
    }
}

impl<K: Kind> Watch<K> {
    fn controller(
        self,
        context: &Arc<Context>,
        &Hooks { forget, changed }: &Hooks<K>,
    ) -> Controller<DeserializeGuard<K>> {
        let (store, shutdown, context) =
            (self.writer.as_reader(), context.shutdown.clone(), context.clone());
        let api = match &self.namespace {
            Some(namespace) => Api::namespaced(context.client.clone(), namespace),
            None => Api::all(context.client.clone()),
        };
        let edits = events(api)
            .modify(|object: &mut DeserializeGuard<K>| object.meta_mut().managed_fields = None)
            .reflect(self.writer)
            .inspect_ok(move |event| {
                if let Event::Delete(object) = event {
                    forget(&context, &Key::of(object.meta()));
                }
                if let Event::Apply(DeserializeGuard(Ok(object)))
                | Event::Delete(DeserializeGuard(Ok(object))) = event
                {
                    changed(&context, object);
                }
            })
            .applied_objects()
            .predicate_filter(intent::<K>, Default::default());
        Controller::for_stream(edits, store)
            .reconcile_on(self.wakes)
            .graceful_shutdown_on(shutdown.cancelled_owned())
    }
}

/// kube would wait for ever for a list that is never answered, so then the watcher is replaced.
fn events<K: Kind>(
    api: Api<DeserializeGuard<K>>,
) -> impl Stream<Item = watcher::Result<Event<DeserializeGuard<K>>>> {
    let start = |api| watcher::watcher(api, watcher::Config::default()).default_backoff().boxed();
    stream::unfold(
        (start(api.clone()), api, false),
        move |(mut events, api, is_listing)| async move {
            let patience = if is_listing { LIST_DEADLINE } else { Duration::MAX };
            let event = match timeout(patience, events.next()).await {
                Ok(event) => event?,
                Err(_) => {
                    tracing::warn!(kind = %K::kind(&()), "a list was not answered, and is asked for again");
                    events = start(api.clone());
                    events.next().await?
                }
            };
            let is_listing = matches!(event, Ok(Event::Init | Event::InitApply(_)));
            Some((event, (events, api, is_listing)))
        },
    )
}

/// Changes with everything that a user can ask for, and with a lock that another has written.
fn intent<K: Kind>(object: &DeserializeGuard<K>) -> Option<u64> {
    let (meta, mut hasher) = (object.meta(), DefaultHasher::new());
    (&meta.uid, meta.generation, &meta.annotations, &meta.finalizers).hash(&mut hasher);
    (meta.deletion_timestamp.is_some(), object.0.as_ref().ok().map(Kind::holder)).hash(&mut hasher);
    Some(hasher.finish())
}

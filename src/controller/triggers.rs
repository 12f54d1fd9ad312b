//! What starts a reconcile: an edit, a wake-up or a timer, but never our own status write.

use std::{convert::Infallible, future::ready, sync::Arc, time::Duration};

use futures::{
    Stream, StreamExt, TryStreamExt,
    channel::mpsc::{self, UnboundedReceiver},
    future::join_all,
    stream,
};
use kube::{
    Api,
    runtime::{
        Controller, WatchStreamExt,
        controller::{Action, Config, Error},
        reflector::{self, ObjectRef, store::Writer},
        watcher::{self, Event},
    },
};
use tokio::time::timeout;

use super::{
    cache::{Cache, Shard},
    cached::Cached,
    context::Context,
    kubernetes::{Key, Kind},
};

/// Objects in one reply, which is held whole while it is decoded.
const PAGE: u32 = 100;
/// Bounds the burst after a list. The [lanes](super::lanes) keep each Engine far below it.
const RECONCILES_AT_ONCE: u16 = 1024;
/// For one page. The API server gives up on it after a minute.
const LIST_DEADLINE: Duration = Duration::from_secs(70);

pub struct Hooks<K: Kind> {
    /// Drops what is remembered of a deleted object.
    pub forget: fn(&Context, &Key),
    /// Called for every version of an object, to wake the objects that depend on it.
    pub changed: fn(&Context, &Cached<K>),
}

/// The other end of a [`Cache`]: a watch for each namespace.
pub struct Watches<K: Kind>(Vec<Watch<K>>, Cache<K>);

struct Watch<K: Kind> {
    namespace: Option<String>,
    writer: Writer<Cached<K>>,
    wakes: UnboundedReceiver<ObjectRef<Cached<K>>>,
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
        let cache = Cache::new(shards);
        (Self(watches, cache.clone()), cache)
    }

    /// A reconcile reports its own failures and chooses its own backoff.
    pub async fn run<Pass>(
        self,
        context: &Arc<Context>,
        reconcile: fn(Arc<Cached<K>>, Arc<Context>) -> Pass,
        hooks: Hooks<K>,
    ) where
        Pass: Future<Output = Result<Action, Infallible>> + Send + 'static,
    {
        let Self(watches, cache) = self;
        let run = |watch: Watch<K>| {
            let results = watch.controller(context, cache.clone(), &hooks).run(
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
        join_all(watches.into_iter().map(run)).await;
    }
}

impl<K: Kind> Watch<K> {
    fn controller(
        self,
        context: &Arc<Context>,
        cache: Cache<K>,
        &Hooks { forget, changed }: &Hooks<K>,
    ) -> Controller<Cached<K>> {
        let (store, shutdown, context) =
            (self.writer.as_reader(), context.shutdown.clone(), context.clone());
        let api = match &self.namespace {
            Some(namespace) => Api::namespaced(context.client.clone(), namespace),
            None => Api::all(context.client.clone()),
        };
        let edits = events(api)
            .reflect(self.writer)
            .inspect_ok(move |event| {
                cache.index(self.namespace.as_ref(), event);
                if let Event::Delete(object) = event {
                    forget(&context, &object.key());
                }
                if let Event::Apply(object) | Event::Delete(object) = event {
                    changed(&context, object);
                }
            })
            .applied_objects()
            .predicate_filter(|object: &Cached<K>| Some(object.intent()), Default::default());
        Controller::for_stream(edits, store)
            .with_config(Config::default().concurrency(RECONCILES_AT_ONCE))
            .reconcile_on(self.wakes)
            .graceful_shutdown_on(shutdown.cancelled_owned())
    }
}

/// kube would wait for ever for a list that is never answered, so then the watcher is replaced.
fn events<K: Kind>(api: Api<Cached<K>>) -> impl Stream<Item = watcher::Result<Event<Cached<K>>>> {
    let start = |api| {
        watcher::watcher(api, watcher::Config::default().page_size(PAGE)).default_backoff().boxed()
    };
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

//! Keeps a store current, by listing the resources and then watching them.
//!
//! kube's own watcher hides whether a watch ended in time, and waits up to a minute after an outage.
//! Here each watch is short, and the resources are listed again if one does not end when it should,
//! falls behind a version that another call has shown, or has gone on for an hour.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future::join_all};
use kube::{
    Client,
    api::{ListParams, ObjectList, WatchEvent, WatchParams},
    core::Request,
};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{client, kind::Kind, received::Received, store::Store};
use crate::{
    clock::{Backoff, Clock},
    liveness::{Heartbeat, Liveness},
};

/// The number of resources in one reply, which is held whole while it is decoded.
const PAGE: u32 = 100;
/// The API server gives up on a page after a minute.
const PAGE_DEADLINE: Duration = Duration::from_secs(70);
const WATCH_SECONDS: u32 = 10;
/// A watch that delivers nothing for this long, and does not end either, is dead.
const LONGEST_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 3);
const LONGEST_BEHIND: Duration = Duration::from_secs(10);
/// This periodic list is the last resort, for an API server whose own cache has stopped while we
/// write nothing.
const LIST_AGAIN_AFTER: Duration = Duration::from_secs(3600);
const LONGEST_RETRY: Duration = Duration::from_secs(2);
const GONE: u16 = 410;

/// Keeps `store` current, and never returns.
pub async fn run<K: Kind>(store: &Store<K>, client: &Client, clock: &Clock, liveness: &Liveness) {
    let watch = |scope: Option<String>| {
        let request = Request::new(K::url_path(&(), scope.as_deref()));
        let heartbeat = liveness.register(format!("the watch of {}s", K::NAME), 4 * PAGE_DEADLINE);
        Watch { store, client, request, scope, heartbeat }.run(clock)
    };
    join_all(store.scopes().into_iter().map(watch)).await;
}

struct Watch<'a, K: Kind> {
    store: &'a Store<K>,
    client: &'a Client,
    request: Request,
    /// The namespace, or `None` for all of them.
    scope: Option<String>,
    heartbeat: Heartbeat,
}

/// Where a watch goes on from.
struct Position {
    version: String,
    listed_at: Instant,
}

enum WatchError {
    /// Events may have been missed, so the resources must be listed again.
    Stale(&'static str),
    Failed(kube::Error),
}

impl<K: Kind> Watch<'_, K> {
    async fn run(self, clock: &Clock) {
        let mut position: Option<Position> = None;
        let mut backoff = Backoff::default();
        let mut has_warned = false;
        loop {
            self.heartbeat.beat();
            position.take_if(|it| it.listed_at.elapsed() > LIST_AGAIN_AFTER);
            let result = match &mut position {
                Some(position) => self.watch(position).await,
                None => self.list().await.map(|listed| position = Some(listed)),
            };
            match result {
                Ok(()) => {
                    backoff.reset();
                    has_warned = false;
                    continue;
                }
                Err(WatchError::Stale(why)) => {
                    tracing::info!(kind = K::NAME, "listing again, since {why}");
                    position = None;
                }
                Err(WatchError::Failed(error)) if !has_warned => {
                    tracing::warn!(kind = K::NAME, %error, "a watch failed, and will be started again");
                    has_warned = true;
                }
                Err(WatchError::Failed(_)) => {}
            }
            sleep(backoff.next(clock).min(LONGEST_RETRY)).await;
        }
    }

    async fn list(&self) -> Result<Position, WatchError> {
        let start = self.store.begin_list();
        let mut params = ListParams::default().limit(PAGE);
        loop {
            self.heartbeat.beat();
            let page =
                client::send::<ObjectList<Received>>(self.client, self.request.list(&params));
            let page = timeout(PAGE_DEADLINE, page).await;
            let page = page.map_err(|_| WatchError::Stale("a list was not answered"))??;
            page.items.iter().for_each(|object| self.store.apply_listed(object, &start));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                let version = page.metadata.resource_version.unwrap_or_default();
                self.store.end_list(&self.scope, &start, version.parse().unwrap_or_default());
                return Ok(Position { version, listed_at: Instant::now() });
            }
        }
    }

    /// Follows one watch to its end.
    async fn watch(&self, position: &mut Position) -> Result<(), WatchError> {
        let silent = |_| WatchError::Stale("a watch fell silent");
        let started = Instant::now();
        let params = WatchParams::default().timeout(WATCH_SECONDS);
        let request =
            self.request.watch(&params, &position.version).map_err(kube::Error::BuildRequest)?;
        let events = timeout(LONGEST_SILENCE, self.client.request_events(request)).await;
        let mut events = events.map_err(silent)??.boxed();
        while let Some(event) =
            timeout(LONGEST_SILENCE, events.try_next()).await.map_err(silent)??
        {
            self.heartbeat.beat();
            position.version = self.take_in(event)?;
            self.store.note_delivered(&self.scope, position.version.parse().unwrap_or_default());
        }
        if self.store.behind_for(&self.scope) > LONGEST_BEHIND {
            return Err(WatchError::Stale("a watch fell behind"));
        }
        // A proxy that ends every watch at once must not make this a busy loop.
        sleep_until(started + LONGEST_RETRY).await;
        Ok(())
    }

    /// Returns the event's version.
    fn take_in(&self, event: WatchEvent<Received>) -> Result<String, WatchError> {
        Ok(match event {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                self.store.apply(&object);
                object.version().to_string()
            }
            WatchEvent::Deleted(object) => {
                self.store.apply_deletion(&object);
                object.version().to_string()
            }
            WatchEvent::Bookmark(bookmark) => bookmark.metadata.resource_version,
            WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
        })
    }
}

impl From<kube::Error> for WatchError {
    fn from(error: kube::Error) -> Self {
        match &error {
            kube::Error::Api(status) if status.code == GONE => {
                Self::Stale("the API server no longer has our version")
            }
            kube::Error::Api(status) if status.message.contains("Too large resource version") => {
                Self::Stale("the API server does not have our version yet")
            }
            // kube takes an event that it cannot decode for a status without a code. A new watch
            // would only be sent that event again.
            kube::Error::Api(status) if status.code == 0 => {
                Self::Stale("the API server sent an event that cannot be read")
            }
            _ => Self::Failed(error),
        }
    }
}

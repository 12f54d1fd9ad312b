//! One resource while it is reconciled. This is the only way in which a reconciler writes to it.

use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

use kube::{Client, runtime::events::EventType};
use tokio::time::Instant;

use super::{
    client,
    error::KubeError,
    events::Events,
    key::Key,
    kind::{Kind, has_finalizer},
    received::{Received, version_number},
    store::Store,
};
use crate::{
    api::annotation,
    clock::Clock,
    status::{Outcome, StatusMessage},
};

/// What every reconciler shares, whatever its kind.
pub struct Runtime {
    pub client: Client,
    pub clock: Clock,
    pub events: Events,
}

/// Stages change the status in memory, and it is written only if it differs from the stored one.
/// It derefs to the resource.
pub struct Draft<'a, K: Kind> {
    runtime: &'a Runtime,
    store: &'a Store<K>,
    key: Key,
    object: K,
    stored: K::Status,
    /// When the API server last showed that this is the current version.
    confirmed_at: Option<Instant>,
    requeue_at: Option<Instant>,
}

impl<'a, K: Kind> Draft<'a, K> {
    pub fn new(runtime: &'a Runtime, store: &'a Store<K>, mut object: K) -> Self {
        let stored = object.status_field().clone().unwrap_or_default();
        let key = store.share(Key::of(object.meta()));
        Self { runtime, store, key, object, stored, confirmed_at: None, requeue_at: None }
    }

    pub fn key(&self) -> Key {
        self.key.clone()
    }

    pub fn clock(&self) -> &'a Clock {
        &self.runtime.clock
    }

    pub fn is_deleted(&self) -> bool {
        self.object.meta().deletion_timestamp.is_some()
    }

    pub fn status(&mut self) -> &mut K::Status {
        self.object.status_field().get_or_insert_default()
    }

    /// The status as the API server has it.
    pub fn stored(&self) -> &K::Status {
        &self.stored
    }

    /// The resource, and the status as the API server has it.
    pub fn with_stored(&mut self) -> (&mut K, &K::Status) {
        (&mut self.object, &self.stored)
    }

    pub fn into_object(self) -> K {
        self.object
    }

    /// Writes the status if it has changed.
    pub async fn save(&mut self) -> Result<(), KubeError> {
        if self.object.status_field().as_ref() == Some(&self.stored) {
            return Ok(());
        }
        self.write_status().await
    }

    /// Writes the status, changed or not, ahead of a call that takes no precondition. If anyone has
    /// touched the resource since it was read, this fails and the call must not be made.
    pub async fn write_status(&mut self) -> Result<(), KubeError> {
        let status = self.status().clone();
        let meta = self.object.meta().clone();
        self.write(client::write_status::<K>(&self.runtime.client, &meta, &status)).await?;
        self.stored = status;
        Ok(())
    }

    /// Sets our finalizer and the record annotation, unless both already are as asked.
    pub async fn set_metadata(
        &mut self,
        finalizer: bool,
        record: Option<&str>,
    ) -> Result<(), KubeError> {
        let meta = self.object.meta().clone();
        // The API server refuses a new finalizer on a resource that is being deleted.
        let finalizer = finalizer && (has_finalizer(&meta) || !self.is_deleted());
        if has_finalizer(&meta) == finalizer && self.record().as_deref() == record {
            return Ok(());
        }
        self.write(client::write_metadata::<K>(&self.runtime.client, &meta, finalizer, record))
            .await
    }

    pub async fn set_finalizer(&mut self, finalizer: bool) -> Result<(), KubeError> {
        self.set_metadata(finalizer, self.record().as_deref()).await
    }

    pub fn record(&self) -> Option<String> {
        self.object.meta().annotations.as_ref()?.get(annotation::RECORD).cloned()
    }

    async fn write(
        &mut self,
        write: impl Future<Output = Result<Received, KubeError>>,
    ) -> Result<(), KubeError> {
        let key = self.key();
        let started = Instant::now();
        match self.store.write(&key, write).await {
            Ok(written) => {
                if let Some(written) = written {
                    *self.object.meta_mut() = written.metadata;
                }
                self.confirmed_at = Some(started);
                Ok(())
            }
            // The next reconcile must not wait for a watch that may be stale.
            Err(error) if error.is_conflict() || error.code() == Some(404) => {
                self.store.refresh(&self.runtime.client, &key).await.ok();
                Err(KubeError::Conflict { what: format!("write to {} {key}", K::NAME) })
            }
            Err(error) => Err(error),
        }
    }

    /// Fails with a conflict unless this is the current version. It asks the API server, unless the
    /// API server has confirmed the version within the last `max_age`.
    pub async fn confirm_current(&mut self, max_age: Duration) -> Result<(), KubeError> {
        let key = self.key();
        let mut current = self.store.get(&key);
        if self.confirmed_at.is_none_or(|at| at.elapsed() >= max_age) {
            let started = Instant::now();
            current = self.store.refresh(&self.runtime.client, &key).await?;
            self.confirmed_at = Some(started);
        }
        if current.is_some_and(|it| it.version() == self.version()) {
            return Ok(());
        }
        Err(KubeError::Conflict { what: format!("act on {} {key}", K::NAME) })
    }

    /// Whether the store has a newer version than this, or none.
    pub fn is_outdated(&self) -> bool {
        self.store.get(&self.key()).is_none_or(|it| it.version() != self.version())
    }

    fn version(&self) -> u64 {
        version_number(self.object.meta().resource_version.as_deref())
    }

    /// Publishes an Event for something that was done, or given up.
    pub async fn announce(&self, message: &StatusMessage) {
        if message.reason.is_warning() {
            self.runtime.events.warn_now::<K>(self.object.meta(), message).await;
        } else {
            self.runtime.events.publish::<K>(self.object.meta(), EventType::Normal, message);
        }
    }

    /// Publishes a Warning about a fault that goes on.
    pub fn warn(&self, message: &StatusMessage) {
        self.runtime.events.publish::<K>(self.object.meta(), EventType::Warning, message);
    }

    /// Publishes an Event for a new reason in the condition Ready.
    pub fn announce_outcome(&self, outcome: &Outcome) {
        let type_ = if matches!(outcome, Outcome::Failed(_) | Outcome::Stalled(_)) {
            EventType::Warning
        } else {
            EventType::Normal
        };
        self.runtime.events.publish::<K>(self.object.meta(), type_, outcome.message());
    }

    /// Has the resource reconciled again by that time, if one is given.
    pub fn requeue_by(&mut self, at: Option<Instant>) {
        self.requeue_at = self.requeue_at.into_iter().chain(at).min();
    }

    pub fn requeue_within(&mut self, wait: Duration) {
        self.requeue_by(Some(Instant::now() + wait));
    }

    /// The shorter of `wait`, and the time until the earliest requeue that was asked for.
    pub fn next_wait(&self, wait: Duration) -> Duration {
        self.requeue_at.map_or(wait, |at| wait.min(at.saturating_duration_since(Instant::now())))
    }
}

impl<K: Kind> Deref for Draft<'_, K> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.object
    }
}

impl<K: Kind> DerefMut for Draft<'_, K> {
    fn deref_mut(&mut self) -> &mut K {
        &mut self.object
    }
}

//! Writes Events. Each is also logged, since a namespace that is being deleted accepts none.

use futures::StreamExt;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Client,
    api::ObjectMeta,
    runtime::events::{Event, EventType, Recorder},
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{client, kind::Kind};
use crate::{metrics::METRICS, status::StatusMessage};

/// When this many Events are queued, a further one is only logged.
const MOST_QUEUED: usize = 4096;
const WRITES_AT_ONCE: usize = 4;

/// A queue of Events, which a background task writes. An Event never fails a reconcile.
pub struct Events {
    client: Client,
    queue: Mutex<std::collections::VecDeque<Queued>>,
    added: Notify,
}

struct Queued {
    regarding: ObjectReference,
    type_: EventType,
    message: StatusMessage,
}

impl Events {
    pub fn new(client: Client) -> Self {
        Self { client, queue: Mutex::default(), added: Notify::new() }
    }

    /// Queues an Event, unless the same one is waiting already.
    pub fn publish<K: Kind>(&self, meta: &ObjectMeta, type_: EventType, message: &StatusMessage) {
        let event = log::<K>(meta, type_, message);
        let mut queue = self.queue.lock();
        let is_same = |other: &Queued| {
            other.regarding.uid == event.regarding.uid && other.message == event.message
        };
        if queue.len() < MOST_QUEUED && !queue.iter().any(is_same) {
            queue.push_back(event);
            self.added.notify_one();
        }
    }

    /// Writes a Warning before it returns. This is for one that takes the place of something in a
    /// status, and so must not be lost in a crash after that status is written.
    pub async fn warn_now<K: Kind>(&self, meta: &ObjectMeta, message: &StatusMessage) {
        self.write(log::<K>(meta, EventType::Warning, message)).await;
    }

    /// Writes the queued Events for ever.
    pub async fn run(&self) {
        loop {
            self.added.notified().await;
            self.flush().await;
        }
    }

    /// Writes the Events that are queued.
    pub async fn flush(&self) {
        let queued = futures::stream::iter(std::iter::from_fn(|| self.queue.lock().pop_front()));
        queued.map(|event| self.write(event)).buffered(WRITES_AT_ONCE).collect::<()>().await;
    }

    async fn write(&self, Queued { regarding, type_, message }: Queued) {
        let event = Event {
            type_,
            reason: message.reason.to_string(),
            note: Some(message.message),
            action: "Reconcile".into(),
            secondary: None,
        };
        // A shared recorder would drop a new message that has the same reason as a recent one.
        let recorder = Recorder::new(self.client.clone(), env!("CARGO_PKG_NAME").into());
        if let Err(error) =
            client::call("write an Event", recorder.publish(&event, &regarding)).await
        {
            tracing::warn!("{error}");
        }
    }
}

fn log<K: Kind>(meta: &ObjectMeta, type_: EventType, message: &StatusMessage) -> Queued {
    let reason = message.reason;
    METRICS.announced(reason);
    match type_ {
        EventType::Warning => tracing::warn!(%reason, "{message}"),
        EventType::Normal => tracing::info!(%reason, "{message}"),
    }
    let regarding = ObjectReference {
        api_version: Some(K::api_version(&()).into()),
        kind: Some(K::NAME.into()),
        namespace: meta.namespace.clone(),
        name: meta.name.clone(),
        uid: meta.uid.clone(),
        ..ObjectReference::default()
    };
    Queued { regarding, type_, message: message.clone() }
}

//! Writes Events. Each is also logged, since a namespace that is being deleted accepts none.

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Client, api::ObjectMeta, runtime::events::EventType};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{client, kind::Kind};
use crate::{metrics::METRICS, status::StatusMessage};

/// When this many Events are queued, a further one is only logged.
const MOST_QUEUED: usize = 4096;
const WRITES_AT_ONCE: usize = 4;
const REPORTER: &str = env!("CARGO_PKG_NAME");
/// An Event's name may have 253 characters, and ends with a dot and 16 digits.
const LONGEST_NAME_PREFIX: usize = 236;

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

    /// kube's recorder is not used, since it drops a new message that has the reason of a recent one.
    async fn write(&self, Queued { regarding, type_, message }: Queued) {
        let now = Timestamp::now();
        let event = Event {
            metadata: ObjectMeta {
                namespace: regarding.namespace.clone(),
                name: regarding.name.as_deref().map(|name| event_name(name, now)),
                ..ObjectMeta::default()
            },
            event_time: Some(MicroTime(now)),
            type_: Some(format!("{type_:?}")),
            reason: Some(message.reason.to_string()),
            note: Some(message.message),
            action: Some("Reconcile".into()),
            regarding: Some(regarding),
            reporting_controller: Some(REPORTER.into()),
            reporting_instance: Some(REPORTER.into()),
            ..Event::default()
        };
        if let Err(error) = client::create_event(&self.client, &event).await {
            tracing::warn!("{error}");
        }
    }
}

fn event_name(resource: &str, now: Timestamp) -> String {
    let prefix = resource.get(..LONGEST_NAME_PREFIX).unwrap_or(resource);
    format!("{}.{:x}", prefix.trim_end_matches(['.', '-']), now.as_nanosecond())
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

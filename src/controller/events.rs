//! Events. Each is also logged, since a namespace that is being deleted accepts none.

use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    api::ObjectMeta,
    runtime::events::{Event, EventType, Recorder},
};

use super::{
    context::Context,
    kubernetes::{Kind, call},
};
use crate::{
    api::Verdict,
    metrics::METRICS,
    model::{Note, Reason},
};

/// Something was done, or given up.
pub async fn action<K: Kind>(context: &Context, meta: &ObjectMeta, note: &Note) {
    use Reason::*;
    let is_warning = matches!(
        note.reason,
        Abandoned
            | DeletionObsolete
            | FilesMayRemain
            | Forgotten
            | HandedOver
            | Retained
            | TableReplaced
    );
    publish::<K>(context, meta, note, is_warning).await;
}

/// The reason for Ready has changed.
pub async fn verdict<K: Kind>(context: &Context, meta: &ObjectMeta, verdict: &Verdict) {
    let is_warning = matches!(verdict, Verdict::Failed(_) | Verdict::Stalled(_));
    publish::<K>(context, meta, verdict.note(), is_warning).await;
}

/// An Event that cannot be written never fails a reconcile.
pub async fn publish<K: Kind>(
    context: &Context,
    meta: &ObjectMeta,
    Note { reason, message }: &Note,
    is_warning: bool,
) {
    METRICS.announced(*reason);
    let type_ = if is_warning {
        tracing::warn!(%reason, "{message}");
        EventType::Warning
    } else {
        tracing::info!(%reason, "{message}");
        EventType::Normal
    };
    let event = Event {
        type_,
        reason: reason.to_string(),
        note: Some(message.clone()),
        action: "Reconcile".into(),
        secondary: None,
    };
    let regarding = ObjectReference {
        api_version: Some(K::api_version(&()).into()),
        kind: Some(K::kind(&()).into()),
        namespace: meta.namespace.clone(),
        name: meta.name.clone(),
        uid: meta.uid.clone(),
        ..ObjectReference::default()
    };
    // A shared recorder would drop a new message that has the same reason as a recent one.
    let recorder = Recorder::new(context.client.clone(), env!("CARGO_PKG_NAME").into());
    if let Err(error) = call("write an Event", recorder.publish(&event, &regarding)).await {
        tracing::warn!("{error}");
    }
}

//! Reports a resource that this release cannot decode.

use kube::runtime::events::EventType;
use serde_json::json;

use super::{
    cached::Cached, client, draft::Runtime, error::KubeError, kind::Kind, scheduler::Next,
    store::Store,
};
use crate::{
    api::Conditions,
    status::{Outcome, StatusMessage},
};

/// Stalls the resource. The rest of its status is kept, since it may have a ledger.
pub async fn report<K: Kind>(
    runtime: &Runtime,
    store: &Store<K>,
    object: &Cached<K>,
    why: StatusMessage,
) -> Result<Next, KubeError> {
    let Some(untyped) = object.untyped() else { return Ok(Next::Never) };
    let meta = &untyped.metadata;
    let generation = meta.generation.unwrap_or_default();
    let mut conditions = Conditions::default();
    conditions.set_outcome(&Outcome::Stalled(why.clone()), generation, runtime.clock.now());
    let fields = json!({"observedGeneration": generation, "conditions": conditions});
    store.write(&object.key(), client::merge_status::<K>(&runtime.client, meta, fields)).await?;
    runtime.events.publish::<K>(meta, EventType::Warning, &why);
    Ok(Next::Never)
}

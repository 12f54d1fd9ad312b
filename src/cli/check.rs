//! Asks the operator to check a resource now. A status stays as it is when the operator dies, so
//! only an answer to such a request shows that it still holds.

use kube::api::ObjectMeta;
use serde_json::json;

use super::cluster::Cluster;
use crate::{api::annotation, controller::runtime::Kind};

/// Sets the check annotation to a new value.
pub async fn ask<K: Kind>(cluster: &Cluster, meta: &ObjectMeta) -> anyhow::Result<()> {
    let token = format!("t{:016x}", fastrand::u64(..));
    let annotations = json!({"annotations": {annotation::CHECK: token}});
    cluster.patch::<K>(meta, "metadata", annotations).await.map(|_| ())
}

/// Whether the status shows the check that was last asked for. If another client has replaced our
/// value, it asked later, so its check is recent enough for us too.
pub fn is_answered(meta: &ObjectMeta, checked: Option<&String>) -> bool {
    checked.is_some() && annotation::check(meta).as_ref() == checked
}

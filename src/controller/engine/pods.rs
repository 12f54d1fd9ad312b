//! Reads a StatefulSet's pods, and labels or evicts one of them. All of that happens only in the
//! Engine's own namespace.

use std::collections::BTreeMap;

use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{Pod as PodObject, Volume},
    policy::v1::Eviction,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams},
    core::Selector,
};
use serde_json::{Value, json};

use crate::{
    controller::runtime::client::call,
    engine::fluss::restart::rollout::Pod,
    status::{Reason, StatusMessage},
};

const REVISION: &str = "controller-revision-hash";
/// A larger StatefulSet is refused, since each ordinal costs memory here. A real one of Fluss
/// servers is far smaller.
const MOST_PODS: i32 = 4096;

pub struct Pods<'a> {
    pub client: &'a Client,
    pub namespace: String,
}

pub struct PodSet {
    pub is_on_delete: bool,
    /// There is one entry for each ordinal, in order, even if its pod does not exist.
    pub pods: Vec<Pod>,
    pub selector: LabelSelector,
    /// The labels of each pod that exists, by its name.
    pub labels: BTreeMap<String, BTreeMap<String, String>>,
}

impl Pods<'_> {
    /// Reads the StatefulSet `name` and its pods from the API server, never from a cache.
    pub async fn of(&self, name: &str) -> Result<PodSet, StatusMessage> {
        let what = format!("StatefulSet {}/{name}", self.namespace);
        let unusable = |why: &str| Reason::CannotRestart.because(format!("{what} {why}"));
        let sets = Api::<StatefulSet>::namespaced(self.client.clone(), &self.namespace);
        let set = call(&format!("read {what}"), sets.get_opt(name)).await?;
        let StatefulSet { metadata, spec, status } =
            set.ok_or_else(|| unusable("does not exist; correct its name in the Engine's spec"))?;
        let spec = spec.unwrap_or_default();
        let status = status.unwrap_or_default();
        if status.observed_generation != metadata.generation || status.update_revision.is_none() {
            return Err(Reason::Restarting.because(format!("{what} has only just been changed")));
        }
        let selector =
            Selector::try_from(spec.selector.clone()).map_err(|why| unusable(&why.to_string()))?;
        let params = ListParams::default().labels_from(&selector);
        let listed = call(&format!("list the pods of {what}"), self.api().list(&params)).await?;
        let is_its_own = |pod: &&PodObject| {
            pod.owner_references().iter().any(|owner| Some(&owner.uid) == metadata.uid.as_ref())
                && pod.metadata.deletion_timestamp.is_none()
        };
        let pod = |ordinal: i32| {
            let name = format!("{name}-{ordinal}");
            let object = listed.iter().filter(is_its_own).find(|pod| pod.name_any() == name);
            Pod {
                server: ordinal.into(),
                uid: object.and_then(ResourceExt::uid),
                ip: object.and_then(|pod| pod.status.as_ref()?.pod_ip.clone()),
                is_outdated: object.is_some_and(|pod| {
                    pod.labels().get(REVISION) != status.update_revision.as_ref()
                }),
                is_ready: object.is_some_and(is_ready),
                is_durable: object.is_some_and(is_durable),
                name,
            }
        };
        let first = spec.ordinals.and_then(|ordinals| ordinals.start).unwrap_or_default();
        let count = spec.replicas.unwrap_or(1);
        if count > MOST_PODS {
            return Err(unusable(&format!("has more than {MOST_PODS} pods")));
        }
        let strategy = spec.update_strategy.and_then(|strategy| strategy.type_);
        Ok(PodSet {
            is_on_delete: strategy.as_deref() == Some("OnDelete"),
            pods: (first..first.saturating_add(count)).map(pod).collect(),
            selector: spec.selector,
            labels: listed.iter().map(|pod| (pod.name_any(), pod.labels().clone())).collect(),
        })
    }

    /// Evicts the pod, if its disruption budget allows that. The request carries the pod's UID, so
    /// it cannot evict a later pod of the same name.
    pub async fn evict(&self, pod: &Pod, dry_run: bool) -> Result<(), StatusMessage> {
        let options = serde_json::from_value(json!({"preconditions": {"uid": pod.uid}}));
        let eviction = Eviction {
            metadata: ObjectMeta { name: Some(pod.name.clone()), ..ObjectMeta::default() },
            delete_options: Some(options.map_err(|why| Reason::KubernetesError.because(why))?),
        };
        let api = self.api();
        let params = PostParams { dry_run, ..PostParams::default() };
        let evicted = api.create_subresource::<_, Value>("eviction", &pod.name, &params, &eviction);
        call(&format!("evict pod {}", pod.name), evicted).await?;
        Ok(())
    }

    /// Sets one label. The patch carries the pod's UID, so it cannot label a later pod of that name.
    pub async fn label(&self, pod: &Pod, key: &str, value: &str) -> Result<(), StatusMessage> {
        let patch = Patch::Merge(json!({"metadata": {"uid": pod.uid, "labels": {key: value}}}));
        let (api, params) = (self.api(), PatchParams::default());
        call(&format!("label pod {}", pod.name), api.patch_metadata(&pod.name, &params, &patch))
            .await?;
        Ok(())
    }

    fn api(&self) -> Api<PodObject> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

fn is_ready(pod: &PodObject) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// Whether the pod keeps its data on a PersistentVolumeClaim of its own. A StatefulSet names such a
/// claim after the pod. Fluss's chart calls the volume `data`, and by default makes it an
/// `emptyDir`.
fn is_durable(pod: &PodObject) -> bool {
    let volumes = || pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    let is_own_claim = |volume: &Volume| {
        let claim = volume.persistent_volume_claim.as_ref();
        claim.is_some_and(|claim| claim.claim_name.ends_with(&pod.name_any()))
    };
    match volumes().find(|volume| volume.name == "data") {
        Some(data) => is_own_claim(data),
        None => volumes().any(is_own_claim),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pods_own_claim_for_its_data_is_durable() {
        let durable = |volumes: Value| {
            let spec = json!({"containers": [], "volumes": volumes});
            is_durable(
                &serde_json::from_value(json!({"metadata": {"name": "ts-0"}, "spec": spec}))
                    .unwrap(),
            )
        };
        let claim =
            |name, claim| json!({"name": name, "persistentVolumeClaim": {"claimName": claim}});
        let empty = |name| json!({"name": name, "emptyDir": {}});
        assert!(durable(json!([empty("conf"), claim("data", "data-ts-0")])));
        assert!(durable(json!([claim("disk", "disk-ts-0")])));
        assert!(!durable(json!([empty("data"), claim("logs", "logs-ts-0")])));
        assert!(!durable(json!([claim("remote", "shared")])) && !durable(json!([])));
    }
}

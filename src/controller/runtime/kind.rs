//! What the runtime needs to know about a kind of resource.

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use kube::{CustomResourceExt, Resource, api::ObjectMeta};
use serde::{Serialize, de::DeserializeOwned};

use crate::api::FINALIZER;

pub trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + CustomResourceExt
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    const NAME: &'static str;

    type Status: Clone + Default + PartialEq + Serialize + Send + Sync;

    /// The few fields that the store keeps decoded, for code that goes through many resources.
    type Summary: Clone + Debug + Send + Sync;

    fn status_field(&mut self) -> &mut Option<Self::Status>;

    fn into_summary(self) -> Self::Summary;

    /// The terms under which the store's index lists the resource.
    fn index_terms(_summary: &Self::Summary) -> Vec<String> {
        Vec::new()
    }
}

pub fn has_finalizer(meta: &ObjectMeta) -> bool {
    meta.finalizers.iter().flatten().any(|name| name == FINALIZER)
}

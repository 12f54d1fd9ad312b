//! One resource as the API server sends it, without what Tablekeeper never reads.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use kube::api::ObjectMeta;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use super::{key::Key, kind::Kind};
use crate::api::annotation;

/// Any resource can be received, so that one that does not decode holds up no other.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Received {
    pub metadata: Metadata,
    #[serde(default)]
    pub spec: Value,
    #[serde(default)]
    pub status: Value,
}

/// The metadata without `managedFields`, which take longer to decode than all the rest.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub uid: Option<String>,
    pub resource_version: Option<String>,
    pub generation: Option<i64>,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    #[serde(default, deserialize_with = "our_annotations")]
    pub annotations: Option<Annotations>,
    pub finalizers: Option<Vec<String>>,
    pub owner_references: Option<Vec<OwnerReference>>,
}

type Annotations = BTreeMap<String, String>;

/// Among the other annotations is kubectl's copy of the whole manifest.
fn our_annotations<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Annotations>, D::Error> {
    let mut all = Option::<Annotations>::deserialize(from)?.unwrap_or_default();
    all.retain(|key, _| key.starts_with(annotation::PREFIX) || key == annotation::ARGO_TRACKING);
    Ok((!all.is_empty()).then_some(all))
}

impl Received {
    pub fn key(&self) -> Key {
        let Metadata { namespace, name, .. } = &self.metadata;
        Key::new(namespace.as_deref().unwrap_or_default(), name.as_deref().unwrap_or_default())
    }

    /// The resource version. Within one kind, a later version has a greater number.
    pub fn version(&self) -> u64 {
        version_number(self.metadata.resource_version.as_deref())
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn decode<K: Kind>(&self) -> serde_json::Result<K> {
        serde_json::from_value(serde_json::to_value(self)?)
    }

    /// A hash of everything by which a user can ask for something. The status is no part of that.
    pub fn request_hash(&self) -> u64 {
        let Metadata { uid, generation, finalizers, annotations, .. } = &self.metadata;
        let mut hasher = DefaultHasher::new();
        (uid, generation, finalizers, self.is_deleted()).hash(&mut hasher);
        for annotation in annotations.iter().flatten().filter(|it| it.0 != annotation::RECORD) {
            annotation.hash(&mut hasher);
        }
        hasher.finish()
    }
}

pub fn version_number(resource_version: Option<&str>) -> u64 {
    resource_version.and_then(|text| text.parse().ok()).unwrap_or_default()
}

impl From<Metadata> for ObjectMeta {
    fn from(metadata: Metadata) -> Self {
        Self {
            name: metadata.name,
            namespace: metadata.namespace,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            generation: metadata.generation,
            creation_timestamp: metadata.creation_timestamp,
            deletion_timestamp: metadata.deletion_timestamp,
            annotations: metadata.annotations,
            finalizers: metadata.finalizers,
            owner_references: metadata.owner_references,
            ..Self::default()
        }
    }
}
